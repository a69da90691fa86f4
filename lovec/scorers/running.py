"""Calling any scorer, and completing what it says."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

from pydantic import ValidationError

from lovec import runtime
from lovec.errors import LovecError, ScoreError, describe
from lovec.scorers.base import Claim, Score, Scorer, model_of, needs_passages
from lovec.text.kinds import kind_of
from lovec.text.quotes import find_evidence
from lovec.types.statement import Statement


async def run_scorer(
    scorer: Scorer, claim: Claim, calibrator: Callable[[float], float] | None
) -> Score:
    """The checked and calibrated score, with every field filled in."""
    name = f"The scorer {type(scorer).__name__}"
    try:
        is_async = inspect.iscoroutinefunction(scorer.score)
        said: Any = (
            scorer.score(claim) if is_async else await runtime.in_thread(_call, scorer, claim)
        )
        said = await said if inspect.isawaitable(said) else said
    except LovecError:
        raise
    except Exception as error:
        raise ScoreError(f"{name} failed: {type(error).__name__}: {error}") from error
    score = said if isinstance(said, Score) else Score(said)
    if not isinstance(raw := score.confidence, Real) or not 0 <= float(raw) <= 1:
        raise ScoreError(f"{name} gave {raw!r}, which is no confidence from 0 to 1.")
    kind = score.kind or kind_of(claim.text)
    try:
        score = replace(score, confidence=float(raw), kind=kind)
        spans = Statement(claim.text, **vars(score)).spans
    except ValidationError as error:
        raise ScoreError(f"{name} gave a Score that is not valid: {describe(error)}") from None
    if any(not span.start < span.end <= len(claim.text) for span in spans):
        raise ScoreError(f"{name} gave a span that is not inside {claim.text!r}.")
    evidence = score.evidence
    if evidence is None and claim.passages and kind == "claim":
        evidence = await runtime.in_thread(
            find_evidence, claim.text, claim.question, claim.passages
        )
    return replace(
        score,
        confidence=calibrator(float(raw)) if calibrator else float(raw),
        spans=tuple(sorted(spans, key=lambda span: span.confidence)),
        evidence=evidence,
        score=round(10 * float(raw)) if score.score is None else score.score,
    )


def _call(scorer: Scorer, claim: Claim) -> object:
    try:
        return scorer.score(claim)
    except StopIteration as error:  # asyncio can't pass it on, and would wait for ever.
        raise RuntimeError("it raised StopIteration") from error


class Borrowed:
    """One model's scorer, with that model's calibrator, at work on another writer's text."""

    def __init__(
        self, scorer: Scorer, calibrator: Callable[[float], float] | None, origin: str = ""
    ) -> None:
        self.fingerprint = origin and f"{origin} {calibrator!r}"
        self.model = model_of(scorer)
        self.needs_passages = needs_passages(scorer)
        self._scorer, self._calibrator = scorer, calibrator

    async def score(self, claim: Claim) -> Score:
        return await run_scorer(self._scorer, replace(claim, written_score=None), self._calibrator)
