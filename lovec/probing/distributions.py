"""The probabilities of all 11 scores behind each confidence, for training and evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

from lovec import runtime
from lovec.generation.draft import Turn
from lovec.generation.loop import free_form, iterative
from lovec.model import ConfidenceLM
from lovec.text.prompts import Prompt, to_messages
from lovec.text.segments import Segment
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer
from lovec.types.statement import Statement, to_passages


class Weighed(NamedTuple):
    """A statement, the distribution of its score, and the text that the score followed."""

    statement: Statement
    distribution: list[float]
    seen: str


class _RecordingTurn(Turn):
    def __init__(self, lm: ConfidenceLM, prompt: Prompt, *, hide_scores: bool = False) -> None:
        super().__init__(lm.backend, lm.prompter, to_messages(prompt))
        self.hide_scores = hide_scores
        self.weighed: list[Weighed] = []

    async def score(self, segment: Segment) -> Statement:
        distribution = await self.weigh(segment)
        statement = self.state(segment, distribution)
        self.weighed.append(Weighed(statement, distribution, self.up_to_score(segment).text))
        return statement

    def tag_of(self, score: int) -> str:
        return "" if self.hide_scores else super().tag_of(score)


def weigh_given(
    lm: ConfidenceLM, rows: Sequence[RatedAnswer], *, hide_scores: bool = False
) -> list[list[Weighed]]:
    """Iterative tagging of all rows at once. With `hide_scores`, earlier tags are left out."""

    async def one(row: RatedAnswer) -> list[Weighed]:
        turn = _RecordingTurn(lm, row.question, hide_scores=hide_scores)
        async for _ in iterative(turn, to_passages(row.passages), row.texts):
            pass
        return turn.weighed

    return runtime.run_all(map(one, rows))


def weigh_written(
    lm: ConfidenceLM, requests: Sequence[tuple[Prompt, Sequence[str]]], decoding: Decoding
) -> list[tuple[list[Weighed], bool]]:
    """Free-form answers to all (prompt, passages) at once, each with whether it was cut off."""

    async def one(prompt: Prompt, passages: Sequence[str]) -> tuple[list[Weighed], bool]:
        turn = _RecordingTurn(lm, prompt)
        async for _ in free_form(turn, to_passages(passages), decoding):
            pass
        return turn.weighed, turn.answer.truncated

    return runtime.run_all(one(*request) for request in requests)
