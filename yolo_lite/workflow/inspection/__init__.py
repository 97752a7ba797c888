"""From the detections of `predict` to an inspection: each object once, and the files that hand it over."""
