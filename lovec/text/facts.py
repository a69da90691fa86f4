"""A passage as facts that can each be read alone: sentences, table rows and lists."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from lovec.text.quotes import Quote, plain, quotes_in

_ITEM = re.compile(r"\s*(?:[-*+•]|(?P<step>\d{1,3}[.)]))\s")
_LEANS_BACK = re.compile(
    r"(?:(?:after|before|beyond|above|below|until|without) )?"
    r"(?:its?|they|their|this|that|these|those|s?he|his|her|both|otherwise|however|then|instead)\b",
    re.IGNORECASE,
)
_TICK = re.compile(
    r": \**(?:yes|no|(?:not )?included|[\u2713-\u2718\u2705\u274c])\W*$", re.IGNORECASE
)
_LONGEST_LIST = 700


class Fact(NamedTuple):
    """Whole sentences or a row, after what they lean on: a lead-in, or the sentence before.

    Attributes:
        quote: Its own first sentence or row, to the letter.
        cells: A row's, each after the name of its column.
    """

    heading: str
    body: str
    quote: str
    cells: tuple[str, ...]

    @property
    def text(self) -> str:
        return f"{self.heading}: {self.body}" if self.heading else self.body

    @property
    def has_ticks(self) -> bool:
        """Whether it is a row that says yes or no for each of several columns."""
        return sum(bool(_TICK.search(cell)) for cell in self.cells) > 1

    def with_cells(self, *cells: str) -> "Fact":
        """A row with these cells after its first."""
        kept = (self.cells[0], *cells)
        return self._replace(body=f"{plain(', '.join(kept))}.", cells=kept)


def facts_in(text: str) -> list[Fact]:
    """All of a text, in order. Steps, and a list with a lead-in, are also one fact as a whole."""
    facts: list[Fact] = []
    for heading, section in groupby(quotes_in(text), lambda quote: quote.heading):
        quotes = [quote for quote in section if quote.prose not in ("", heading)]
        facts += (Fact(heading, body, q.text, q.cells) for body, q in _bodies(quotes))
    return facts


def _bodies(quotes: list[Quote]) -> Iterator[tuple[str, Quote]]:
    lead = ""
    for index, quote in enumerate(quotes):
        before, item = quotes[index - 1] if index else None, _ITEM.match(quote.text)
        if quote.prose.endswith(":"):
            lead = quote.prose
            yield _whole_list(quotes[index:]), quote
        elif item or quote.cells:
            if item and item["step"] in ("1.", "1)") and not lead:
                yield _whole_list(quotes[index:]), quote
            yield f"{lead} {quote.prose}".strip(), quote
        else:
            leans = before and (before.prose.endswith(":") or _LEANS_BACK.match(quote.prose))
            yield f"{before.prose} {quote.prose}" if before and leans else quote.prose, quote
            lead = lead if _goes_on(quotes[index:]) else ""


def _goes_on(quotes: list[Quote]) -> bool:
    """Whether a list goes on after this sentence, which is then the second of an item."""
    return len(quotes) > 1 and bool(_ITEM.match(quotes[1].text))


def _whole_list(quotes: list[Quote]) -> str:
    """The first quote, and the items or the listing after it, as far as they fit."""
    lines = [quotes[0].text]
    for index, quote in enumerate(quotes[1:], start=1):
        belongs = (
            _ITEM.match(quote.text) or quote.text.startswith("```") or _goes_on(quotes[index:])
        )
        if not belongs or sum(map(len, lines)) + len(quote.text) > _LONGEST_LIST:
            break
        lines.append(quote.text)
    return "\n".join(lines)
