"""Turning a chat model into one that scores its own sentences. Needs the `train` extra."""
