"""How well confidences match ratings, both from 0 to 1, with intervals."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata, spearmanr

from lovec.calibration.guarantee import Pairs
from lovec.text.tags import SCORES

T = TypeVar("T")

RESAMPLES = 1000
TRUE_FROM = 0.7
"""For AUROC, a sentence is true from this rating on: its main claim is right."""


class Estimate(NamedTuple):
    """A value with its 95% interval. NaN where the data leave it undefined."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def brier(confidences: ArrayLike, ratings: ArrayLike) -> float:
    """The mean squared difference."""
    return float(np.mean(np.subtract(confidences, ratings) ** 2))


def confidence_bins(confidences: ArrayLike) -> np.ndarray:
    """Which of 10 equal bins each confidence is in."""
    return np.asarray(np.minimum(np.multiply(confidences, 10).astype(int), 9))


def ece(confidences: ArrayLike, ratings: ArrayLike) -> float:
    """The gap between mean confidence and mean rating in 10 equal bins, weighted by their size."""
    bins = confidence_bins(confidences)
    return float(np.abs(np.bincount(bins, np.subtract(confidences, ratings))).sum() / len(bins))


def ece_m(distributions: ArrayLike, ratings: ArrayLike) -> float:
    """Huang et al.'s ECE-M, from each sentence's probabilities of the 11 levels.

    For each level, the ECE of its probability against whether it is the rating; their mean is
    weighted by how often each level is the rating.
    """
    chances, truth = np.asarray(distributions), spread(ratings)
    return float(sum(truth[:, s].mean() * ece(chances[:, s], truth[:, s]) for s in SCORES))


def spread(values: ArrayLike) -> np.ndarray:
    """Each value from 0 to 1 as a distribution over the two nearest levels, with that mean."""
    return np.asarray((1 - np.abs(np.multiply(values, 10)[:, None] - np.array(SCORES))).clip(min=0))


def spearman(confidences: ArrayLike, ratings: ArrayLike) -> float:
    """The correlation of ranks."""
    if np.ptp(confidences) == 0 or np.ptp(ratings) == 0:
        return math.nan
    return float(spearmanr(confidences, ratings).statistic)


def auroc(confidences: ArrayLike, ratings: ArrayLike) -> float:
    """The chance that a true sentence has a higher confidence than one that is not."""
    true = np.greater_equal(ratings, TRUE_FROM)
    if true.all() or not true.any():
        return math.nan
    return float((rankdata(confidences)[true].mean() - (true.sum() + 1) / 2) / (~true).sum())


def kept_factuality(confidences: ArrayLike, ratings: ArrayLike, share: float) -> float:
    """The mean rating of the surest `share` of the sentences. Tied ones are kept in part."""
    _, level, counts = np.unique(np.negative(confidences), return_inverse=True, return_counts=True)
    room = share * counts.sum() - (counts.cumsum() - counts)
    return float(np.average(np.asarray(ratings), weights=(room / counts).clip(0, 1)[level]))


def bootstrap(items: Sequence[T], statistic: Callable[[Sequence[T]], float]) -> Estimate:
    """A statistic with its percentile interval, from resampling whole items, such as answers."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A draw may be NaN.
        if not items or math.isnan(value := float(statistic(items))):
            return Estimate(math.nan, math.nan, math.nan)
        draws = np.random.default_rng(0).integers(len(items), size=(RESAMPLES, len(items)))
        values = [statistic([items[i] for i in draw]) for draw in draws.tolist()]
        low, high = np.nanpercentile(values, [2.5, 97.5])
    return Estimate(value, float(low), float(high))


def pooled(answers: Sequence[Sequence[Sequence[float]]], metric: Callable[..., float]) -> Estimate:
    """A metric of the columns of all sentences' values, with an interval over answers."""
    tables = [np.array(sentences, dtype=float) for sentences in answers if len(sentences)]
    return bootstrap(tables, lambda some: metric(*np.concatenate(some).T))


def score_metrics(answers: Sequence[Pairs]) -> dict[str, Estimate]:
    """The metrics that need only the (confidence, rating) pairs of each answer's sentences."""
    return {metric.__name__: pooled(answers, metric) for metric in (spearman, auroc, brier, ece)}
