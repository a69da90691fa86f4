"""The numbers that a probe's heads weigh, for a sentence and for each of its words."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Self

import numpy as np

from lovec.scorers.base import Claim
from lovec.scorers.reading import Reading
from lovec.text.quotes import stems

POOLS = 4
SENTENCE_SIGNALS = 10
WORD_SIGNALS = 9

_FOCUS = 8

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"
_WORD = re.compile(rf"{_LETTER}+(?:(?:['’-]|[.,:](?=\d)){_LETTER}+)*|[{_UNSPACED}]")


def linear(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Apply weights whose last is the bias."""
    return np.asarray(rows @ weights[:-1] + weights[-1])


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """The probabilities that log-odds stand for."""
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def pooled(reading: Reading) -> np.ndarray:
    """The states of the last two tokens, and the means over the sentence and the cue, in a row."""
    ends = reading.sentence[[-1, -min(2, len(reading.sentence))]]
    means = [part.mean(axis=0, dtype=np.float32) for part in (reading.sentence, reading.cue)]
    return np.stack([*ends, *means]).ravel()


def focused(reading: Reading, token_doubts: np.ndarray) -> np.ndarray:
    """Return `pooled`, and a mean weighted by doubt, in which one wrong word still shows."""
    weights = np.exp(_FOCUS * (token_doubts - token_doubts.max()), dtype=np.float32)
    states = np.tensordot(weights / weights.sum(), reading.sentence, axes=1)
    return np.append(pooled(reading), states)


def token_states(reading: Reading) -> np.ndarray:
    """The (token, width) states that tell a token's doubt: the mean of the lower two layers."""
    return np.asarray(reading.sentence[:, :2].mean(axis=1))


@dataclass(frozen=True)
class Wording:
    """A sentence's words, and which of them the passages lack.

    Attributes:
        places: Each word's start and end.
        tokens: For each word, the range of the tokens that spell it.
        missing: For each word, whether neither the passages nor the question have it, and whether
            it is such a number.
        new_pairs: The share of its neighbouring words that are not neighbours in the passages.
    """

    places: np.ndarray
    tokens: np.ndarray
    missing: np.ndarray
    new_pairs: float

    @classmethod
    def of(cls, claim: Claim, reading: Reading) -> Self:
        text, (starts, ends) = claim.text, reading.offsets.T
        places = np.array([word.span() for word in _WORD.finditer(text)] or [(0, len(text))])
        first = ends.searchsorted(places[:, 0], side="right").clip(max=len(ends) - 1)
        tokens = np.stack([first, np.maximum(starts.searchsorted(places[:, 1]), first + 1)], axis=1)
        if not claim.passages:
            return cls(places, tokens, np.zeros((len(places), 2)), 0.0)
        known, pairs = _vocabulary(claim.question, *(p.full_text for p in claim.passages))
        lacking = [set(stems(text[start:end])) - known for start, end in places]
        missing = [(bool(terms), any(term[0].isdigit() for term in terms)) for terms in lacking]
        new = [pair not in pairs for pair in pairwise(stems(text))]
        return cls(places, tokens, np.array(missing, dtype=float), sum(new) / max(len(new), 1))

    def doubts(self, token_doubts: np.ndarray) -> np.ndarray:
        """Each word's doubt: that of its worst token."""
        return np.array([token_doubts[first:last].max() for first, last in self.tokens])


@lru_cache(maxsize=64)
def _vocabulary(*texts: str) -> tuple[set[str], set[tuple[str, str]]]:
    terms = stems("\n".join(texts))
    return set(terms), set(pairwise(terms))


def sentence_signals(truth: float, doubts: np.ndarray, wording: Wording) -> np.ndarray:
    """Return the sentence head's inputs, from the truth head's verdict and the words' doubts."""
    words, numbers = wording.missing.T
    worst = np.sort(doubts)[-3:]
    states = [truth, worst[-1], worst.mean(), doubts.mean(), math.log(len(doubts))]
    overlap = [words.mean(), math.log1p(words.sum()), numbers.max(), wording.new_pairs]
    return np.array([*states, *overlap, abs(truth - 0.5)])


def word_signals(confidence: float, doubts: np.ndarray, wording: Wording) -> np.ndarray:
    """Return the word head's inputs, a row for each word."""
    log_odds = math.log(confidence / (1 - confidence))
    around = np.pad(doubts, 2, mode="edge")
    near = [around[1:-3], around[3:-1], (around[:-4] + around[4:]) / 2]
    whole = [np.full(len(doubts), value) for value in (log_odds, doubts.mean(), doubts.max())]
    return np.stack([doubts, *near, *whole, *wording.missing.T], axis=1)
