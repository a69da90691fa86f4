"""Recording what a `Statement` leaves out: the uncalibrated score, and the 11 probabilities."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lovec.calibration.calibrator import Calibrator
from lovec.model import ConfidenceLM
from lovec.scorers.asking import UNRATED
from lovec.scorers.base import Claim, Score, Scorer, model_of, needs_passages
from lovec.scorers.running import run_scorer
from lovec.scorers.tags import TagScorer, to_score


class Prediction(NamedTuple):
    """What a method says of one sentence.

    Attributes:
        confidence: None if it gave none.
        distribution: The probabilities of the 11 scores, if it has them.
    """

    confidence: float | None
    distribution: Sequence[float] = ()


def calibrated(raw: Iterable[Sequence[Any]], calibrator: Calibrator | None) -> list[Prediction]:
    """Return each (confidence, distribution) as a prediction, through the calibrator if any."""
    return [Prediction(calibrator(c) if calibrator and c is not None else c, d) for c, d in raw]


class Recorder:
    """Stands in for a scorer during one answer, and notes what it says.

    Attributes:
        lm: A copy of the given model, which scores through this recorder.
        predictions: One for each sentence so far, before calibration.
    """

    def __init__(self, lm: ConfidenceLM, scorer: Scorer) -> None:
        self.model, self.needs_passages = model_of(scorer), needs_passages(scorer)
        self.predictions: list[Prediction] = []
        self.lm, self._scorer = copy.copy(lm), scorer
        self.lm.scorer = self

    async def score(self, claim: Claim) -> Score:
        if isinstance(self._scorer, TagScorer):
            score = to_score(distribution := await self._scorer.weigh(claim))
            self.predictions.append(Prediction(score.confidence, distribution))
        else:
            score = await run_scorer(self._scorer, claim, None)
            is_rated = score.kind == "claim" or score.confidence != UNRATED.confidence
            self.predictions.append(Prediction(score.confidence if is_rated else None))
        return score
