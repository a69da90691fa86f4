"""Markdown tables as rows of named cells: a small model loses count of the columns."""

import re
from collections.abc import Iterator
from itertools import accumulate, zip_longest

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


def fill_merged_cells(text: str) -> str:
    """The text with each row whose only empty cell is its first given the first cell above it."""

    def fill(above: str, row: str) -> str:
        first, *others = _cells(row.removesuffix("|"))
        is_merged = not first and others and all(others) and "---" not in above
        return f"| {' | '.join([_cells(above)[0], *others])} |" if is_merged else row

    return TABLE.sub(lambda table: "\n".join(accumulate(table[0].split("\n"), fill)), text)


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in _BAR.split(row.strip().removeprefix("|"))]
