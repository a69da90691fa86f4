"""A threshold for `Answer.filter` that comes with a guarantee, by conformal risk control."""

import math
from collections.abc import Sequence
from fractions import Fraction
from numbers import Real
from typing import Self, TypeAlias

from pydantic import BaseModel, ConfigDict

from lovec.errors import InputError

Pairs: TypeAlias = Sequence[tuple[float, float]]
"""The (confidence, rating) of each rated sentence of one answer, both from 0 to 1."""


class Guarantee(BaseModel):
    """In at least `level` of answers, no sentence that `filter(threshold)` keeps is false.

    That holds on average over the draw of the rated answers, for new answers of the same kind.

    Attributes:
        false_below: The 0-10 rating below which a sentence counts as false.
        answers: How many rated answers it rests on.
        kept: The share of their sentences that the threshold keeps.
    """

    model_config = ConfigDict(frozen=True)

    threshold: float
    level: float
    false_below: float
    answers: int
    kept: float

    @classmethod
    def fit(cls, answers: Sequence[Pairs], level: float = 0.9, false_below: float = 5) -> Self:
        """The lowest threshold that gives the guarantee."""
        answers = [pairs for pairs in answers if pairs]
        check_request(len(answers), level, false_below)
        worst = sorted(surest_false(pairs, false_below) for pairs in answers)
        rank = math.ceil((len(answers) + 1) * Fraction(str(level)))
        threshold = max(0.0, math.nextafter(worst[rank - 1], math.inf))
        if threshold > 1:
            raise InputError(
                f"No threshold gives a level of {level}: too many answers have a false sentence "
                "with confidence 1. Ask for a lower level."
            )
        kept = [confidence >= threshold for pairs in answers for confidence, _ in pairs]
        return cls(
            threshold=threshold,
            level=level,
            false_below=false_below,
            answers=len(answers),
            kept=sum(kept) / len(kept),
        )


def surest_false(pairs: Pairs, false_below: float) -> float:
    """The highest confidence of an answer's false sentences, or -1 if it has none."""
    return max((c for c, rating in pairs if rating < false_below / 10), default=-1.0)


def check_request(answers: int, level: float, false_below: float) -> None:
    """Raise unless so many rated answers can back such a guarantee."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.9, not {level!r}.")
    if not isinstance(false_below, Real) or not 1 <= false_below <= 10:
        raise InputError(f"false_below must be a rating from 1 to 10, not {false_below!r}.")
    exact = Fraction(str(level))
    if answers < (needed := math.ceil(exact / (1 - exact))):
        raise InputError(
            f"Too little data for a level of {level}: it takes {needed} rated answers or more, "
            f"and there are {answers}."
        )
