"""Short answers, checked against a list of right ones."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from lovec.scorers.judge import Judge, Rating
from lovec.types.case import Case

_NOISE = re.compile(r"</?answer>|\b(?:an?|the)\b")


class AliasJudge(Judge):
    """10 if an answer's token F1 with any alias exceeds 0.5, as in the paper, and 0 if not.

    The evidence is a list of aliases, or a text with one on each line.
    """

    name = "alias"

    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        self.check(cases)
        return [
            [
                10.0 * any(token_f1(sentence, alias) > 0.5 for alias in case.text.splitlines())
                for sentence in case.sentences
            ]
            for case in cases
        ]


def token_f1(answer: str, alias: str) -> float:
    """The F1 of two texts' words, without case, accents, punctuation and articles."""
    first, second = _tokens(answer), _tokens(alias)
    return 2 * (first & second).total() / max(first.total() + second.total(), 1)


def _tokens(text: str) -> Counter[str]:
    plain = re.sub(r"['’.\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).casefold())
    return Counter(re.findall(r"[^\W_]+", _NOISE.sub(" ", plain)) or re.findall(r"\w+", plain))
