"""The workflow layer: everything that touches files, devices or users. It imports the mathematics, never the reverse."""
