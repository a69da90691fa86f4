"""A run's reward, margin or loss over its steps, as JSON and as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from matplotlib.figure import Figure
from pydantic import BaseModel

CURVE_FILE = "curve.json"

_MEASURES = {"reward": "reward", "rewards/margins": "margin", "loss": "loss"}
_COLUMNS = 3


class Curve(BaseModel):
    """The logged values of what a method optimises."""

    format_version: Literal[1] = 1
    method: str
    measure: str
    points: list[tuple[int, float]]

    @classmethod
    def find(cls, folder: str | Path) -> Self | None:
        """The curve in a run's folder, if it has one."""
        file = Path(folder) / CURVE_FILE
        return cls.model_validate_json(file.read_bytes()) if file.is_file() else None


def save_curve(log: Sequence[Mapping[str, Any]], method: str, folder: Path) -> None:
    """Write `curve.json` and `curve.png` from a trainer's log, if it has entries."""
    for key, measure in _MEASURES.items():
        if points := [(entry["step"], entry[key]) for entry in log if entry.get(key) is not None]:
            curve = Curve(method=method, measure=measure, points=points)
            (folder / CURVE_FILE).write_text(curve.model_dump_json() + "\n", encoding="utf-8")
            plot_curves([curve]).savefig(folder / "curve.png", dpi=100)
            return


def plot_curves(curves: Sequence[Curve]) -> Figure:
    """One panel for each curve, with a running mean over a quarter of its points."""
    columns, rows = min(len(curves), _COLUMNS), -(-len(curves) // _COLUMNS)
    figure = Figure(figsize=(3.8 * columns, 2.8 * rows), layout="constrained")
    for index, curve in enumerate(curves, start=1):
        steps, values = np.array(curve.points).T
        window = np.ones(max(1, len(steps) // 4))
        axes = figure.add_subplot(rows, columns, index)
        axes.plot(steps, values, ".", color="0.6")
        axes.plot(*(np.convolve(v, window / len(window), "valid") for v in (steps, values)))
        axes.set(title=curve.method, xlabel="Step", ylabel=curve.measure.capitalize())
        axes.grid(alpha=0.3)
    return figure
