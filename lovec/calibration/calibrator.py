"""A rising map from a model's confidences to the ratings that they turn out to have."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from lovec.errors import InputError

FEWEST_SENTENCES = 20
DEFAULT_PULL = 0.25

_MARGIN = 1e-3
_LEAST_SLOPE = 0.01


class Calibrator(BaseModel):
    """Beta calibration: `sigmoid(a ln p - b ln(1 - p) + c)`. The defaults change next to nothing.

    It rises strictly, so it never reorders sentences or makes ties, and with three parameters it
    can be fitted on far less data than isotonic regression.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    a: float = Field(default=1.0, gt=0)
    b: float = Field(default=1.0, gt=0)
    c: float = 0.0

    def __call__(self, confidence: float) -> float:
        low, high = _features(confidence)
        return (1 + math.tanh((self.a * low + self.b * high + self.c) / 2)) / 2

    @classmethod
    def fit(cls, pairs: Sequence[tuple[float, float]], pull: float = DEFAULT_PULL) -> Self:
        """Minimise the summed log loss on (confidence, rating) pairs, both from 0 to 1.

        Args:
            pull: The weight of the parameters' squared distance from those that change nothing.
        """
        import numpy as np
        from scipy.optimize import minimize

        check_fit([rating for _, rating in pairs], pull)
        features = np.array([(*_features(confidence), 1) for confidence, _ in pairs])
        ratings = np.array([rating for _, rating in pairs])
        identity = np.array([1.0, 1.0, 0.0])

        def loss(weights: np.ndarray) -> float:
            logits = features @ weights
            penalty = pull * np.square(weights - identity).sum()
            return float((np.logaddexp(0, logits) - ratings * logits).sum() + penalty)

        bounds = [(_LEAST_SLOPE, None), (_LEAST_SLOPE, None), (None, None)]
        a, b, c = minimize(loss, identity, bounds=bounds).x.round(4).tolist()
        return cls(a=a, b=b, c=c)


def check_fit(ratings: Sequence[float], pull: float) -> None:
    """Raise unless a calibrator can be fitted to these ratings."""
    if not isinstance(pull, Real) or not 0 < pull < math.inf:
        raise InputError(f"pull must be a number above 0, not {pull!r}.")
    if len(ratings) < FEWEST_SENTENCES:
        raise InputError(
            f"Too little data to calibrate: it takes {FEWEST_SENTENCES} rated sentences or more, "
            f"and there are {len(ratings)}."
        )
    if len(set(ratings)) < 2:
        raise InputError("Can't calibrate on sentences that all have the same rating.")


def _features(confidence: float) -> tuple[float, float]:
    inside = _MARGIN + (1 - 2 * _MARGIN) * confidence
    return math.log(inside), -math.log(1 - inside)
