"""Figures in a table, as Markdown and as JSON."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from lovec.metrics import Estimate

Cell: TypeAlias = Estimate | float | int


@dataclass(frozen=True)
class Table:
    """Named rows of named figures. A row may lack a column.

    Attributes:
        corner: What the rows are.
        note: How to read the figures.
    """

    corner: str
    rows: Mapping[str, Mapping[str, Cell]]
    note: str = ""

    @property
    def texts(self) -> list[list[str]]:
        """The header and then each row, as text."""
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        body = [[name, *(_text(row.get(c)) for c in columns)] for name, row in self.rows.items()]
        return [[self.corner, *columns], *body]

    def to_markdown(self) -> str:
        """The table, and its note below."""
        header, *body = ([escape_markdown(text) for text in row] for row in self.texts)
        lines = [f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body)]
        return "".join(lines) + (f"\n{self.note}\n" if self.note else "")

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """JSON-ready values. An estimate has `value`, `low` and `high`; NaN is None."""
        return {name: {c: _json(v) for c, v in row.items()} for name, row in self.rows.items()}


def escape_markdown(text: str) -> str:
    """`text` on one line, such that Markdown shows it as it is."""
    return re.sub(r"[\\`*_\[\]|]|<(?! )", r"\\\g<0>", " ".join(text.split()))


def _text(cell: Cell | None) -> str:
    if cell is None or math.isnan(cell.value if isinstance(cell, Estimate) else cell):
        return "-"
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell)


def _json(cell: Cell) -> Any:
    if isinstance(cell, Estimate):
        return {name: _json(value) for name, value in cell._asdict().items()}
    return None if math.isnan(cell) else cell
