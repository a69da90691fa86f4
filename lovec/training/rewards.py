"""Rewards for confidence scores. This module needs neither torch nor TRL.

A *rule* rewards one score, given its sentence's rating, both from 0 to 10. The functions that take
`completions` can be passed to TRL's `GRPOTrainer` as they are:

    reward_funcs=[make_confidence_reward(LocalJudge()), format_reward, informativeness_reward]
"""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, TypeAlias

from lovec.judges import Case, Judge
from lovec.text.quotes import stems
from lovec.training.completions import Completion, earning_sentences, tagged_stretches

Rule: TypeAlias = Callable[[float, float], float]
RewardFunction: TypeAlias = Callable[..., list[float | None]]

ENOUGH_WORDS = 30

_MARGIN = 0.02
_PAPER_MARGIN = 1e-6
_PAPER_BAD_TAG, _PAPER_NO_TAG = -30.0, -60.0


def log_reward(score: float, rating: float) -> float:
    """The default rule, from 0 to 1: the log score, with 0 and 10 read as 2% and 98%.

    It is strictly proper: of the 11 scores, the expected rating earns more than any other.

    Example:
        >>> max(range(11), key=lambda s: 0.8 * log_reward(s, 10) + 0.2 * log_reward(s, 0))
        8
    """
    return max(0.0, 1 + _cross_entropy(score, rating, _MARGIN) / math.log(_MARGIN))


def quadratic_reward(score: float, rating: float) -> float:
    """One minus the squared error, from 0 to 1. It is proper too, and milder on gross errors."""
    return 1 - ((score - rating) / 10) ** 2


def linear_reward(score: float, rating: float) -> float:
    """One minus the absolute error, from 0 to 1. It is not proper: the median earns most."""
    return 1 - abs(score - rating) / 10


def paper_reward(score: float, rating: float) -> float:
    """The paper's rule. Its penalty for overconfidence makes it improper.

    Example:
        >>> round(paper_reward(9, 2), 3)
        16.285
    """
    scale = -(math.log(_PAPER_MARGIN) + math.log(1 - _PAPER_MARGIN)) / 2
    x = 10 * (1 - _cross_entropy(score, rating, _PAPER_MARGIN) / scale)
    overconfidence = 5 * (score - 6) / 4 if score >= 7 and score - rating > 2 else 0
    return math.copysign(abs(x) ** 1.5, x) + 0.15 * rating - overconfidence


RULES: Mapping[str, Rule] = {
    "log": log_reward,
    "linear": linear_reward,
    "quadratic": quadratic_reward,
    "paper": paper_reward,
}


def format_reward(completions: Sequence[Completion], **_: Any) -> list[float | None]:
    """The share of each answer's sentences that have a valid tag and are no repeat."""
    return [len(earning) / max(count, 1) for earning, count in map(earning_sentences, completions)]


def informativeness_reward(completions: Sequence[Completion], **_: Any) -> list[float | None]:
    """From 0 to 1: the distinct content words in those sentences, up to `ENOUGH_WORDS`."""
    return [
        min(1.0, len({stem for text, _ in earning for stem in stems(text)}) / ENOUGH_WORDS)
        for earning, _ in map(earning_sentences, completions)
    ]


def make_confidence_reward(
    judge: Judge, rule: Rule = log_reward, factuality_weight: float = 0.5
) -> RewardFunction:
    """A reward that has `judge` rate each answer: the mean of a rule from 0 to 1, with a bonus.

    The bonus, up to `factuality_weight`, is for a sentence's rating. Without it, nonsense that is
    tagged 0 would earn most. It does not depend on the score, so a proper rule stays proper.

    A sentence without a valid tag earns 0, and so do a repeat and an empty answer. One that the
    judge gives no rating is left out. The data set needs `question` and `evidence` columns.
    """

    def confidence_reward(completions: Sequence[Completion], **columns: Any) -> list[float | None]:
        answers = [earning_sentences(completion) for completion in completions]
        rated = _rate(judge, [earning for earning, _ in answers], columns)
        return [
            _mean(
                [rule(score, rating) + factuality_weight * rating / 10 for score, rating in pairs]
                + [0.0] * (max(count, 1) - len(earning))
            )
            for (earning, count), pairs in zip(answers, rated, strict=True)
        ]

    return confidence_reward


def make_paper_reward(judge: Judge) -> RewardFunction:
    """The paper's reward for an answer: the mean of `paper_reward`, with -30 for a bad tag.

    An answer with no tag gets -60. Text after the last tag costs nothing.
    """

    def paper_confidence_reward(
        completions: Sequence[Completion], **columns: Any
    ) -> list[float | None]:
        answers = [tagged_stretches(completion)[0] for completion in completions]
        valid = [[(t, s) for t, s in answer if s is not None and t] for answer in answers]
        penalties = [
            [_PAPER_BAD_TAG] * (len(answer) - len(tags)) if answer else [_PAPER_NO_TAG]
            for answer, tags in zip(answers, valid, strict=True)
        ]
        return [
            _mean([paper_reward(*pair) for pair in pairs] + penalty)
            for pairs, penalty in zip(_rate(judge, valid, columns), penalties, strict=True)
        ]

    return paper_confidence_reward


def _rate(
    judge: Judge, answers: list[list[tuple[str, int]]], columns: Mapping[str, Any]
) -> list[list[tuple[int, float]]]:
    """Turn each answer's (sentence, score) into (score, rating), where the judge gives one."""
    evidence, questions = (columns.get(n, [""] * len(answers)) for n in ("evidence", "question"))
    texts = [[text for text, _ in answer] for answer in answers]
    rated = judge.rate_batch([Case(*case) for case in zip(texts, evidence, questions, strict=True)])
    return [
        [(score, r) for (_, score), r in zip(answer, ratings, strict=True) if r is not None]
        for answer, ratings in zip(answers, rated, strict=True)
    ]


def _mean(rewards: Sequence[float]) -> float | None:
    return fmean(rewards) if rewards else None


def _cross_entropy(score: float, rating: float, margin: float) -> float:
    p, y = min(max(score / 10, margin), 1 - margin), rating / 10
    return -(y * math.log(p) + (1 - y) * math.log(1 - p))
