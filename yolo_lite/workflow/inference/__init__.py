"""Using a trained detector: prediction, evaluation and export."""
