"""Plumbing that the detector and BoltNet share."""
