"""A model's plain answers to questions, in sentences that await their ratings."""

import re
from collections.abc import Sequence
from typing import Any

from lovec.backends.base import Sampling
from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.decoding import Decoding
from lovec.judges.base import Case, Judge
from lovec.model import ConfidenceLM
from lovec.plain import Written, plain_transcript, write_plain
from lovec.rated import RatedAnswer, RatedSentence
from lovec.sentences import split_sentences

_ABSTENTION = re.compile(
    r"\A\W*(?:(?:unfortunately|sorry|as an ai[\w ]{0,30}),? )?(?:but )?"
    r"(?:I(?:'m| am) (?:sorry|afraid|unable|not (?:\w+ )?(?:aware|familiar|sure|able|certain))"
    r"|I apologi[sz]e"
    r"|I (?:do not|don't|could not|couldn't|cannot|can't|have no|have not|haven't|was unable)\b"
    r"|there is (?:no|not enough) (?:\w+ ){0,2}information)",
    re.IGNORECASE,
)


def abstains(answer: str) -> bool:
    """Whether an answer opens by saying, in English, that the model does not know."""
    return bool(_ABSTENTION.match(answer.replace("’", "'")))


def to_row(question: Question, answer: str, sentences: Sequence[Any], **fields: Any) -> RatedAnswer:
    """A question's answer as a row of a ratings file."""
    return RatedAnswer(
        **question.model_dump(include={"question", "entity", "context", "source"}),
        split=question.settled_split,
        answer=answer,
        sentences=list(sentences),
        **fields,
    )


def draft_answers(
    lm: ConfidenceLM, questions: Sequence[Question], decoding: Decoding, cache: Cache, batch: int
) -> list[RatedAnswer]:
    """Unrated rows. A cut-off sentence is dropped, and an abstention has no sentences."""

    def compute(some: list[Question]) -> list[dict[str, Any]]:
        transcripts = [plain_transcript(lm, q.question, q.passages) for q in some]
        sampling = Sampling(decoding.max_new_tokens, decoding.temperature, decoding.seed)
        return [
            _fields(written) for written in write_plain(lm, transcripts, [sampling] * len(some))
        ]

    drafts = cache.map(
        compute,
        questions,
        key=lambda question: [question.question, question.context],
        scope=["drafts", lm.fingerprint, decoding.model_dump()],
        chunk=batch,
        label=f"Answering with {lm.name}" if len(questions) > batch else None,
    )
    return [
        to_row(question, **draft, temperature=decoding.temperature)
        for question, draft in zip(questions, drafts, strict=True)
    ]


def rate_answers(
    judge: Judge, questions: Sequence[Question], rows: Sequence[RatedAnswer]
) -> list[RatedAnswer]:
    """The rows, rated against their questions' evidence."""
    both = zip(questions, rows, strict=True)
    ratings = judge.rate_batch([Case(row.texts, q.evidence, q.question) for q, row in both])
    return [row.with_ratings(some) for row, some in zip(rows, ratings, strict=True)]


def _fields(written: Written) -> dict[str, Any]:
    spans = [] if abstains(written.text) else split_sentences(written.text)
    if written.cut_off and spans and "\n" not in written.text[spans[-1][1] :]:
        spans.pop()
    sentences = [
        RatedSentence(
            text=written.text[start:end],
            start=start,
            end=end,
            factuality=None,
            mean_logprob=written.mean_logprob(start, end),
        ).model_dump()
        for start, end in spans
    ]
    answer = written.text[: spans[-1][1]] if spans else written.text
    return {"answer": answer, "sentences": sentences, "complete": not written.cut_off}
