"""Statements coloured by confidence, for notebooks and terminals."""

import html
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from lovec.errors import printable
from lovec.types.passage import Passage
from lovec.types.statement import Evidence, Statement


class _Band(NamedTuple):
    floor: float
    rgb: str
    ansi: int


_BANDS = (_Band(0.7, "26,152,80", 32), _Band(0.4, "240,180,0", 33), _Band(0.0, "215,48,39", 31))
_NO_CLAIM = _Band(0.0, "128,128,128", 39)
_LONGEST_QUOTE = 240


def _band(statement: Statement) -> _Band:
    if statement.kind != "claim":
        return _NO_CLAIM
    return next(band for band in _BANDS if statement.confidence >= band.floor)


def _label(statement: Statement) -> str:
    kind = "" if statement.kind == "claim" else f", {statement.kind.replace('_', ' ')}"
    return f"{statement.confidence:.2f}{kind}{', cut off' if statement.truncated else ''}"


def _marked(statement: Statement, escape: Callable[[str], str], on: str, off: str) -> str:
    """The escaped sentence, with its doubtful words between two marks."""
    doubtful = {i for span in statement.spans for i in range(span.start, span.end)}
    runs = groupby(enumerate(statement.text), key=lambda item: item[0] in doubtful)
    pieces = ((marked, escape("".join(c for _, c in run))) for marked, run in runs)
    return "".join(f"{on}{piece}{off}" if marked else piece for marked, piece in pieces)


def place_of(passage: Passage) -> str:
    """Where a passage is from, on one line: its file, heading and page, as far as it names them."""
    heading, page = (passage.metadata.get(key) for key in ("heading", "page"))
    parts = passage.name, heading, None if page is None else f"page {page}"
    return " ".join(", ".join(str(part) for part in parts if part).split())


def _cited(evidence: Evidence) -> str:
    quote = " ".join(evidence.quote.split())
    quote = quote if len(quote) <= _LONGEST_QUOTE else f"{quote[:_LONGEST_QUOTE]}…"
    name = place_of(evidence.passage)
    return f'{name}: "{quote}"' if name else f'"{quote}"'


def to_html(answer: Sequence[Statement], prefixes: Sequence[str], suffix: str) -> str:
    """An answer and its layout as an HTML fragment in which all of its text is escaped."""
    underline = '<span style="text-decoration:underline wavy rgb(215,48,39)">'
    quotes = list(dict.fromkeys(_cited(s.evidence) for s in answer if s.evidence))
    notes = {quote: f" [{number}]" for number, quote in enumerate(quotes, start=1)}
    body = "".join(
        f'{html.escape(prefix)}<span style="background:rgba({_band(s).rgb},.25);border-radius:3px">'
        f"{_marked(s, html.escape, underline, '</span>')}</span>"
        f'<sup style="opacity:.7"> {_label(s)}'
        f"{notes[_cited(s.evidence)] if s.evidence else ''}</sup>"
        for prefix, s in zip(prefixes, answer, strict=True)
    )
    footer = "".join(
        f'<div style="opacity:.7;font-size:smaller">{note.strip()} {html.escape(quote)}</div>'
        for quote, note in notes.items()
    )
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;line-height:1.7">'
        f"{body}{html.escape(suffix)}{footer}</div>"
    )


def to_terminal(statement: Statement, *, colour: bool) -> str:
    """A statement after its confidence, and under it its doubtful words and its evidence.

    Its further lines stand behind a bar, so that none can pass for a scored sentence or a note.
    """
    text = _marked(statement, printable, *(("\x1b[4m", "\x1b[24m") if colour else ("", "")))
    line = f"[{_label(statement)}] " + "\n     | ".join(text.splitlines())
    below = []
    if statement.spans and not colour:
        words = (" ".join(statement.text[s.start : s.end].split()) for s in statement.spans)
        below.append(f"doubtful: {', '.join(words)}")
    if statement.evidence and statement.kind != "no_claim":
        below.append(_cited(statement.evidence))
    under = "".join(f"\n       {printable(note)}" for note in below)
    if not colour:
        return line + under
    return f"\x1b[{_band(statement).ansi}m{line}\x1b[0m" + (under and f"\x1b[2m{under}\x1b[0m")
