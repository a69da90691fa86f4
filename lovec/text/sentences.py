"""Where the sentences of a text are: thoughts are set aside, then blocks found and prose cut."""

from collections.abc import Iterator
from itertools import pairwise

from lovec.text.enclosures import first_open
from lovec.text.layout import blocks, ends_in_code
from lovec.text.prose import cuts
from lovec.text.thoughts import Span, thought_spans


def split_sentences(text: str) -> list[Span]:
    """The (start, end) of each sentence. What lies between them is layout.

    A heading is one sentence, and so is a table row, a code block and a displayed formula. A list
    marker belongs to its item's first sentence, and a citation or an emoji to the sentence before.
    A thought is no sentence, and nor is a stretch without a letter or digit.
    """
    spans: list[Span] = []
    for offset, part in _outside_thoughts(text):
        for start, end, is_prose in blocks(part):
            inner = cuts(part[start:end]) if is_prose else ()
            spans += pairwise(offset + start + edge for edge in (0, *inner, end - start))
    return [_trim(text, *span) for span in spans if any(map(str.isalnum, text[slice(*span)]))]


def in_code_block(text: str) -> bool:
    """Whether `text` ends inside a fenced code block."""
    *_, (_, part) = _outside_thoughts(text)
    return ends_in_code(part)


def settled_length(text: str) -> int:
    """How much of an unfinished text comes before any quotation or bracket that may yet close."""
    for start, end, is_prose in list(blocks(text))[-1:]:
        if is_prose and (opened := first_open(text[start:end])) is not None:
            return start + opened
    return len(text)


def _outside_thoughts(text: str) -> Iterator[tuple[int, str]]:
    done = 0
    for start, end in thought_spans(text):
        yield done, text[done:start]
        done = end
    yield done, text[done:]


def _trim(text: str, start: int, end: int) -> Span:
    piece = text[start:end]
    return end - len(piece.lstrip()), start + len(piece.rstrip())
