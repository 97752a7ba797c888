"""Detection datasets: reading, checking and generating them."""
