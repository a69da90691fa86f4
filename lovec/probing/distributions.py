"""What stands behind each confidence, for training and evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

from lovec import runtime
from lovec.errors import InputError
from lovec.generation.draft import Draft
from lovec.generation.loop import score_text, write_answer
from lovec.model import ConfidenceLM
from lovec.scorers.asking import UNRATED
from lovec.scorers.base import Claim, Score, Scorer, model_of, needs_passages
from lovec.scorers.running import run_scorer
from lovec.scorers.tags import TagScorer, to_score
from lovec.text.prompts import Prompt, to_messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.passage import to_passages
from lovec.types.rated import RatedAnswer
from lovec.types.statement import Statement


class Weighed(NamedTuple):
    """A statement, and how it was scored.

    Attributes:
        distribution: The probabilities of the 11 scores. Empty for a scorer other than the tags.
        seen: The text that the score followed. Likewise.
        raw: The confidence before calibration. None if a judge found nothing to rate.
    """

    statement: Statement
    distribution: list[float]
    seen: str
    raw: float | None = None


class _Recorder:
    def __init__(self, scorer: Scorer) -> None:
        self.model, self._scorer = model_of(scorer), scorer
        self._records: list[tuple[list[float], str, float | None]] = []

    async def score(self, claim: Claim) -> Score:
        if needs_passages(self._scorer) and not claim.passages:
            raise InputError(f"This scorer needs passages, and {claim.question!r} has no context.")
        if isinstance(tags := self._scorer, TagScorer):
            score = to_score(distribution := await tags.weigh(claim))
            self._records.append((distribution, tags.up_to_score(claim).text, score.confidence))
        else:
            score = await run_scorer(self._scorer, claim, None)
            is_rated = score.kind == "claim" or score.confidence != UNRATED.confidence
            self._records.append(([], "", score.confidence if is_rated else None))
        return score

    def beside(self, answer: Answer) -> list[Weighed]:
        return [Weighed(s, *record) for s, record in zip(answer, self._records, strict=True)]


def weigh_given(
    lm: ConfidenceLM,
    rows: Sequence[RatedAnswer],
    scorer: Scorer | None = None,
    *,
    hide_scores: bool = False,
) -> list[list[Weighed]]:
    """Score all rows at once, by default with `lm`'s scorer. `hide_scores` omits earlier tags."""
    if scorer is None:
        scorer = TagScorer(lm.model._replace(tagged=False)) if hide_scores else lm.scorer

    async def one(row: RatedAnswer, recorder: _Recorder) -> list[Weighed]:
        draft = Draft(lm.model, recorder, to_messages(row.question), writes=False)
        async for _ in score_text(draft, to_passages(row.passages), row.texts):
            pass
        return recorder.beside(draft.answer)

    return runtime.run_all([one(row, _Recorder(scorer)) for row in rows])


def weigh_written(
    lm: ConfidenceLM, requests: Sequence[tuple[Prompt, Sequence[str]]], decoding: Decoding
) -> list[tuple[list[Weighed], bool]]:
    """Free-form answers to all (prompt, passages) at once, each with whether it was cut off."""

    async def one(prompt: Prompt, passages: Sequence[str]) -> tuple[list[Weighed], bool]:
        recorder = _Recorder(lm.scorer)
        draft = Draft(lm.model, recorder, to_messages(prompt))
        async for _ in write_answer(draft, to_passages(passages), decoding):
            pass
        return recorder.beside(draft.answer), draft.answer.truncated

    return runtime.run_all(one(*request) for request in requests)
