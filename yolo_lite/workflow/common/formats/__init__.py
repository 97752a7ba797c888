"""The label files that tools export, each read into the same rows."""
