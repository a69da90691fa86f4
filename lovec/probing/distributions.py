"""The probabilities of all 11 scores behind each confidence, for training and evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

from lovec import runtime
from lovec.generation.draft import Draft
from lovec.generation.loop import score_text, write_answer
from lovec.model import ConfidenceLM
from lovec.scorers.base import Claim, Score
from lovec.scorers.tags import TagScorer, to_score
from lovec.text.prompts import Prompt, to_messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer
from lovec.types.statement import Statement, to_passages


class Weighed(NamedTuple):
    """A statement, the distribution of its score, and the text that the score followed."""

    statement: Statement
    distribution: list[float]
    seen: str


class _Recorder(TagScorer):
    def __init__(self, lm: ConfidenceLM, *, hide_scores: bool = False) -> None:
        super().__init__(lm.model._replace(tagged=not hide_scores))
        self._records: list[tuple[list[float], str]] = []

    async def score(self, claim: Claim) -> Score:
        self._records.append((await self.weigh(claim), self.up_to_score(claim).text))
        return to_score(self._records[-1][0])

    def beside(self, answer: Answer) -> list[Weighed]:
        return [Weighed(s, *record) for s, record in zip(answer, self._records, strict=True)]


def weigh_given(
    lm: ConfidenceLM, rows: Sequence[RatedAnswer], *, hide_scores: bool = False
) -> list[list[Weighed]]:
    """Iterative tagging of all rows at once. With `hide_scores`, earlier tags are left out."""

    async def one(row: RatedAnswer) -> list[Weighed]:
        recorder = _Recorder(lm, hide_scores=hide_scores)
        draft = Draft(lm.model, recorder, to_messages(row.question), writes=False)
        async for _ in score_text(draft, to_passages(row.passages), row.texts):
            pass
        return recorder.beside(draft.answer)

    return runtime.run_all(map(one, rows))


def weigh_written(
    lm: ConfidenceLM, requests: Sequence[tuple[Prompt, Sequence[str]]], decoding: Decoding
) -> list[tuple[list[Weighed], bool]]:
    """Free-form answers to all (prompt, passages) at once, each with whether it was cut off."""

    async def one(prompt: Prompt, passages: Sequence[str]) -> tuple[list[Weighed], bool]:
        recorder = _Recorder(lm)
        draft = Draft(lm.model, recorder, to_messages(prompt))
        async for _ in write_answer(draft, to_passages(passages), decoding):
            pass
        return recorder.beside(draft.answer), draft.answer.truncated

    return runtime.run_all(one(*request) for request in requests)
