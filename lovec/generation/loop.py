"""The ways to fill a draft: the model writes it, or its text is given."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from lovec.errors import InputError
from lovec.generation.draft import Draft
from lovec.generation.writer import Writer
from lovec.text.segments import Segment, cut_text
from lovec.types.checks import check_text
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage
from lovec.types.statement import Statement


def check_taggable(text: str | Sequence[str]) -> str | list[str]:
    """Check what `tag` was given, and return the text or a copy of the list of sentences."""
    if isinstance(text, str):
        return check_text(text, "The text")
    if not isinstance(text, Sequence):
        raise InputError(f"Give a text or a list of sentences, not {type(text).__name__}.")
    return [check_text(sentence, f"Sentence {i}") for i, sentence in enumerate(text)]


async def write_answer(
    draft: Draft, passages: Sequence[Passage], decoding: Decoding
) -> AsyncGenerator[Statement]:
    """Let the model write `draft.answer`: the paper's free-form tagging."""
    draft.set_passages(passages)
    async with aclosing(Writer(draft, decoding)) as writer:
        while (statement := await writer.write()) is not None:
            draft.accept(statement)
            yield draft.answer.add(statement)


async def score_text(
    draft: Draft, passages: Sequence[Passage], text: str | list[str]
) -> AsyncGenerator[Statement]:
    """Score a text into `draft.answer`, in order: the paper's iterative tagging."""
    draft.set_passages(passages)
    for view in draft.views:
        view.check_size([text] if isinstance(text, str) else text)
    if isinstance(text, str):
        segments, suffix = cut_text(text)
    else:
        segments, suffix = [Segment(" " if i else "", s) for i, s in enumerate(text)], ""
    for view in draft.views:
        prose = view.prompter.escape("".join(s.prefix + s.text for s in segments))
        view.require_room(prose, len(segments))
        draft.count(read=prose)
    for segment in segments:
        draft.accept(statement := await draft.score(segment))
        yield draft.answer.add(statement)
    draft.answer.suffix = suffix
