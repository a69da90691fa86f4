"""Tidying Markdown tables, and writing their rows as `column: value` pairs.

Writers and scorers get the pairs, since a small model loses count of a table's columns.
"""

import re
from collections.abc import Iterator
from itertools import chain, pairwise, zip_longest

TABLE = re.compile(r"(^(?=.*\|).*\n(?=.*\|)[ \t|:]*+-[ \t|:\r-]*+(?:\n(?=.*\|).*)+)", re.MULTILINE)

_MOST_GROWTH = 4
_BAR = re.compile(r"(?<!\\)\|")


def named_rows(table: str) -> Iterator[tuple[str, list[str]]]:
    """Each row, and its filled cells, each after the name of its column."""
    names, _, *rows = table.strip().splitlines()
    for row in rows:
        cells = zip_longest(_cells(names), _cells(row), fillvalue="")
        yield row.strip(), [f"{name}: {cell}" if name else cell for name, cell in cells if cell]


def spell_tables(text: str) -> str:
    """The text with each table as a list of its rows, unless that would be many times as long."""

    def spell(table: re.Match[str]) -> str:
        names, *rows = table[0].splitlines()
        if len(names) * len(rows) > _MOST_GROWTH * len(table[0]):
            return table[0]
        return "\n".join(f"- {'; '.join(cells)}" for _, cells in named_rows(table[0]))

    return TABLE.sub(spell, text)


def mend_tables(text: str, *, fill: bool) -> str:
    """Return the text with its tables' empty rows dropped, and titles moved out of their top rows.

    Args:
        fill: Whether a row whose only empty cell is its first shares the first cell above it, as
            where cells were merged.
    """

    def mend(table: re.Match[str]) -> str:
        first, rule, *others = table[0].split("\n")
        rows = [cells for row in (first, *others) if any(cells := _cells(row.removesuffix("|")))]
        top = next((n for n, row in enumerate(rows[:-1]) if any(row[1:])), 0)
        for above, row in pairwise(rows[top + 1 :]):
            if fill and not row[0] and all(row[1:]):
                row[0] = above[0]
        lines = [f"| {' | '.join(row)} |" for row in rows[top:]]
        title = " ".join(filter(None, chain(*rows[:top])))
        return "\n".join([f"{title}\n"] * bool(title) + [*lines[:1], rule, *lines[1:]])

    return TABLE.sub(mend, text)


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in _BAR.split(row.strip().removeprefix("|"))]
