"""Measuring a scorer's confidences against ratings. Needs the `eval` extra."""

from lovec.errors import needs_extra

with needs_extra("eval"):
    import matplotlib  # noqa: F401
