"""The workflow layer: all that touches files, devices or users. It imports the mathematics, never the reverse."""
