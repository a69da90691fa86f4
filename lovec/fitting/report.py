"""How a probe did on sentences that it was not fitted on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lovec.calibration.guarantee import Pairs
from lovec.fitting.corpus import GROUNDED_TWINS, TWINS, USERS
from lovec.metrics import auroc

PASS = 0.7
"""The confidence at which a sentence passes, and the rating from which it counts as true."""

_POOR_BELOW = 0.75


class Figures(NamedTuple):
    """How well some sentences were scored. The last three are NaN if all are true, or all false.

    Attributes:
        sentences: How many there are.
        auroc: The chance that a true one has a higher confidence than a false one.
        false_passed: The share of the false ones at 0.7 or more.
        true_passed: The share of the true ones at 0.7 or more.
    """

    sentences: int
    auroc: float = math.nan
    false_passed: float = math.nan
    true_passed: float = math.nan

    @classmethod
    def of(cls, pairs: Pairs) -> Self:
        """The figures of (confidence, rating) pairs, both from 0 to 1."""
        confidences, ratings = np.array(pairs).reshape(-1, 2).T
        true, passed = ratings >= PASS, confidences >= PASS
        if math.isnan(area := auroc(confidences, ratings)):
            return cls(len(pairs))
        return cls(len(pairs), area, float(passed[~true].mean()), float(passed[true].mean()))


@dataclass(frozen=True)
class Report:
    """The held-out figures of each source of data. It prints as a table."""

    figures: Mapping[str, Figures]

    @property
    def warning(self) -> str | None:
        """What to tell the user if the scores are poor."""
        poor = [
            f"{found.auroc:.2f} on {name}"
            for name in (TWINS, GROUNDED_TWINS, USERS)
            if (found := self.figures.get(name)) and found.auroc < _POOR_BELOW
        ]
        if not poor:
            return None
        return (
            f"These scores are poor: AUROC is {' and '.join(poor)}, where 0.5 is chance and "
            f"{_POOR_BELOW} the least that is useful. Don't rely on them to tell true from false. "
            "Fit a larger model or on more tokens, or score this one with scorer='lovec-3b'."
        )

    def __str__(self) -> str:
        row = "| {:<22} | {:>9} | {:>5} | {:>13} | {:>12} |".format
        lines = [
            row("Held out", "Sentences", "AUROC", f"False at {PASS}+", f"True at {PASS}+"),
            row(*("-" * width for width in (22, 9, 5, 13, 12))),
        ]
        for name, (count, area, false, true) in self.figures.items():
            values = (
                ["-"] * 3 if math.isnan(area) else [f"{area:.3f}", f"{false:.0%}", f"{true:.0%}"]
            )
            lines.append(row(name, f"{count:,}", *values))
        return "\n".join(lines)
