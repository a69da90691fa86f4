"""Fitting the finder: questions, each with the facts that answer it and some that come close."""

import random
import zlib
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel
from tqdm.auto import tqdm

from lovec import runtime
from lovec.backends.view import Model
from lovec.data.bundled import bundled_path
from lovec.fitting.regression import Fit, logistic, wide_ridge
from lovec.scorers.finder import read_facts
from lovec.scorers.signals import linear
from lovec.types.records import read_lines

_PENALTY = 1.0
_CUE_TOKENS = 5
_QUESTIONS_AT_ONCE = 6


class Asked(BaseModel):
    """A line of `data/facts.jsonl`. `says` is the answer to a question for yes or no."""

    format_version: Literal[1] = 1
    question: str
    answering: list[str]
    others: list[str]
    says: Literal["yes", "no"] | None = None

    @property
    def facts(self) -> list[str]:
        """Sorted, so that those under one heading are neighbours."""
        return sorted(self.answering + self.others)


def questions_within(budget: float, count: Callable[[str], int]) -> list[Asked]:
    """A seeded choice of the package's questions, of about so many tokens."""
    rows, taken = read_lines(bundled_path("data/facts.jsonl"), Asked), []
    for row in random.Random(0).sample(rows, len(rows)):
        if budget <= 0:
            break
        budget -= count(row.question) + sum(count(fact) + _CUE_TOKENS for fact in row.facts)
        taken.append(row)
    return taken


def read_questions(model: Model, rows: Sequence[Asked], *, progress: bool) -> np.ndarray:
    """The signals of all their facts, in order."""
    states: list[np.ndarray] = []
    with tqdm(total=len(rows), desc="Reading", unit="question", disable=not progress) as bar:
        for start in range(0, len(rows), _QUESTIONS_AT_ONCE):
            some = rows[start : start + _QUESTIONS_AT_ONCE]
            for found in runtime.run_all(read_facts(model, r.question, r.facts) for r in some):
                states += found
            bar.update(len(some))
    return np.stack(states)


def fit_finder(rows: Sequence[Asked], signals: np.ndarray) -> tuple[np.ndarray, float]:
    """Its weights, and the share of held-out answerable questions whose best fact answers."""
    pairs = [(row, fact) for row in rows for fact in row.facts]
    answers = np.array([fact in row.answering for row, fact in pairs])
    says = np.array([row.says for row, _ in pairs])
    groups = np.array([zlib.crc32(row.question.encode()) for row, _ in pairs])
    answering, held_out = _fit_head(signals, answers, groups)
    decided = answers & np.isin(says, ["yes", "no"])
    yes = np.zeros_like(answering)
    if decided.any():
        yes, _ = _fit_head(signals[decided], says[decided] == "yes", groups[decided])
    answerable = (groups == group for group in np.unique(groups[answers]))
    right = [answers[own][held_out[own].argmax()] for own in answerable]
    return np.stack([answering, yes]), float(np.mean(right or [0]))


def _fit_head(signals: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Fit:
    """A ridge regression on the states, and a logistic one on its verdict and the last signal."""
    targets, equal = labels.astype(float), np.ones(len(labels))
    ridge = wide_ridge(signals[:, :-1], targets, equal, groups, _PENALTY)
    verdicts = np.stack([ridge.held_out, signals[:, -1]], axis=1)
    slope, last, bias = both = logistic(verdicts, targets, equal)
    weights = np.append(slope * ridge.weights[:-1], [last, slope * ridge.weights[-1] + bias])
    return Fit(weights, linear(both, verdicts))
