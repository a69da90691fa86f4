"""Rounding a matrix to small integers, with a float16 scale for each group of weights."""

import numpy as np

_STEPS_TO_PEAK = (7.0, 7.6, 8.0, 8.4, 8.8, 9.4)
"""The grids that are tried. Past 8, the largest weight is clipped and the rest get finer steps."""

_TINY = np.float32(1e-20)


def to_four_bits(matrix: np.ndarray, group: int) -> tuple[np.ndarray, np.ndarray]:
    """Integers from -8 to 7, two to a byte, and the scales that give the least squared error."""
    groups = matrix.reshape(-1, group)
    peak = groups[np.arange(len(groups)), np.abs(groups).argmax(axis=1)]
    units = groups / -np.where(peak == 0, 1, peak)[:, None]  # The peak is on the side that has -8.
    levels = np.empty_like(units)
    fits = []
    for steps in _STEPS_TO_PEAK:
        np.rint(np.multiply(units, steps, out=levels), out=levels).clip(-8, 7, out=levels)
        fits.append((np.einsum("ij,ij->i", levels, groups), np.einsum("ij,ij->i", levels, levels)))
    overlap, size = np.stack(fits, axis=1)
    scales = overlap / (size + _TINY)
    best = scales[(scales * overlap).argmax(axis=0), np.arange(len(groups))].astype(np.float16)
    nibbles = _levels(groups, best, -8, 7).view(np.uint8) & 15
    packed = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    return packed.reshape(len(matrix), -1), best.reshape(len(matrix), -1)


def to_eight_bits(matrix: np.ndarray, group: int) -> tuple[np.ndarray, np.ndarray]:
    """Integers from -127 to 127, and their scales."""
    groups = matrix.reshape(-1, group)
    scales = (np.abs(groups).max(axis=1) / 127).astype(np.float16)
    return _levels(groups, scales, -127, 127).reshape(matrix.shape), scales.reshape(len(matrix), -1)


def from_eight_bits(levels: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The float32 rows that `to_eight_bits` stored."""
    groups: np.ndarray = levels.reshape(*scales.shape, -1) * scales[..., None].astype(np.float32)
    return groups.reshape(levels.shape)


def _levels(groups: np.ndarray, scales: np.ndarray, lowest: int, highest: int) -> np.ndarray:
    steps = np.where(scales == 0, 1, scales).astype(np.float32)[:, None]
    levels: np.ndarray = np.rint(groups / steps).clip(lowest, highest).astype(np.int8)
    return levels
