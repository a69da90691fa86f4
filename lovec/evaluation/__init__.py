"""Measuring scores, answers, retrieval and speed. Needs the `eval` extra."""
