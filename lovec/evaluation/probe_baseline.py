"""The `probe` baseline: a ridge regression from a model's middle layers to the ratings."""

from collections.abc import Sequence

import numpy as np

from lovec.backends.view import Model
from lovec.fitting.regression import ridge
from lovec.fitting.states import read_answers
from lovec.scorers.signals import linear
from lovec.types.rated import RatedAnswer

_ANSWERS_AT_ONCE = 64  # Each token's states are held until its sentence is pooled.


def probe_confidences(
    reader: Model, train: Sequence[RatedAnswer], rows: Sequence[RatedAnswer]
) -> list[list[float]]:
    """Fit on `train`, and return a confidence for each sentence of each of `rows`."""
    ratings = np.array([rating for row in train for rating in row.ratings], dtype=float) / 10
    answers = np.array([i for i, row in enumerate(train) for _ in row.sentences])
    features, rated = np.array([f for some in _features(reader, train) for f in some]), ratings >= 0
    weights = ridge(features[rated], ratings[rated], answers[rated]).weights
    return [
        [float(linear(weights, f).clip(0, 1)) for f in some] for some in _features(reader, rows)
    ]


def _features(reader: Model, rows: Sequence[RatedAnswer]) -> list[list[np.ndarray]]:
    """For each sentence, the states of its last token and their mean over its tokens."""
    return [
        [np.append(r.sentence[-1], r.sentence.mean(axis=0, dtype=np.float32)) for r in readings]
        for start in range(0, len(rows), _ANSWERS_AT_ONCE)
        for readings in read_answers(reader, rows[start : start + _ANSWERS_AT_ONCE])
    ]
