"""Statements coloured by confidence, for notebooks and terminals."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING, NamedTuple

from lovec.errors import printable

if TYPE_CHECKING:
    from lovec.types.answer import Answer
    from lovec.types.statement import Statement


class _Band(NamedTuple):
    floor: float
    rgb: str
    ansi: int


_BANDS = (_Band(0.7, "26,152,80", 32), _Band(0.4, "240,180,0", 33), _Band(0.0, "215,48,39", 31))


def _band(statement: Statement) -> _Band:
    return next(band for band in _BANDS if statement.confidence >= band.floor)


def _label(statement: Statement) -> str:
    return f"{statement.confidence:.2f}{', cut off' if statement.truncated else ''}"


def to_html(answer: Answer) -> str:
    """The answer as an HTML fragment in which all of its text is escaped."""
    body = "".join(
        f'{html.escape(prefix)}<span style="background:rgba({_band(s).rgb},.25);border-radius:3px">'
        f'{html.escape(s.text)}</span><sup style="opacity:.7"> {_label(s)}</sup>'
        for prefix, s in zip(answer.prefixes, answer, strict=True)
    )
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;line-height:1.7">'
        f"{body}{html.escape(answer.suffix)}</div>"
    )


def to_terminal(statement: Statement, *, colour: bool) -> str:
    """A statement after its confidence."""
    line = f"[{_label(statement)}] {printable(statement.text)}"
    return f"\x1b[{_band(statement).ansi}m{line}\x1b[0m" if colour else line
