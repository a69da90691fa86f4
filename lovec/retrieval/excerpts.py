"""The few words of the passages that answer a question, as a small model picks them.

With whole passages before it, such a model says no to most yes-or-no questions, or that the
documents don't say. It does copy the right sentence, and reasons well from that alone.
"""

import re
from collections.abc import Sequence
from contextlib import aclosing
from typing import NamedTuple

from lovec.backends.base import Transcript
from lovec.backends.plain import plain_transcript
from lovec.backends.view import Model
from lovec.errors import ContextWindowError
from lovec.text.prompts import with_instruction
from lovec.text.quotes import find_evidence, terms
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


async def find_excerpt(model: Model, question: str, passages: Sequence[Passage]) -> Excerpt | None:
    """None if the model's quote is in no passage, or if it finds it beside the point."""
    asked = with_instruction([{"role": "user", "content": question}], _WHICH_FACT)
    try:
        transcript = plain_transcript(model, asked, [p.text for p in passages], _OPENING)
    except ContextWindowError:
        return None
    fact = await _copy(model, transcript)
    source = next((p for p in passages if _has(model.prompter.passage(p.text), fact)), None)
    if source is None:
        return None
    check = plain_transcript(model, _MENTIONS.format(fact=fact, question=question))
    yes, no = await model.backend.session().probabilities(check, ["Yes", "No"])
    return Excerpt(fact, source) if yes > _LEAST_YES * (yes + no) else None


async def _copy(model: Model, transcript: Transcript) -> str:
    """What the model writes up to its closing quotation mark, without a sentence that is cut."""
    text, cut_off = "", False
    async with aclosing(model.backend.session().continue_text(transcript, _COPYING)) as chunks:
        async for chunk in chunks:
            text, cut_off = text + chunk.text, chunk.cut_off
            if end := _END.search(text):
                return text[: end.start()].strip()
    sentences = split_sentences(text)
    return text[: sentences[-2][1]] if cut_off and len(sentences) > 1 else text


def _has(text: str, fact: str) -> bool:
    wanted = " ".join(terms(fact))
    return bool(wanted) and f" {wanted} " in f" {' '.join(terms(text))} "
