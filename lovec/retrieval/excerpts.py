"""The few words of the passages that answer a question, as a small model picks them.

With whole passages before it, such a model says no to most yes-or-no questions, or that the
documents don't say. It does copy the right sentence, and reasons well from that alone.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from lovec.backends.base import Session, Transcript
from lovec.backends.plain import plain_transcript
from lovec.backends.view import Model
from lovec.errors import ContextWindowError
from lovec.generation.draft import Draft
from lovec.text.prompts import Prompter, with_instruction
from lovec.text.quotes import find_evidence, plain, terms
from lovec.text.sentences import split_sentences
from lovec.types.decoding import Decoding
from lovec.types.statement import Passage, Statement

FROM_EXCERPT = "Answer in one sentence, in the words of the context."

_WHICH_FACT = "Which fact in the context answers this?"
_OPENING = 'The relevant fact from the context is: "'
_END = re.compile('["\n]')
_COPYING = Decoding(max_new_tokens=50)
_MENTIONS = (
    "Fact: {fact}\n\nQuestion: {question}\n\nDoes the fact mention what the question asks about, "
    "in these or other words? Reply Yes or No."
)
_HOW_MUCH = re.compile(r"\bhow (?:much|many|long)\b", re.IGNORECASE)
_LEAST_YES = 0.25
"""Under a half, since the model leans to no where the fact's answer is no."""


class Excerpt(NamedTuple):
    """Words of a passage, as the model sees it."""

    text: str
    source: Passage

    def credit(self, statement: Statement) -> Statement:
        """A statement that was written from these words, with their passage as its source."""
        said = statement.evidence
        evidence = said and find_evidence(said.quote, "", [self.source])
        return statement.model_copy(update={"sources": (self.source,), "evidence": evidence})


async def find_excerpt(draft: Draft) -> Excerpt | None:
    """None if the model's quote is in no passage, or if it finds it beside the point."""
    model, texts = draft.model, [passage.text for passage in draft.passages]
    asked = with_instruction(draft.messages, _WHICH_FACT)
    try:
        transcript = plain_transcript(model, asked, texts, _OPENING)
    except ContextWindowError:
        return None
    copied = await _copy(draft.views[0].session, transcript)  # The passages stay in its cache.
    found = next(_places(copied, draft.passages, model.prompter), None)
    if found and await _bears_on(model, draft.messages[-1]["content"], found.text):
        return found
    return None


async def answers(model: Model, question: str, sentence: str) -> bool:
    """Whether a sentence is an answer. A true one may be about something else, or lack a figure."""
    if _HOW_MUCH.search(question) and not any(term[0].isdigit() for term in terms(sentence)):
        return False
    return await _bears_on(model, question, sentence)


async def _bears_on(model: Model, question: str, fact: str) -> bool:
    asked = plain_transcript(model, _MENTIONS.format(fact=fact, question=question))
    yes, no = await model.backend.session().probabilities(asked, ["Yes", "No"])
    return yes > _LEAST_YES * (yes + no)


async def _copy(session: Session, transcript: Transcript) -> str:
    """What the model writes up to its closing quotation mark, without a sentence that is cut."""
    text, cut_off = "", False
    async with aclosing(session.continue_text(transcript, _COPYING)) as chunks:
        async for chunk in chunks:
            text, cut_off = text + chunk.text, chunk.cut_off
            if end := _END.search(text):
                return text[: end.start()].strip()
    sentences = split_sentences(text)
    return text[: sentences[-2][1]] if cut_off and len(sentences) > 1 else text


def _places(copied: str, passages: Sequence[Passage], prompter: Prompter) -> Iterator[Excerpt]:
    """Where the words stand as copied; then whole sentences and rows that have them all."""
    if not (wanted := terms(copied)):
        return
    shown = [(prompter.passage(passage.text), passage) for passage in passages]
    for text, passage in shown:
        if f" {' '.join(wanted)} " in f" {' '.join(terms(text))} ":
            yield Excerpt(copied, passage)
    for text, passage in shown:
        for start, end in split_sentences(text):
            if set(wanted) <= set(terms(text[start:end])):
                yield Excerpt(plain(text[start:end]), passage)
