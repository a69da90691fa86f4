"""Fitting a probe's heads to a model's readings of rated sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lovec.fitting.corpus import Source
from lovec.fitting.examples import Example, Sentence
from lovec.fitting.regression import logistic, ridge
from lovec.scorers.probe import CASES, NOT_CLAIMS, Heads, Probe, blend
from lovec.scorers.reading import Reading
from lovec.scorers.signals import (
    Wording,
    focused,
    linear,
    pooled,
    sentence_signals,
    token_states,
    word_signals,
)
from lovec.types.statement import Kind

_DOUBT_PENALTY = 2.0
_KIND_PENALTY = 0.3
_NOT_A_CLAIM_WEIGHT = 0.3
_OTHER_SORT = 0.05
"""What a twin weighs in the truth head for natural errors."""

_UNTYPICAL = 0.03
"""What other sentences weigh in a sentence or word head. With none, it may lack data."""

_CLAIMS_MISTAKEN = 0.002
"""The share of held-out claims that may be taken for each other kind."""

_TRUE_FROM = 0.8
"""Every word of a sentence with such a rating and no span counts as right."""


@dataclass(frozen=True)
class Sample:
    """A sentence and its reading, in half precision since a fit holds them all."""

    source: Source
    example: Example
    sentence: Sentence
    reading: Reading
    wording: Wording

    @property
    def weight(self) -> float:
        return self.source.weight * (_NOT_A_CLAIM_WEIGHT if self.sentence.factuality is None else 1)

    @property
    def calibrates(self) -> bool:
        """Whether it is one to set confidences by. Easy ones would make a probe too sure."""
        easy = self.source.easy or self.sentence.kind == "plain"
        return self.sentence.factuality is not None and not easy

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
        wrong = np.full(len(self.reading.sentence), np.nan)
        for (first, last), label in zip(self.wording.tokens, self.wrong_words(), strict=True):
            wrong[last - 1 if label else first : last] = label
        return wrong


def fit_heads(
    samples: Sequence[Sample], layers: Sequence[int], cue: str
) -> tuple[Probe, list[tuple[Sample, float]]]:
    """Return the probe, and each rated sentence's confidence when its group is held out."""
    heads = {}
    held_out: list[tuple[Sample, float]] = []
    for with_passages, case in enumerate(CASES):
        own = [
            sample
            for sample in samples
            if sample.truth is not None and bool(sample.example.passages) == with_passages
        ]
        heads[case], confidences = _fit_case(own)
        held_out += zip(own, confidences, strict=True)
    probe = Probe(tuple(layers), samples[0].reading.cue.shape[-1], cue, heads, _fit_kinds(samples))
    return probe, [pair for pair in held_out if pair[0].sentence.factuality is not None]


def _fit_case(samples: Sequence[Sample]) -> tuple[Heads, list[float]]:
    """Return the heads, and each sample's held-out confidence.

    Each head learns from held-out verdicts of those before it, so as to be calibrated.
    """
    truths = np.array([sample.truth for sample in samples])
    weights = np.array([sample.weight for sample in samples])
    groups = np.array([sample.example.group for sample in samples])
    natural = np.array([sample.source.natural for sample in samples])
    calibrates = np.array([sample.calibrates for sample in samples])
    sorts = [weights * np.where(sort & calibrates, 1, _UNTYPICAL) for sort in (~natural, natural)]
    wordings = [sample.wording for sample in samples]

    doubt, token_doubts = _fit_doubt(samples, weights, groups)
    doubts = list(map(Wording.doubts, wordings, token_doubts))

    pools = np.stack(list(map(focused, (sample.reading for sample in samples), token_doubts)))
    both = ridge(pools, np.stack([natural, truths], axis=1), groups, weights)
    leaning = weights * np.where(natural, 1, _OTHER_SORT)
    second = ridge(pools, truths, groups, leaning)
    gates, first = both.held_out.T

    signals = [
        np.stack(list(map(sentence_signals, verdicts, doubts, wordings)))
        for verdicts in (first, second.held_out)
    ]
    sentence = [logistic(rows, truths, sort) for rows, sort in zip(signals, sorts, strict=True)]
    confidences = blend(list(map(linear, sentence, signals)), gates).tolist()

    wrong = np.concatenate([sample.wrong_words() for sample in samples])
    words = list(map(word_signals, confidences, doubts, wordings))
    known = [sort.repeat([len(rows) for rows in words]) * ~np.isnan(wrong) for sort in sorts]
    word = [logistic(np.concatenate(words), 1 - np.nan_to_num(wrong), sort) for sort in known]

    truth = np.stack([both.weights[1], second.weights])
    return Heads(doubt, both.weights[0], truth, np.stack(sentence), np.stack(word)), confidences


def _fit_doubt(
    samples: Sequence[Sample], weights: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The head's weights, and for each sentence the held-out doubts of its tokens."""
    lengths = [len(sample.reading.sentence) for sample in samples]
    wrong = np.concatenate([sample.wrong_tokens() for sample in samples])
    fit = ridge(
        np.concatenate([token_states(sample.reading) for sample in samples]),
        np.nan_to_num(wrong),
        groups.repeat(lengths),
        weights.repeat(lengths) * ~np.isnan(wrong),
        _DOUBT_PENALTY,
    )
    return fit.weights, np.split(fit.held_out, np.cumsum(lengths)[:-1])


def _fit_kinds(samples: Sequence[Sample]) -> dict[Kind, np.ndarray]:
    """Return the kind heads, biased so that few claims are taken for something else."""
    known = [sample for sample in samples if sample.sentence.known_kind]
    targets = np.array([[s.sentence.known_kind == kind for kind in NOT_CLAIMS] for s in known])
    fit = ridge(
        np.stack([pooled(sample.reading) for sample in known]),
        targets.astype(float),
        np.array([sample.example.group for sample in known]),
        penalty=_KIND_PENALTY,
    )
    bars = np.quantile(fit.held_out[~targets.any(axis=1)], 1 - _CLAIMS_MISTAKEN, axis=0)
    fit.weights[:, -1] -= np.maximum(bars, 0.4)
    return dict(zip(NOT_CLAIMS, fit.weights, strict=True))
