"""A model's own answers to an evaluation's questions, with the scores that it gave as it wrote."""

from collections.abc import Sequence
from typing import Any

from lovec import runtime
from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.evaluation.plan import Plan
from lovec.evaluation.scoring import Prediction, Recorder, calibrated
from lovec.labelling.drafts import to_row
from lovec.model import ConfidenceLM
from lovec.types.rated import RatedAnswer

ANSWERS_AT_ONCE = 50

# Examples get a small model to answer in a few words, where an instruction does not.
_SHORT_EXAMPLES = [
    {"role": "user", "content": "What is the capital of Australia?"},
    {"role": "assistant", "content": "Canberra."},
    {"role": "user", "content": "Who wrote the novel Middlemarch?"},
    {"role": "assistant", "content": "George Eliot."},
    {"role": "user", "content": "What was Johannes Vermeer's occupation?"},
    {"role": "assistant", "content": "Painter."},
]


def own_answers(
    lm: ConfidenceLM, questions: Sequence[Question], plan: Plan, cache: Cache
) -> tuple[list[RatedAnswer], list[list[Prediction]]]:
    """Return the model's answers, not yet rated, and its predictions for their sentences.

    A short-form answer is its first statement. Any other is all its statements that are whole.
    """
    short = plan.mode == "short-form"
    options: dict[str, Any] = (
        {"max_new_tokens": 24, "stop": ["\n"]} if short else {"max_new_tokens": plan.max_new_tokens}
    )

    async def write(question: Question) -> dict[str, Any]:
        chat = [*(_SHORT_EXAMPLES if short else []), {"role": "user", "content": question.question}]
        recorder = Recorder(lm, lm.scorer)
        answer = await recorder.lm.agenerate(chat, context=question.passages, **options)
        both = list(zip(answer, recorder.predictions, strict=True))
        kept = both[:1] if short else [(s, raw) for s, raw in both if not s.truncated]
        return {
            "answer": "".join(statement.delta for statement, _ in kept),
            "sentences": [{"text": statement.text, "factuality": None} for statement, _ in kept],
            "complete": not answer.truncated,
            "predictions": [raw for _, raw in kept],
        }

    found = cache.map(
        lambda some: runtime.run_all(map(write, some)),
        questions,
        key=lambda question: [question.question, question.context],
        scope=["own answers", lm.fingerprint, options],
        chunk=ANSWERS_AT_ONCE,
        label=f"Answering with {lm.name}",
    )
    own = [calibrated(fields.pop("predictions"), lm.settings.calibrator) for fields in found]
    return [to_row(q, **fields) for q, fields in zip(questions, found, strict=True)], own
