"""How far the passages support a sentence, by the checker or by a judge. It needs no LLM."""

from dataclasses import replace
from typing import Any

from lovec import runtime
from lovec.scorers.base import Claim, Score
from lovec.scorers.checker import Checker, Weights
from lovec.scorers.judge import Judge, UnreadableVerdict, score_by
from lovec.scorers.pairs import Features, unmentioned
from lovec.types.statement import Span

_DOUBTED_BELOW = 0.7
_FALSE_IF_CONTRADICTED = 0.8  # Of the training sentences that the NLI model flatly contradicts.


def support(weights: Weights, features: Features) -> float:
    """The chance that a sentence is supported. Its true parts can't outweigh a contradicted one."""
    most = 1 - _FALSE_IF_CONTRADICTED * features["chance of contradiction"] ** 4
    return min(weights.probability(features), most)


class EvidenceScorer:
    """Checks each sentence against its passages. A true claim that they lack scores low.

    Args:
        judge: Rates the sentences in place of the checker, which is for English.
        device: Where the checker runs.
        hub: The arguments for downloading its model, such as `cache_dir`.
    """

    needs_passages = True

    def __init__(
        self, judge: Judge | None = None, *, device: str | None = None, **hub: Any
    ) -> None:
        self.judge = judge
        self._checker, self._weights = Checker(device, **hub), Weights.bundled("evidence")
        self.fingerprint = getattr(judge or self._checker, "fingerprint", None)

    async def score(self, claim: Claim) -> Score:
        if not claim.passages:
            return Score(0.0)
        if self.judge is None:
            score = await runtime.in_thread(self._check, claim)
        else:
            score = await self._ask(self.judge, claim)
        if score.confidence >= _DOUBTED_BELOW or score.kind not in (None, "claim"):
            return score
        places = await runtime.in_thread(unmentioned, claim)
        return replace(score, spans=[Span(*place, score.confidence) for place in places])

    async def _ask(self, judge: Judge, claim: Claim) -> Score:
        try:
            return await score_by(judge, claim)
        except UnreadableVerdict:  # A judge also gives no rating if nothing is claimed.
            if (kind := await runtime.in_thread(self._checker.kind, claim.text)) == "claim":
                raise
            return Score(0.5, kind=kind)

    def _check(self, claim: Claim) -> Score:
        confidence = support(self._weights, self._checker.features(claim))
        return Score(confidence, kind=self._checker.kind(claim.text))
