"""Prompts of all kinds, whose answers get no ratings: they show what must stay as it was."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from lovec import runtime
from lovec.backends.plain import HasModel, plain_transcript, reply
from lovec.cache import Cache
from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.text.prompts import Messages, to_messages
from lovec.text.sentences import split_sentences
from lovec.types.decoding import Decoding
from lovec.types.rated import RatedAnswer, RatedSentence, Split
from lovec.types.records import read_lines

_ANSWERS_AT_ONCE = 50


class VariedPrompt(BaseModel):
    """One line of a file of prompts: a question or a chat, and the kind of answer that it wants."""

    format_version: Literal[1] = 1
    prompt: Annotated[Messages, BeforeValidator(to_messages)]
    kind: str = "prose"
    split: Split = "train"


class UnratedAnswer(RatedAnswer):
    """An answer to a chat. A sentence that the token limit cut off is in `answer` only."""

    question: Messages  # type: ignore[assignment]  # Prompts are rendered from either.

    @classmethod
    def of(cls, prompt: Messages, text: str, cut_off: bool) -> "UnratedAnswer":
        """Cut a reply into sentences as inference does, so that a block of code is one."""
        spans = split_sentences(text)
        sentences = [
            RatedSentence(text=text[start:end], start=start, end=end, factuality=None)
            for start, end in (spans[:-1] if cut_off else spans)
        ]
        return cls(question=prompt, answer=text, sentences=sentences, complete=not cut_off)


def read_prompts(file: str | Path, split: str) -> list[VariedPrompt]:
    """The prompts of one split."""
    prompts = [row for row in read_lines(own_or_bundled(file), VariedPrompt) if row.split == split]
    if not prompts:
        raise InputError(f"No prompt has split '{split}' in {file}.")
    return prompts


def answer_plainly(
    model: HasModel,
    prompts: Sequence[VariedPrompt],
    decoding: Decoding,
    cache: Cache,
    scope: object,
) -> list[UnratedAnswer]:
    """A model's answers when it is asked for no tags. `scope` tells it from other models."""

    async def answer(prompt: Messages) -> tuple[str, bool]:
        written = await reply(model, plain_transcript(model, prompt), decoding)
        return written.text, written.cut_off

    chats = [row.prompt for row in prompts]
    replies = cache.map(
        lambda some: runtime.run_all(map(answer, some)),
        chats,
        scope=["plain answers", scope, decoding.model_dump()],
        chunk=_ANSWERS_AT_ONCE,
        label="Answering varied prompts",
    )
    return [UnratedAnswer.of(chat, *found) for chat, found in zip(chats, replies, strict=True)]
