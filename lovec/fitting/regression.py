"""The regressions behind every head. They return plain weights, with the bias last."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

_FOLDS = 5


class Fit(NamedTuple):
    """Weights for `linear`, and each row's prediction by a fit that did not see its group."""

    weights: np.ndarray
    held_out: np.ndarray


def ridge(
    rows: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray | None = None,
    penalty: float = 1.0,
) -> Fit:
    """Fit a ridge regression on standardised columns, and cross-validate it in five folds.

    Args:
        rows: (row, column) features.
        targets: A value for each row, or (row, target) values for several fits at once.
        groups: A whole number for each row. Rows that share one are held out together.
        weights: How much each row counts. A row of weight 0 is only predicted.
        penalty: The penalty for each column, so that one value suits models of any width.
    """
    weights = np.ones(len(rows)) if weights is None else weights
    mean, spread = rows.mean(axis=0, dtype=np.float32), rows.std(axis=0, dtype=np.float32) + 1e-6
    scaled, model = (rows - mean) / spread, Ridge(penalty * len(mean), copy_X=False)
    folds = PredefinedSplit(np.unique(groups, return_inverse=True)[1] % _FOLDS)
    held_out = cross_val_predict(
        model, scaled, targets, cv=folds, params={"sample_weight": weights}
    )
    slopes = model.fit(scaled, targets, weights).coef_ / spread
    bias = np.asarray(model.intercept_ - slopes @ mean)[..., None]
    return Fit(np.concatenate([slopes, bias], axis=-1).astype(np.float32), held_out)


def classifier(
    rows: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray | None = None,
    penalty: float = 1.0,
) -> Fit:
    """Fit a `ridge` to labels from 0 to 1, and scale it to give log-odds (Platt scaling)."""
    weights = np.ones(len(rows)) if weights is None else weights
    fit = ridge(rows, labels.astype(float), groups, weights, penalty)
    slope, bias = logistic(fit.held_out[:, None], labels.astype(float), weights)
    scaled = np.append(slope * fit.weights[:-1], slope * fit.weights[-1] + bias)
    return Fit(scaled.astype(np.float32), slope * fit.held_out + bias)


def logistic(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float = 1.0
) -> np.ndarray:
    """Return the weights of a logistic regression on a few columns, for targets from 0 to 1."""
    mean, spread = rows.mean(axis=0), np.maximum(rows.std(axis=0), 0.05)
    # Each row stands twice: as true, weighted by its target, and as false, by the rest.
    model = LogisticRegression(C=0.5 / penalty, tol=1e-6, max_iter=1000).fit(
        np.tile((rows - mean) / spread, (2, 1)),
        np.repeat([1, 0], len(rows)),
        np.concatenate([weights * targets, weights * (1 - targets)]),
    )
    slopes = model.coef_[0] / spread
    return np.append(slopes, model.intercept_ - slopes @ mean)
