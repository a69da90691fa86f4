"""How far the passages support a sentence, by NLI or by a judge. It needs no language model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Protocol

from pydantic import BaseModel

from lovec.scorers.asking import NO_CLAIM, UNRATED, verdict_score
from lovec.scorers.base import Claim, Score
from lovec.scorers.features import Features
from lovec.scorers.nli import NLI
from lovec.scorers.support import Support
from lovec.text.kinds import kind_of
from lovec.types.case import Case
from lovec.types.statement import Span

BUNDLED_WEIGHTS = Path(__file__).parent / "evidence_weights.json"

_DOUBTED_BELOW = 0.7


class Rater(Protocol):
    """A `lovec.judges.Judge`."""

    def rate_batch(self, cases: Sequence[Case]) -> list[list[float | None]]: ...


class SupportWeights(BaseModel):
    """A logistic map from a sentence's features to the chance that the passages support it."""

    format_version: Literal[1] = 1
    nli_model: str
    intercept: float
    slopes: dict[str, float]

    def __call__(self, features: Features) -> float:
        logit = self.intercept + sum(slope * features[name] for name, slope in self.slopes.items())
        return (1 + math.tanh(logit / 2)) / 2


class EvidenceScorer:
    """Checks each sentence against its passages. A true claim that they lack scores low.

    Args:
        judge: Rates the sentences, in place of the NLI model, which is for English.
        weights: By default, the bundled ones, which `recipes/fit_evidence.py` made.
    """

    needs_passages = True

    def __init__(
        self, judge: Rater | None = None, *, weights: SupportWeights | None = None
    ) -> None:
        self.judge = judge
        self.weights = weights or SupportWeights.model_validate_json(BUNDLED_WEIGHTS.read_bytes())
        self._nli = NLI(self.weights.nli_model, cache=False)

    @property
    def fingerprint(self) -> str | None:
        """None for a judge that has none."""
        if self.judge is None:
            return self.weights.model_dump_json()
        return getattr(self.judge, "fingerprint", None)

    def score(self, claim: Claim) -> Score:
        if not claim.passages:
            return Score(0.0)
        support = Support(claim)
        if self.judge is None:
            score = Score(self.weights(support.features(*self._nli([support.pair]))))
        else:
            score = _ask(self.judge, claim)
        if score.confidence >= _DOUBTED_BELOW or score.kind or kind_of(claim.text) != "claim":
            return score
        return Score(score.confidence, [Span(*at, score.confidence) for at in support.missing])


def _ask(judge: Rater, claim: Claim) -> Score:
    """A judge gives None both for no claim and for no verdict, unless it has `verdicts`."""
    case = Case([claim.text], [passage.text for passage in claim.passages], claim.question)
    ((verdict,),) = getattr(judge, "verdicts", judge.rate_batch)([case])
    if verdict in (None, NO_CLAIM) and (kind := kind_of(claim.text)) != "claim":
        return replace(UNRATED, kind=kind)
    return verdict_score(verdict, claim.text)
