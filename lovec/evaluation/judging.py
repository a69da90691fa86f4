"""Fitting the local judge to rated answers, and measuring any judge against them."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import Ridge

from lovec.cache import Place
from lovec.data.questions import Question
from lovec.judges.base import Case, Judge
from lovec.judges.local import Weights
from lovec.metrics import Estimate, score_metrics
from lovec.scorers.features import describe_cases
from lovec.scorers.nli import NLI, NLI_MODEL
from lovec.types.rated import RatedAnswer

_PENALTY = 30


def fit_weights(questions: Sequence[Question], cache: Place = True) -> Weights:
    """A ridge regression from the features of rated answers to their ratings."""
    rows, cases = _cases(questions)
    rated = [
        (features, rating)
        for row, answer in zip(rows, describe_cases(cases, NLI(NLI_MODEL, cache)), strict=True)
        for features, rating in zip(answer, row.ratings, strict=True)
        if rating is not None
    ]
    table = np.array([list(features.values()) for features, _ in rated])
    scale = table.std(axis=0) + 1e-6
    ridge = Ridge(_PENALTY).fit(table / scale, [rating for _, rating in rated])
    slopes = dict(zip(rated[0][0], (ridge.coef_ / scale).round(4).tolist(), strict=True))
    return Weights(nli_model=NLI_MODEL, intercept=round(ridge.intercept_, 4), slopes=slopes)


def check_judge(judge: Judge, questions: Sequence[Question]) -> dict[str, Estimate]:
    """How well a judge's ratings match those of rated answers."""
    rows, cases = _cases(questions)
    return score_metrics(
        [
            row.pair(None if rating is None else rating / 10 for rating in ratings)
            for row, ratings in zip(rows, judge.rate_batch(cases), strict=True)
        ]
    )


def _cases(questions: Sequence[Question]) -> tuple[list[RatedAnswer], list[Case]]:
    answered = [(q.rated, q.evidence) for q in questions if q.rated]
    cases = [Case(row.texts, evidence, row.question) for row, evidence in answered]
    return [row for row, _ in answered], cases
