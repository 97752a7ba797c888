"""Data, training, evaluation and the commands of BoltNet."""
