"""The two ways to tag: free-form, as the model writes, and iterative, on a given text."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from lovec.errors import InputError
from lovec.generation.draft import Turn
from lovec.generation.writer import Writer
from lovec.text.segments import Segment, cut_text
from lovec.types.decoding import Decoding
from lovec.types.statement import Passage, Statement, check_text


def check_taggable(text: str | Sequence[str]) -> str | list[str]:
    """Return a text, or a copy of a list of sentences."""
    if isinstance(text, str):
        return check_text(text, "The text")
    if not isinstance(text, Sequence):
        raise InputError(f"Give a text or a list of sentences, not {type(text).__name__}.")
    return [check_text(sentence, f"Sentence {i}") for i, sentence in enumerate(text)]


async def free_form(
    turn: Turn, passages: Sequence[Passage], decoding: Decoding
) -> AsyncGenerator[Statement]:
    """Let the model write `turn.answer`."""
    turn.set_passages(passages)
    async with aclosing(Writer(turn, decoding)) as writer:
        while (statement := await writer.draft()) is not None:
            turn.accept(statement)
            yield turn.answer.add(statement)


async def iterative(
    turn: Turn, passages: Sequence[Passage], text: str | list[str]
) -> AsyncGenerator[Statement]:
    """Score a text into `turn.answer`. Each sentence is read after the earlier ones' scores."""
    turn.set_passages(passages)
    turn.check_size([text] if isinstance(text, str) else text)
    if isinstance(text, str):
        segments, suffix = cut_text(text)
    else:
        segments, suffix = [Segment(" " if i else "", s) for i, s in enumerate(text)], ""
    prose = turn.prompter.escape("".join(segment.prefix + segment.text for segment in segments))
    turn.require_room(len(segments), prose)
    turn.count(input_tokens=turn.prompter.count_tokens(prose))
    for segment in segments:
        statement = await turn.score(segment)
        turn.accept(statement)
        yield turn.answer.add(statement)
    turn.answer.suffix = suffix
