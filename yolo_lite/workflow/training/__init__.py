"""Training and distilling a detector. Start reading at `step.py`."""
