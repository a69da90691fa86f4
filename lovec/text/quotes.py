"""Picking the few sentences of a long text that bear on a claim."""

import heapq
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import filterfalse, groupby
from typing import TypeAlias

from lovec.text.sentences import split_sentences
from lovec.text.tables import TABLE, named_rows
from lovec.types.passage import Passage
from lovec.types.statement import Evidence

Position: TypeAlias = tuple[int, int]
"""The number of a passage, and that of a quote in it."""

YES_OR_NO = re.compile(
    r"^(?:(?P<no>no|nope|false)|yes|yep|true)\s*(?:[,.!:;\u2013—-]\s*|$)", re.IGNORECASE
)
POINTS_BACK = re.compile(r"(?:\S+ ){0,2}(?:its?|they|their|s?he|his|her)\b", re.I)
"""The start of an English sentence whose subject was named before it."""

_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+")
_FUNCTION_WORDS = re.compile(
    "an?|about|after|also|and|are|a[st]|be|been|both|but|by|for|from|ha[dsv]e?|her?|hi[ms]|i[nst]"
    "|into|its|many|more|most|o[fnr]|one|other|s|she|some|such|than|that|the[my]?|their|there"
    "|these|this|to|was|were|when|where|which|while|who|with|st|nd|rd|th"
)
_STEM = 6
_LONGEST_PIECE = 300
_ASIDE = 0.3
_SHORTLIST = 60
_FOUND_FROM = 0.6
_WIDENED_CHARACTERS = 400
_PIECE = re.compile(r"\S(?:.{0,499}(?<=\S)(?!\S)|\S{499})", re.DOTALL)
_MARKS = re.compile(
    r"\A\s*+(?:#+|[-*+•>]|\d{1,3}[.)])\s|\*\*|`|(?<!\w)\[\d{1,2}\]"
    r"|(?i:\b(?:according to|based on|as \w+ in) (?:the )?(?:\w+ ){0,3}"  # A citation in words.
    r"(?:passages?|context|documents?|information)\b[\w ]{0,20}[,:]"
    r"|\bpassages? \d\b(?::| (?:also )?\w+s\b(?<!does)(?: that\b)?)?)"
)
_ZEROS = re.compile(r"^0+(?=\d)|\.0+$")
_NUMBERS = {
    word: str(number)
    for number, word in zip(
        [*range(2, 20), *range(20, 100, 10)],
        "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "  # noqa: SIM905
        "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty "
        "ninety".split(),
        strict=True,
    )
}


def words(text: str) -> list[str]:
    """The words and numbers of a text that carry meaning, in their own letter case."""
    plain = "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFKD", text)))
    return [word for word in _WORD.findall(plain) if not _FUNCTION_WORDS.fullmatch(word.lower())]


def stem(word: str) -> str:
    """A form that a word's inflections share. A number keeps all its digits."""
    return word.replace(",", "") if word[0].isdigit() else word.lower().removesuffix("s")[:_STEM]


def stems(text: str) -> list[str]:
    """The stems of a text's words, in order."""
    return [stem(word) for word in words(text)]


@dataclass(frozen=True)
class Quote:
    """A sentence, heading or table row of a passage.

    Attributes:
        text: To the letter.
        prose: The same without layout. A row's cells have the names of their columns.
        heading: The one that it stands under. A heading stands under itself.
    """

    text: str
    prose: str
    heading: str

    @cached_property
    def terms(self) -> dict[str, float]:
        """Its terms, and for less those of its heading."""
        own = [] if self.prose == self.heading else terms(self.prose)
        return dict.fromkeys(terms(self.heading), _ASIDE) | dict.fromkeys(own, 1.0)


def terms(text: str) -> list[str]:
    """Stems, with one spelling for each number."""
    return [
        _NUMBERS.get(word.lower()) or _ZEROS.sub("", stem(word))
        for word in words(_MARKS.sub("", text))
    ]


@lru_cache(maxsize=512)
def quotes_in(text: str) -> list[Quote]:
    """All of a text, in order."""
    quotes: list[Quote] = []
    heading = ""
    for index, part in enumerate(TABLE.split(text)):
        if index % 2:
            for row, cells in named_rows(part):
                quotes.append(Quote(row, f"{plain(', '.join(cells))}.", heading))
            continue
        for start, end in split_sentences(part):
            for piece in _PIECE.findall(part, start, end):
                heading = plain(piece) if piece.startswith("#") else heading
                quotes.append(Quote(piece, plain(piece), heading))
    return quotes or [Quote(text.strip()[:_LONGEST_PIECE], "", "")]


def plain(text: str) -> str:
    """One line, without a list's marker, emphasis or citations."""
    return " ".join(_MARKS.sub("", text).split())


def _wanted(claim: str, asides: str) -> dict[str, float]:
    """The terms to look for, with their weights. Those that the claim rests on have 1 or more."""
    own = dict.fromkeys(terms(YES_OR_NO.sub("", plain(claim))), 1.0)
    if YES_OR_NO.match(plain(claim)):  # What it affirms or denies is in the question.
        return own | dict.fromkeys(terms(asides), 1.5)
    return dict.fromkeys(terms(asides), _ASIDE) | own


def best_quotes(claim: str, asides: str, passages: Sequence[Passage]) -> Iterator[Position]:
    """Where the quotes are that together have most of a claim's rare terms, best first.

    Args:
        asides: The question and the like, whose terms count for less.
    """
    quotes = {
        (i, j): title | quote.terms
        for i, passage in enumerate(passages)
        for title in [dict.fromkeys(terms(_title(passage)), 1.0)]
        for j, quote in enumerate(quotes_in(passage.text))
    }
    wanted = _wanted(claim, asides)
    counts = Counter(term for has in quotes.values() for term in wanted.keys() & has)
    weights = {t: wanted[t] * math.log(1 + len(quotes) / count) for t, count in counts.items()}
    for number in filter(str.isdigit, counts):
        weights[number] /= 2  # It may be the mistake, and belong to something else.

    def bearing(place: Position) -> float:
        return math.fsum(weights[t] * quotes[place][t] for t in weights.keys() & quotes[place])

    places = heapq.nlargest(_SHORTLIST, quotes, key=bearing)
    while places:
        places.remove(best := max(places, key=bearing))
        yield best
        for term in weights.keys() & quotes[best]:
            weights[term] /= 1 + 2 * quotes[best][term]


def excerpt(claim: str, asides: str, passages: Sequence[Passage], most: int, *, fill: bool) -> str:
    """The quotes that add terms of a claim, in their own order, under their titles and headings.

    If they have few of its terms, the claim may be in other words, so neighbours and runners-up
    are added. If they have most, none are: spare quotes make an NLI model see contradictions.

    Args:
        asides: As in `best_quotes`.
        most: The limit on the quotes' characters.
        fill: Whether to add quotes up to that limit in any case.
    """
    quotes = [quotes_in(passage.text) for passage in passages]
    best = list(best_quotes(claim, asides, passages))
    lacking = {term for term, weight in _wanted(claim, asides).items() if weight >= 1}
    count, chosen = len(lacking), dict[Position, str]()

    def take(i: int, j: int, room: int) -> None:
        size = 0 <= j < len(quotes[i]) and sum(map(len, chosen.values())) + len(quotes[i][j].prose)
        if not chosen or 0 < size <= room:
            chosen[i, j] = quotes[i][j].prose
            lacking.difference_update(quotes[i][j].terms)

    for i, j in best:
        if not chosen or lacking & quotes[i][j].terms.keys():
            take(i, j, most)
    for i, j in [(i, j - 1) for i, j in chosen if POINTS_BACK.match(chosen[i, j])]:
        take(i, j, most)
    if fill or count - len(lacking) < _FOUND_FROM * max(count, 1):
        neighbours = [(i, j + step) for i, j in best[:1] for step in (-1, 1)]
        for i, j in [*best[:2], *neighbours, *best]:
            take(i, j, most if fill else _WIDENED_CHARACTERS)
    lines = []
    for (i, heading), group in groupby(
        sorted(chosen), lambda p: (p[0], quotes[p[0]][p[1]].heading)
    ):
        lines += [f"{label}:" for label in (_title(passages[i]), heading) if label]
        lines += [chosen[place] for place in group if chosen[place] != heading]
    return " ".join(lines)


def find_evidence(claim: str, question: str, passages: Sequence[Passage]) -> Evidence:
    """The quote that bears most on a claim."""
    i, j = next(best_quotes(claim, question, passages))
    return Evidence(quote=quotes_in(passages[i].text)[j].text, passage=passages[i])


def _title(passage: Passage) -> str:
    """The metadata that models see of a passage, on one line."""
    return ", ".join(passage.labels)[:_LONGEST_PIECE]
