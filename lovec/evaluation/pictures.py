"""Reliability diagrams, and factuality against the share of sentences kept."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lovec.evaluation.analyses import Scored
from lovec.metrics import confidence_bins, kept_factuality
from lovec.training.curves import panels


def reliability(methods: Mapping[str, Scored]) -> Figure:
    """Plot mean rating against mean confidence in 10 bins. A dot's area is its bin's share."""
    figure, axes = panels(len(methods), width=2.9)
    for (name, scored), panel in zip(methods.items(), axes, strict=True):
        panel.plot([0, 1], [0, 1], color="0.7", linewidth=1)
        panel.set_title(name, parse_math=False)
        _draw_bins(panel, scored, "raw")
        if scored.calibrator:
            _draw_bins(panel, scored.after_calibration, "calibrated on dev")
            panel.legend(loc="upper left", frameon=False)
    figure.supxlabel("Confidence")
    figure.supylabel("Factuality")
    return figure


def coverage(methods: Mapping[str, Scored]) -> Figure:
    """Plot the factuality of what is left as ever less sure sentences are kept."""
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="Sentences kept, surest first (%)", ylabel="Their factuality")
    for name, scored in methods.items():
        shares = np.linspace(0.05, 1, 39 if any(scored.pairs) else 0)
        factuality = [kept_factuality(*_columns(scored), share=share) for share in shares]
        width = 3 if name == "lovec" else 1.3
        axes.plot(100 * shares, factuality, label=name.replace("$", r"\$"), linewidth=width)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _columns(scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    """All sentences' confidences, and their ratings."""
    table = np.array([pair for pairs in scored.pairs for pair in pairs]).reshape(-1, 2)
    return table[:, 0], table[:, 1]


def _draw_bins(axes: Axes, scored: Scored, label: str) -> None:
    columns = _columns(scored)
    _, bins, sizes = np.unique(confidence_bins(columns[0]), return_inverse=True, return_counts=True)
    x, y = (np.bincount(bins, column) / sizes for column in columns)
    (line,) = axes.plot(x, y, linewidth=1, label=label)
    axes.scatter(x, y, s=400 * sizes / sizes.sum(), color=line.get_color(), alpha=0.7)
