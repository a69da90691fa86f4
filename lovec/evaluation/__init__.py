"""Measuring scores, answers, retrieval and speed. Needs the `eval` extra."""

from lovec.errors import needs_extra

with needs_extra("eval"):
    import matplotlib  # noqa: F401
    import sklearn  # noqa: F401
