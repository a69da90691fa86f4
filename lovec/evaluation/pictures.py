"""Reliability diagrams, and factuality against the share of sentences kept."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lovec.calibration.guarantee import Pairs
from lovec.evaluation.analyses import Scored
from lovec.evaluation.methods import OURS
from lovec.metrics import confidence_bins, kept_factuality

_COLUMNS = 4
_SHARES = np.linspace(0.05, 1, 39)


def reliability(methods: Mapping[str, Scored]) -> Figure:
    """Mean rating against mean confidence in 10 bins. A dot's area is its bin's share."""
    columns, rows = min(len(methods), _COLUMNS), -(-len(methods) // _COLUMNS)
    figure = Figure(figsize=(2.9 * columns + 0.4, 2.9 * rows + 0.4), layout="constrained")
    for index, (name, scored) in enumerate(methods.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
        _draw_bins(axes, scored.pairs, "raw")
        if scored.calibrator:
            _draw_bins(axes, scored.after_calibration.pairs, "calibrated on dev")
        axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
        axes.set_title(name, parse_math=False)
        if index == 1 and scored.calibrator:
            axes.legend(loc="upper left", frameon=False)
    figure.supxlabel("Confidence")
    figure.supylabel("Factuality")
    return figure


def coverage(methods: Mapping[str, Scored]) -> Figure:
    """The factuality of what is left as ever less sure sentences are kept."""
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, scored in methods.items():
        if (columns := _columns(scored.pairs)) is not None:
            factuality = [kept_factuality(*columns, share) for share in _SHARES]
            width = 3 if name == OURS else 1.3
            axes.plot(100 * _SHARES, factuality, label=name.replace("$", r"\$"), linewidth=width)
    axes.set(xlabel="Sentences kept, surest first (%)", ylabel="Their mean factuality")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _columns(answers: Sequence[Pairs]) -> tuple[np.ndarray, np.ndarray] | None:
    table = np.array([pair for pairs in answers for pair in pairs])
    return (table[:, 0], table[:, 1]) if len(table) else None


def _draw_bins(axes: Axes, answers: Sequence[Pairs], label: str) -> None:
    if (columns := _columns(answers)) is None:
        return
    _, bins, counts = np.unique(
        confidence_bins(columns[0]), return_inverse=True, return_counts=True
    )
    x, y = (np.bincount(bins, column) / counts for column in columns)
    (line,) = axes.plot(x, y, linewidth=1, label=label)
    axes.scatter(x, y, s=400 * counts / counts.sum(), color=line.get_color(), alpha=0.7)
