"""Linear fits that also predict each row as if its group had been left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import minimize

from lovec.scorers.signals import linear, sigmoid

_FOLDS = 5
_TINY = 1e-6


class Fit(NamedTuple):
    """Weights, with the bias last, and the held-out prediction for each row."""

    weights: np.ndarray
    held_out: np.ndarray


def wide_ridge(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray, penalty: float
) -> Fit:
    """Ridge regression on standardised rows that have more columns than there are rows.

    Args:
        penalty: For each column.
    """
    mean, spread = rows.mean(axis=0), rows.std(axis=0) + _TINY
    scaled = (rows - mean) / spread
    base = np.average(targets, weights=weights, axis=0)
    kernel = (scaled @ scaled.T).astype(np.float64) / rows.shape[1]
    inverse = linalg.inv(kernel + np.diag(penalty / weights))
    dual = inverse @ (targets - base)
    held_out = np.empty(targets.shape)
    for group in np.unique(groups):  # Leaving a group out has a closed form.
        own = np.flatnonzero(groups == group)
        held_out[own] = targets[own] - np.linalg.solve(inverse[np.ix_(own, own)], dual[own])
    slopes = dual.T.astype(np.float32) @ scaled / spread / rows.shape[1]
    return Fit(np.concatenate([slopes, (base - slopes @ mean)[..., None]], axis=-1), held_out)


def tall_ridge(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray, penalty: float
) -> Fit:
    """`wide_ridge` for many rows, held out in five folds. A row may have the weight 0."""
    mean, spread = rows.mean(axis=0, dtype=np.float32), rows.std(axis=0, dtype=np.float32) + _TINY
    base = np.average(targets, weights=weights)
    folds = [np.flatnonzero(groups % _FOLDS == fold) for fold in range(_FOLDS)]
    squares, products = [], []
    for own in (fold[weights[fold] > 0] for fold in folds):
        roots = np.sqrt(weights[own], dtype=np.float32)
        scaled = (rows[own] - mean) / spread * roots[:, None]
        squares.append(scaled.T @ scaled)
        products.append((roots * (targets[own] - base)).astype(np.float32) @ scaled)

    def solve(used: Sequence[int]) -> np.ndarray:
        square = sum((squares[i] for i in used), np.eye(len(mean)) * penalty * len(mean))
        factor = linalg.cho_factor(square)
        slopes = linalg.cho_solve(factor, sum(products[i] for i in used)) / spread
        return np.append(slopes, base - slopes @ mean).astype(np.float32)

    held_out = np.empty(len(rows))
    for fold, own in enumerate(folds):
        held_out[own] = linear(solve([i for i in range(_FOLDS) if i != fold]), rows[own])
    return Fit(solve(range(_FOLDS)), held_out)


def logistic(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float = 1.0
) -> np.ndarray:
    """The weights of a logistic regression on a few columns, for targets from 0 to 1."""
    mean, spread = rows.mean(axis=0), np.maximum(rows.std(axis=0), 0.05)
    scaled = (rows - mean) / spread

    def loss(guess: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, slopes = linear(guess, scaled), guess[:-1]
        errors = weights * (sigmoid(log_odds) - targets)
        total = weights @ (np.logaddexp(0, log_odds) - targets * log_odds)
        gradient = np.append(errors @ scaled + 2 * penalty * slopes, errors.sum())
        return total + penalty * slopes @ slopes, gradient

    best = minimize(loss, np.zeros(len(mean) + 1), jac=True, method="L-BFGS-B").x
    slopes = best[:-1] / spread
    return np.append(slopes, best[-1] - slopes @ mean)
