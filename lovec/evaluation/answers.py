"""The rated answers that an evaluation measures on, in each of its three modes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.evaluation.methods import Predictions
from lovec.evaluation.scoring import write_and_score
from lovec.judges import Judge
from lovec.labelling.drafts import draft_answers, rate_answers, to_row
from lovec.model import ConfidenceLM
from lovec.text.prompts import Messages
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer

MODES = ("iterative", "free-form", "short-form")

_ANSWERS_AT_ONCE = 50
_SHORT = Decoding(max_new_tokens=24, stop=("\n",))
_SHORT_EXAMPLES = {
    "What is the capital of Australia?": "Canberra.",
    "Who wrote the novel Middlemarch?": "George Eliot.",
    "What was Johannes Vermeer's occupation?": "Painter.",
}


class Answers(NamedTuple):
    """Rated answers, one for each question.

    Attributes:
        own: The confidences that the model gave as it wrote them, unless another wrote them.
        base: In free-form mode, the base model's rated answers to the same questions.
    """

    rows: list[RatedAnswer]
    own: list[Predictions] | None = None
    base: list[RatedAnswer] | None = None


class AnswerSource(NamedTuple):
    """Gets answers written and rated. The base model and the judge load only if they are needed."""

    lm: ConfidenceLM
    base: Callable[[], ConfidenceLM]
    judge: Callable[[], Judge]
    decoding: Decoding
    cache: Cache

    def get(self, mode: str, questions: Sequence[Question]) -> Answers:
        """The answers in one of `MODES`."""
        if mode == "iterative":
            if all(question.rated for question in questions):
                return Answers([question.rated for question in questions if question.rated])
            return Answers(rate_answers(self.judge(), questions, self._drafts(questions)))
        rows, own = self._written(questions, short=mode == "short-form")
        if mode == "short-form":
            return Answers(rate_answers(self.judge(), questions, rows), own)
        both = rate_answers(self.judge(), [*questions, *questions], rows + self._drafts(questions))
        return Answers(both[: len(rows)], own, both[len(rows) :])

    def _drafts(self, questions: Sequence[Question]) -> list[RatedAnswer]:
        return draft_answers(self.base(), questions, self.decoding, self.cache, _ANSWERS_AT_ONCE)

    def _written(
        self, questions: Sequence[Question], *, short: bool
    ) -> tuple[list[RatedAnswer], list[Predictions]]:
        """The model's own answers: the first statement if `short`, else all that are whole."""
        decoding = _SHORT if short else self.decoding

        def compute(requests: list[tuple[Messages, list[str]]]) -> list[dict[str, Any]]:
            answers = []
            for answer, scores in write_and_score(self.lm, requests, decoding):
                both = list(zip(answer, scores, strict=True))
                kept = both[:1] if short else [(s, raw) for s, raw in both if not s.truncated]
                text = "".join(statement.delta for statement, _ in kept)
                scored = [(s.text, *raw) for s, raw in kept]
                answers.append(
                    {"text": text, "complete": not answer.truncated, "sentences": scored}
                )
            return answers

        found = self.cache.map(
            compute,
            [(_chat(question.question, short=short), question.passages) for question in questions],
            scope=["own answers", self.lm.fingerprint, decoding.model_dump(), short],
            chunk=_ANSWERS_AT_ONCE,
            label=f"Answering with {self.lm.name}",
        )
        rows, own = [], []
        for question, answer in zip(questions, found, strict=True):
            sentences = [{"text": text, "factuality": None} for text, *_ in answer["sentences"]]
            rows.append(to_row(question, answer["text"], sentences, complete=answer["complete"]))
            weighed = [scores for _, *scores in answer["sentences"]]
            own.append(Predictions.of(weighed, self.lm.settings.calibrator))
        return rows, own


def _chat(question: str, *, short: bool) -> Messages:
    """Examples get a small model to answer in a few words, where an instruction does not."""
    turns = [turn for pair in _SHORT_EXAMPLES.items() for turn in pair] if short else []
    roles = ("user", "assistant")
    return [{"role": roles[i % 2], "content": text} for i, text in enumerate([*turns, question])]
