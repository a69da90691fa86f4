"""Picking the few sentences of a long text that bear on a claim."""

import heapq
import math
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from lovec.text.sentences import split_sentences
from lovec.text.tables import TABLE, named_rows
from lovec.types import statement  # Here, `Evidence` is the earlier name of `Quotes`.

YES_OR_NO = re.compile(r"^(?:(?P<no>no|nope)|yes|yep)\s*(?:[,.!:;\u2013—-]\s*|$)", re.IGNORECASE)

_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+")
_FUNCTION_WORDS = re.compile(
    "an?|about|after|also|and|are|a[st]|be|been|both|but|by|for|from|ha[dsv]e?|her?|hi[ms]|i[nst]"
    "|into|its|many|more|most|o[fnr]|one|other|s|she|some|such|than|that|the[my]?|their|there"
    "|these|this|to|was|were|when|where|which|while|who|with|st|nd|rd|th"
)
_STEM = 6
_LONGEST_PIECE = 300
_LEAD = 200
_ASIDE = 0.3
_SHORTLIST = 30
_PIECE = re.compile(r"\S(?:.{0,499}(?<=\S)(?!\S)|\S{499})", re.DOTALL)
_MARKS = re.compile(
    r"\A\s*+(?:#+|[-*+•>]|\d{1,3}[.)])\s|\*\*|`|\[\d{1,2}\]|\(?\b[Pp]assages? \d\b\)?"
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
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return [word for word in _WORD.findall(plain) if not _FUNCTION_WORDS.fullmatch(word.lower())]


def stem(word: str) -> str:
    """A form that a word's inflections share. A number keeps all its digits."""
    return word.replace(",", "") if word[0].isdigit() else word.lower().removesuffix("s")[:_STEM]


def stems(text: str) -> list[str]:
    """The stems of a text's words, in order."""
    return [stem(word) for word in words(text)]


class Quotes:
    """A text, cut into pieces of about a sentence."""

    def __init__(self, text: str) -> None:
        self.pieces = [
            piece
            for start, end in split_sentences(text)
            for piece in textwrap.wrap(" ".join(text[start:end].split()), _LONGEST_PIECE)
        ]
        self.piece_stems = [stems(piece) for piece in self.pieces]
        self.counts = Counter(term for terms in self.piece_stems for term in set(terms))
        self.pairs = {pair for terms in self.piece_stems for pair in pairwise(terms)}

    def select(self, claim: str, characters: int) -> str:
        """The opening, which names the subject, and the pieces that best cover the claim's words.

        They stand in their own order, and have about so many `characters` at most.
        """
        weights = {
            term: math.log(1 + len(self.pieces) / self.counts[term])
            for term in stems(claim)
            if term in self.counts
        }
        matches = {i: sorted(weights.keys() & terms) for i, terms in enumerate(self.piece_stems)}
        matches = {i: terms for i, terms in matches.items() if terms or i < 4}
        chosen = {0: textwrap.shorten(self.pieces[0], _LEAD, placeholder=".")} if matches else {}
        while True:
            room = characters - sum(map(len, chosen.values()))
            gains = {
                i: sum(weights[term] for term in terms)
                for i, terms in matches.items()
                if 0 < len(self.pieces[i]) - len(chosen.get(i, "")) <= room
            }
            if not gains:
                return " ".join(chosen[i] for i in sorted(chosen))
            best = max(gains, key=gains.__getitem__)
            chosen[best] = self.pieces[best]
            for term in matches[best]:
                weights[term] /= 3  # A word that is covered already counts for less.


@dataclass(frozen=True)
class Quote:
    """A sentence, heading or table row of a passage.

    Attributes:
        text: To the letter.
        prose: The same without layout. A row's cells have the names of their columns.
        heading: The one that it stands under. A heading stands under itself.
        cells: A row's, each after the name of its column.
    """

    text: str
    prose: str
    heading: str
    cells: tuple[str, ...] = ()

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
                quotes.append(Quote(row, f"{plain(', '.join(cells))}.", heading, tuple(cells)))
            continue
        for start, end in split_sentences(part):
            for piece in _PIECE.findall(part, start, end):
                heading = plain(piece) if piece.startswith("#") else heading
                quotes.append(Quote(piece, plain(piece), heading))
    return quotes or [Quote(text.strip()[:_LONGEST_PIECE], "", "")]


def plain(text: str) -> str:
    """One line, without a list's marker, emphasis or citations."""
    return " ".join(_MARKS.sub("", text).split())


def best_quotes(claim: str, asides: str, texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Where the quotes are that together have most of a claim's rare terms, best first.

    Args:
        asides: The question and the like, whose terms count for less.

    Yields:
        The number of a text, and that of a quote in it.
    """
    quotes = {
        (i, j): q.terms for i, text in enumerate(texts) for j, q in enumerate(quotes_in(text))
    }
    own, others = dict.fromkeys(terms(YES_OR_NO.sub("", plain(claim))), 1.0), terms(asides)
    if YES_OR_NO.match(plain(claim)):  # What it affirms or denies is in the question.
        wanted = own | dict.fromkeys(others, 1.5)
    else:
        wanted = dict.fromkeys(others, _ASIDE) | own
    counts = Counter(term for has in quotes.values() for term in wanted.keys() & has)
    weights = {t: wanted[t] * math.log(1 + len(quotes) / count) for t, count in counts.items()}
    for number in filter(str.isdigit, counts):
        weights[number] /= 2  # It may be the mistake, and belong to something else.

    def bearing(place: tuple[int, int]) -> float:
        return math.fsum(weights[t] * quotes[place][t] for t in weights.keys() & quotes[place])

    places = heapq.nlargest(_SHORTLIST, quotes, key=bearing)
    while places:
        places.remove(best := max(places, key=bearing))
        yield best
        for term in weights.keys() & quotes[best]:
            weights[term] /= 1 + quotes[best][term]


def find_evidence(
    claim: str, question: str, passages: Sequence[statement.Passage]
) -> statement.Evidence:
    """The quote that bears most on a claim."""
    i, j = next(best_quotes(claim, question, [passage.text for passage in passages]))
    return statement.Evidence(quote=quotes_in(passages[i].text)[j].text, passage=passages[i])
