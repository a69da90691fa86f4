"""The regressions behind every head. Each also predicts a row as if its group had been left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import minimize

from lovec.scorers.signals import linear, sigmoid

_FOLDS = 5
_TINY = 1e-6


class Fit(NamedTuple):
    """Weights for `linear`, with the bias last, and the held-out prediction for each row."""

    weights: np.ndarray
    held_out: np.ndarray


def ridge(
    rows: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray | None = None,
    penalty: float = 1.0,
) -> Fit:
    """Fit a ridge regression on standardised columns.

    Args:
        rows: (row, column) features.
        targets: A value for each row, or (row, target) values for several fits at once.
        groups: A whole number for each row. Rows that share one are held out together.
        weights: How much each row counts. A row of weight 0 is only predicted.
        penalty: The penalty for each column, so that one value suits models of any width.
    """
    weights = np.ones(len(rows)) if weights is None else weights
    mean, spread = rows.mean(axis=0, dtype=np.float32), rows.std(axis=0, dtype=np.float32) + _TINY
    base = np.average(targets, weights=weights, axis=0)
    scaled = rows - mean
    scaled /= spread
    solve = _solve_wide if len(rows) < rows.shape[1] else _solve_tall
    slopes, held_out = solve(scaled, targets - base, groups, weights, penalty * len(mean))
    slopes = slopes.T / spread
    bias = np.asarray(base - slopes @ mean)[..., None]
    return Fit(np.concatenate([slopes, bias], axis=-1).astype(np.float32), held_out + base)


def _solve_wide(
    rows: np.ndarray, targets: np.ndarray, groups: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes and held-out predictions in the dual form, where leaving a group out is a formula."""
    kernel = (rows @ rows.T).astype(np.float64)
    kernel[np.diag_indices(len(rows))] += penalty / np.maximum(weights, _TINY**2)
    lower = linalg.lapack.dpotri(linalg.cholesky(kernel, lower=True), lower=True)[0]
    inverse = lower + np.tril(lower, -1).T
    dual, held_out = inverse @ targets, np.empty(targets.shape)
    for group in np.unique(groups):
        own = np.flatnonzero(groups == group)
        held_out[own] = targets[own] - np.linalg.solve(inverse[np.ix_(own, own)], dual[own])
    return rows.T @ dual.astype(np.float32), held_out


def _solve_tall(
    rows: np.ndarray, targets: np.ndarray, groups: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes from the normal equations, and predictions that are held out in five folds."""
    folds = [np.flatnonzero(groups % _FOLDS == fold) for fold in range(_FOLDS)]
    squares, products = [], []
    for own in (fold[weights[fold] > 0] for fold in folds):
        roots = np.sqrt(weights[own], dtype=np.float32)
        weighted = rows[own] * roots[:, None]
        squares.append(weighted.T @ weighted)
        products.append(weighted.T @ (targets[own].T * roots).T.astype(np.float32))

    def solve(used: Sequence[int]) -> np.ndarray:
        square = sum((squares[i] for i in used), np.eye(rows.shape[1]) * penalty)
        slopes = linalg.cho_solve(linalg.cho_factor(square), sum(products[i] for i in used))
        return np.asarray(slopes, np.float32)

    held_out = np.empty(targets.shape)
    for fold, own in enumerate(folds):
        held_out[own] = rows[own] @ solve([i for i in range(_FOLDS) if i != fold])
    return solve(range(_FOLDS)), held_out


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
