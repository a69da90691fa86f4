"""Fitting confidences, and thresholds with a guarantee, to rated answers."""

from lovec.calibration.calibrator import DEFAULT_PULL, FEWEST_SENTENCES, Calibrator, check_fit

__all__ = ["DEFAULT_PULL", "FEWEST_SENTENCES", "Calibrator", "check_fit"]
