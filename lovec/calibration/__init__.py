"""Fitting confidences, and thresholds with a guarantee, to rated answers."""

from lovec.calibration.calibrator import DEFAULT_PULL, Calibrator

__all__ = ["DEFAULT_PULL", "Calibrator"]
