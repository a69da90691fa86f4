"""Giving an open chat model a probe, from the rated answers that come with lovec."""

from lovec.fitting.report import Report
from lovec.fitting.run import fit

__all__ = ["Report", "fit"]
