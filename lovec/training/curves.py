"""A run's reward, margin or loss over its steps, as JSON and as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pydantic import BaseModel

_MEASURES = {"reward": "reward", "rewards/margins": "margin", "loss": "loss"}


class Curve(BaseModel):
    """The logged values of what a method optimises."""

    format_version: Literal[1] = 1
    method: str
    measure: str
    points: list[tuple[int, float]]

    @classmethod
    def find(cls, folder: str | Path) -> Self | None:
        """Return the curve in a run's folder, if it has one."""
        file = Path(folder) / "curve.json"
        return cls.model_validate_json(file.read_bytes()) if file.is_file() else None


def save_curve(log: Sequence[Mapping[str, Any]], method: str, folder: Path) -> None:
    """Write `curve.json` and `curve.png` from a trainer's log, if it has entries."""
    for key, measure in _MEASURES.items():
        if points := [(entry["step"], entry[key]) for entry in log if entry.get(key) is not None]:
            curve = Curve(method=method, measure=measure, points=points)
            (folder / "curve.json").write_text(curve.model_dump_json() + "\n", encoding="utf-8")
            plot_curves([curve]).savefig(folder / "curve.png", dpi=100)
            return


def plot_curves(curves: Sequence[Curve]) -> Figure:
    """Return a panel for each curve, with a running mean over a quarter of its points."""
    figure, axes = panels(len(curves), width=3.8)
    for curve, panel in zip(curves, axes, strict=True):
        steps, values = np.array(curve.points).T
        window = np.ones(max(1, len(steps) // 4))
        panel.plot(steps, values, ".", color="0.6")
        panel.plot(*(np.convolve(v, window / len(window), "valid") for v in (steps, values)))
        panel.set(title=curve.method, xlabel="Step", ylabel=curve.measure.capitalize())
    return figure


def panels(count: int, width: float) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels, in rows of four. `width` is a panel's, in inches."""
    columns, rows = min(count, 4), -(-count // 4)
    figure = Figure(figsize=(width * columns + 0.4, 2.9 * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
