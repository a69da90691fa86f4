"""Picking the few sentences of a long text that bear on a claim."""

import math
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from lovec.text.sentences import split_sentences
from lovec.types.statement import Evidence, Passage

_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+")
_FUNCTION_WORDS = re.compile(
    "an?|about|after|also|and|are|a[st]|be|been|both|but|by|for|from|ha[dsv]e?|her?|hi[ms]|i[nst]"
    "|into|its|many|more|most|o[fnr]|one|other|s|she|some|such|than|that|the[my]?|their|there"
    "|these|this|to|was|were|when|where|which|while|who|with|st|nd|rd|th"
)
_STEM = 6
_LONGEST_PIECE = 300
_LEAD = 200
_QUESTION_WEIGHT = 0.3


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


@lru_cache(maxsize=64)
def _sentences(text: str) -> list[tuple[str, frozenset[str]]]:
    quotes = [text[start:end] for start, end in split_sentences(text)] or [text.strip()]
    return [(quote, frozenset(stems(quote))) for quote in quotes]


def find_evidence(claim: str, question: str, passages: Sequence[Passage]) -> Evidence:
    """The sentence that has most of a claim's rare words. The question's count for less."""
    quotes = [(passage, *found) for passage in passages for found in _sentences(passage.text)]
    counts = Counter(term for *_, terms in quotes for term in terms)
    weights = dict.fromkeys(stems(question), _QUESTION_WEIGHT) | dict.fromkeys(stems(claim), 1.0)

    def bearing(found: tuple[Passage, str, frozenset[str]]) -> float:
        _, quote, terms = found
        shared = sum(
            weights[t] * math.log(1 + len(quotes) / counts[t]) for t in terms & weights.keys()
        )
        return shared / 10 if quote.startswith("#") else shared

    passage, quote, _ = max(quotes, key=bearing)
    return Evidence(quote=quote, passage=passage)
