"""How well confidences match ratings, both from 0 to 1, with intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from lovec.errors import needs_extra

with needs_extra("eval"):
    import numpy as np
    from numpy.typing import ArrayLike
    from scipy.stats import spearmanr

T = TypeVar("T")

RESAMPLES = 1000


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def brier(confidences: ArrayLike, ratings: ArrayLike) -> float:
    """The mean squared difference."""
    return float(np.mean(np.subtract(confidences, ratings) ** 2))


def ece(confidences: ArrayLike, ratings: ArrayLike) -> float:
    """The gap between mean confidence and mean rating in 10 equal bins, weighted by their size."""
    bins = np.minimum(np.multiply(confidences, 10).astype(int), 9)
    return float(np.abs(np.bincount(bins, np.subtract(confidences, ratings))).sum() / len(bins))


def spearman(confidences: ArrayLike, ratings: ArrayLike) -> float:
    """The correlation of ranks."""
    return float(spearmanr(confidences, ratings).statistic)


def bootstrap(items: Sequence[T], statistic: Callable[[Sequence[T]], float]) -> Estimate:
    """A statistic with its percentile interval, from resampling whole items, such as answers."""
    draws = np.random.default_rng(0).integers(len(items), size=(RESAMPLES, len(items)))
    values = [statistic([items[i] for i in draw]) for draw in draws]
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return Estimate(statistic(items), float(low), float(high))


def score_metrics(answers: Sequence[Sequence[tuple[float, float]]]) -> dict[str, Estimate]:
    """Every metric, over the (confidence, rating) pairs of each answer's sentences."""

    def pooled(metric: Callable[[ArrayLike, ArrayLike], float]) -> Estimate:
        return bootstrap(
            [pairs for pairs in answers if pairs],
            lambda some: metric(*np.array([pair for pairs in some for pair in pairs]).T),
        )

    return {metric.__name__: pooled(metric) for metric in (spearman, brier, ece)}
