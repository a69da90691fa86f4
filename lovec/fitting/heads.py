"""From what a model made of rated sentences to a probe, and its scores for them when held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lovec.fitting.corpus import Source
from lovec.fitting.examples import Example, Sentence
from lovec.fitting.regression import logistic, tall_ridge, wide_ridge
from lovec.scorers.base import Claim, Score
from lovec.scorers.probe import (
    CASES,
    NOT_CLAIMS,
    Heads,
    Probe,
    doubtful_spans,
    linear,
    sigmoid,
    token_states,
)
from lovec.scorers.reading import Reading
from lovec.scorers.signals import Wording, pooled, sentence_signals, word_signals
from lovec.types.statement import Kind

_TRUTH_PENALTY = 1.0
_DOUBT_PENALTY = 1.0
_KIND_PENALTY = 0.3
_NOT_A_CLAIM_WEIGHT = 0.3
_CLAIMS_MISTAKEN = 0.002
"""The share of held-out claims that may be taken for each other kind."""

_TRUE_FROM = 0.8
"""Every word of a sentence with such a rating and no span counts as right."""


@dataclass(frozen=True)
class Sample:
    """A sentence, and as much of its reading as the heads need."""

    source: Source
    example: Example
    sentence: Sentence
    pool: np.ndarray
    tokens: np.ndarray
    wording: Wording

    @classmethod
    def of(
        cls, source: Source, example: Example, sentence: Sentence, claim: Claim, reading: Reading
    ) -> Self:
        tokens = token_states(reading).astype(np.float16)
        return cls(source, example, sentence, pooled(reading), tokens, Wording.of(claim, reading))

    @property
    def weight(self) -> float:
        return self.source.weight * (_NOT_A_CLAIM_WEIGHT if self.sentence.factuality is None else 1)

    @property
    def truth(self) -> float | None:
        """Its rating from 0 to 1. What claims nothing holds nothing false."""
        if self.sentence.factuality is not None:
            return self.sentence.factuality / 10
        return 1.0 if self.sentence.known_kind in NOT_CLAIMS else None

    def wrong_words(self) -> np.ndarray:
        """For each word, 1 if it is wrong, 0 if it is right, and NaN if that is not known."""
        starts, ends = self.wording.places.T
        wrong = np.zeros(len(starts))
        if self.truth == 1 or ((self.truth or 0) >= _TRUE_FROM and not self.sentence.spans):
            return wrong
        if not self.sentence.spans:
            return wrong + (1 if self.sentence.kind == "unsupported" else np.nan)
        for start, end in self.sentence.spans:
            wrong[(starts < end) & (ends > start)] = 1
        return wrong

    def wrong_tokens(self) -> np.ndarray:
        """`wrong_words` for tokens. Only a word's last token has seen enough of it to be wrong."""
        wrong = np.full(len(self.tokens), np.nan)
        for (first, last), label in zip(self.wording.tokens, self.wrong_words(), strict=True):
            wrong[last - 1 if label else first : last] = label
        return wrong


def fit_probe(
    samples: Sequence[Sample], layers: Sequence[int], cue: str
) -> tuple[Probe, list[tuple[Sample, Score]]]:
    """The probe, and each rated sentence's score from heads that did not see its group."""
    heads = {}
    held_out: list[tuple[Sample, Score]] = []
    for with_passages, case in enumerate(CASES):
        own = [
            sample
            for sample in samples
            if sample.truth is not None and bool(sample.example.passages) == with_passages
        ]
        heads[case], scores = _fit_heads(own)
        held_out += zip(own, scores, strict=True)
    probe = Probe(tuple(layers), samples[0].tokens.shape[1], cue, heads, _fit_kinds(samples))
    return probe, [pair for pair in held_out if pair[0].sentence.factuality is not None]


def _fit_heads(samples: Sequence[Sample]) -> tuple[Heads, list[Score]]:
    """The last two heads learn from held-out verdicts of the first two, so as to be calibrated."""
    truths = np.array([sample.truth for sample in samples])
    weights = np.array([sample.weight for sample in samples])
    groups = np.array([sample.example.group for sample in samples])
    truth = wide_ridge(np.stack([s.pool for s in samples]), truths, weights, groups, _TRUTH_PENALTY)

    lengths = [len(sample.tokens) for sample in samples]
    wrong = np.concatenate([sample.wrong_tokens() for sample in samples])
    doubt = tall_ridge(
        np.concatenate([sample.tokens for sample in samples]),
        np.nan_to_num(wrong),
        weights.repeat(lengths) * ~np.isnan(wrong),
        groups.repeat(lengths),
        _DOUBT_PENALTY,
    )
    wordings = [sample.wording for sample in samples]
    doubts = list(map(Wording.doubts, wordings, np.split(doubt.held_out, np.cumsum(lengths))))

    signals = np.stack(list(map(sentence_signals, truth.held_out, doubts, wordings)))
    sentence = logistic(signals, truths, weights, 1.0)
    log_odds = linear(sentence, signals)

    wrong = np.concatenate([sample.wrong_words() for sample in samples])
    words = list(map(word_signals, log_odds, doubts, wordings))
    word = logistic(
        np.concatenate(words),
        1 - np.nan_to_num(wrong),
        weights.repeat([len(rows) for rows in words]) * ~np.isnan(wrong),
        1.0,
    )
    scores = [
        Score(confidence, doubtful_spans(confidence, sigmoid(linear(word, rows)), wording.places))
        for confidence, rows, wording in zip(
            sigmoid(log_odds).tolist(), words, wordings, strict=True
        )
    ]
    return Heads(truth.weights, doubt.weights, sentence, word), scores


def _fit_kinds(samples: Sequence[Sample]) -> dict[Kind, np.ndarray]:
    """A claim that is taken for none passes unchecked, so the bar is set where few would."""
    known = [sample for sample in samples if sample.sentence.known_kind]
    targets = np.array([[s.sentence.known_kind == kind for kind in NOT_CLAIMS] for s in known])
    fit = wide_ridge(
        np.stack([sample.pool for sample in known]),
        targets.astype(float),
        np.ones(len(known)),
        np.array([sample.example.group for sample in known]),
        _KIND_PENALTY,
    )
    bars = np.quantile(fit.held_out[~targets.any(axis=1)], 1 - _CLAIMS_MISTAKEN, axis=0)
    fit.weights[:, -1] -= np.maximum(bars, 0.4)
    return dict(zip(NOT_CLAIMS, fit.weights, strict=True))
