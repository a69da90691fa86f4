"""Rounding a matrix to small integers, with a scale for each group of weights.

The integers are stored as ONNX Runtime reads them: (row, group, byte), moved up to lose the sign.
"""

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
    best = scales[(scales * overlap).argmax(axis=0), np.arange(len(groups))]
    nibbles, best = _rounded(matrix, best, zero=8)
    return nibbles[..., ::2] | nibbles[..., 1::2] << 4, best


def to_eight_bits(matrix: np.ndarray, group: int) -> tuple[np.ndarray, np.ndarray]:
    """Integers from -128 to 127, and their scales."""
    return _rounded(matrix, np.abs(matrix.reshape(-1, group)).max(axis=1) / 127, zero=128)


def restored(levels: np.ndarray, scales: np.ndarray, bits: int) -> np.ndarray:
    """The float32 rows that `to_four_bits` or `to_eight_bits` stored."""
    if bits == 4:
        levels = np.stack([levels & 15, levels >> 4], axis=-1).reshape(*scales.shape, -1)
    groups: np.ndarray = (levels - np.float32(2 ** (bits - 1))) * scales[..., None]
    return groups.reshape(len(levels), -1)


def _rounded(matrix: np.ndarray, scales: np.ndarray, zero: int) -> tuple[np.ndarray, np.ndarray]:
    scales = scales.astype(np.float16).astype(np.float32).reshape(len(matrix), -1)
    steps = matrix.reshape(*scales.shape, -1) / np.where(scales == 0, 1, scales)[..., None]
    return (np.rint(steps).clip(-zero, zero - 1) + zero).astype(np.uint8), scales
