"""The write-and-score loop, batches and streams."""
