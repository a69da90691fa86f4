"""Calling any scorer, and completing what it says."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

from lovec import runtime
from lovec.errors import LovecError, ScoreError
from lovec.scorers.base import Claim, Score, Scorer, model_of, needs_passages
from lovec.text.kinds import kind_of
from lovec.text.quotes import find_evidence


async def run_scorer(
    scorer: Scorer, claim: Claim, calibrator: Callable[[float], float] | None
) -> Score:
    """The checked and calibrated score, with every field filled in."""
    name = f"The scorer {type(scorer).__name__}"
    try:
        is_async = inspect.iscoroutinefunction(scorer.score)
        said: Any = (
            scorer.score(claim) if is_async else await runtime.in_thread(scorer.score, claim)
        )
        said = await said if inspect.isawaitable(said) else said
    except LovecError:
        raise
    except Exception as error:
        raise ScoreError(f"{name} failed: {type(error).__name__}: {error}") from error
    score = said if isinstance(said, Score) else Score(said)
    if not isinstance(raw := score.confidence, Real) or not 0 <= float(raw) <= 1:
        raise ScoreError(f"{name} gave {raw!r}, which is no confidence from 0 to 1.")
    if any(not span.start < span.end <= len(claim.text) for span in score.spans):
        raise ScoreError(f"{name} gave a span that is not inside {claim.text!r}.")
    kind = score.kind or kind_of(claim.text)
    evidence = score.evidence
    if evidence is None and claim.passages and kind == "claim":
        evidence = await runtime.in_thread(
            find_evidence, claim.text, claim.question, claim.passages
        )
    return replace(
        score,
        confidence=calibrator(float(raw)) if calibrator else float(raw),
        spans=tuple(sorted(score.spans, key=lambda span: span.confidence)),
        evidence=evidence,
        kind=kind,
        score=round(10 * float(raw)) if score.score is None else score.score,
    )


class Borrowed:
    """One model's scorer, with that model's calibrator, at work on another writer's text."""

    def __init__(self, scorer: Scorer, calibrator: Callable[[float], float] | None) -> None:
        self.model = model_of(scorer)
        self.needs_passages = needs_passages(scorer)
        self._scorer, self._calibrator = scorer, calibrator

    async def score(self, claim: Claim) -> Score:
        return await run_scorer(self._scorer, replace(claim, written_score=None), self._calibrator)
