"""Reading a choice from a model's text, for servers that give no log-probabilities."""

import re
from collections.abc import Sequence

from lovec.errors import ScoreError
from lovec.text.scanner import END_THINK, THINK
from lovec.text.tags import OPEN

_FIRST_WORD = re.compile(r"[\s*\"'`]*(-?\w+(?:[.,]\d+)?)")


def _first_word(text: str) -> str | None:
    word = _FIRST_WORD.match(text)
    return word[1].lower() if word else None


def without_thoughts(reply: str) -> str:
    """What a reply says outside its `<think>` blocks."""
    return reply.rpartition(END_THINK)[2].partition(THINK)[0]


def read_choice(reply: str, candidates: Sequence[str]) -> list[float]:
    """Probability 1 for the candidate whose first word the reply starts with, and 0 for others."""
    said = without_thoughts(reply).rpartition(OPEN)[2]
    word = _first_word(said)
    chosen = [float(word is not None and word == _first_word(c)) for c in candidates]
    if not any(chosen):
        options = ", ".join(str(_first_word(candidate)) for candidate in candidates)
        raise ScoreError(f"The model gave the score {said[:60]!r}, which is none of {options}.")
    return chosen
