"""The fastener paper's experiments."""
