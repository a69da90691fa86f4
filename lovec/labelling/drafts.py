"""A model's plain answers to questions, in sentences that await their ratings."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from lovec import runtime
from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.errors import ContextWindowError
from lovec.judges import Case, Judge
from lovec.model import ConfidenceLM
from lovec.plain import Written, plain_transcript, reply
from lovec.text.scanner import TagEnded, TagScanner
from lovec.text.sentences import split_sentences
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer, RatedSentence

logger = logging.getLogger(__name__)

_NO_ANSWER: dict[str, Any] = {"answer": "", "sentences": []}
_TAG_PLACE = re.compile(r" ?\0(?!\w)|\0")  # The space before a tag stays if a word follows.


def to_row(question: Question, answer: str, sentences: Sequence[Any], **fields: Any) -> RatedAnswer:
    """A question's answer as a row of a ratings file."""
    return RatedAnswer(
        **question.model_dump(include={"question", "entity", "source"}),
        context=question.context,
        split=question.settled_split,
        answer=answer,
        sentences=list(sentences),
        **fields,
    )


def draft_answers(
    lm: ConfidenceLM, questions: Sequence[Question], decoding: Decoding, cache: Cache, batch: int
) -> list[RatedAnswer]:
    """Unrated rows. A cut-off sentence is dropped.

    The tags that a trained model writes unasked are taken out, and so are thoughts.
    """

    async def draft(question: Question) -> dict[str, Any] | None:
        try:
            transcript = plain_transcript(lm, question.question, question.passages)
        except ContextWindowError as error:
            logger.warning("%.60r is not asked. %s", question.question, error)
            return None
        return _fields(await reply(lm, transcript, decoding))

    drafts = cache.map(
        lambda some: runtime.run_all(map(draft, some)),
        questions,
        key=lambda question: [question.question, question.context],
        scope=["untagged drafts", lm.fingerprint, decoding.model_dump()],
        chunk=batch,
        label=f"Answering with {lm.name}" if len(questions) > batch else None,
    )
    return [
        to_row(question, **fields or _NO_ANSWER, temperature=decoding.temperature)
        for question, fields in zip(questions, drafts, strict=True)
    ]


def rate_answers(
    judge: Judge, questions: Sequence[Question], rows: Sequence[RatedAnswer]
) -> list[RatedAnswer]:
    """The rows, rated against their questions' evidence."""
    both = zip(questions, rows, strict=True)
    ratings = judge.rate_batch([Case(row.texts, q.evidence, q.question) for q, row in both])
    return [row.with_ratings(some) for row, some in zip(rows, ratings, strict=True)]


def _fields(written: Written) -> dict[str, Any]:
    scanner, marked = TagScanner(), ""
    for event in (*scanner.feed(written.text), *scanner.finish(cut_off=written.cut_off)):
        if isinstance(event, str | TagEnded):
            marked += event if isinstance(event, str) else "\0"
    text = _TAG_PLACE.sub("", marked)
    spans = split_sentences(text)
    ends_in_tag = scanner.holds_part_of_tag or marked.rstrip().endswith("\0")
    if written.cut_off and not ends_in_tag and spans and "\n" not in text[spans[-1][1] :]:
        spans.pop()
    sentences, done = [], 0
    for start, end in spans:
        sentence = RatedSentence(text=text[start:end], start=start, end=end, factuality=None)
        if (at := written.text.find(sentence.text, done)) >= 0:
            done = at + end - start
            sentence.mean_logprob = written.mean_logprob(at, done)
        sentences.append(sentence.model_dump())
    answer = text[: spans[-1][1]] if spans else text
    return {"answer": answer, "sentences": sentences, "complete": not written.cut_off}
