"""Where the sentences of a text are. sentencex splits the prose; this adds Markdown's layout."""

import re
from collections.abc import Iterator
from typing import TypeAlias

import sentencex

Span: TypeAlias = tuple[int, int]

_BLOCK = re.compile(
    r"(?:^|(?<=[.!?。]))[ \t]*+<think>.*?(?:</think>|\Z)"
    r"|\A(?:(?!<think>).)*?^</think>"  # Some templates open the block in the prompt.
    r"|(?P<code>^[ \t]*(?P<fence>`{3,}+(?![^\n`]*`)|~{3,}+).*?"
    r"(?:(?P<closed>\n[ \t]*(?P=fence)[`~]*)|\Z))",
    re.DOTALL | re.MULTILINE,
)
_LINE = re.compile(r"[^\r\n]+")
_MARKER = re.compile(
    r"[ \t]*+(?:(?P<heading>#{1,6})|(?:[-*•⁃] ?|\*\*)?(?:\d{1,3}|[a-z])[.)]\)?|[-*+>•◦⁃])[ \t]+"
)
_CITED_AUTHORS = re.compile(r"et al\.(?: ?\[[^\]]{1,20}\])?\s*$")
_FOR_SENTENCEX = str.maketrans("\r\n<>", "  ==")  # It takes angle brackets for quotation marks.
_INCHES = re.compile(r"""(?:(?<=\d'\d)|(?<=\d'\d\d))\"|(?<=\d)'(?=\d)""")
_CLOSING_EMPHASIS = re.compile(r"(?<=\S)[*_]{1,3}(?=\s|$)")
_WRAPPED_LINE = 60
_WINDOW = 4000


def split_sentences(text: str) -> list[Span]:
    """The (start, end) of each sentence. What lies between them is layout.

    A heading is one sentence, and so is a code block. A list marker belongs to its item's first
    sentence. A `<think>` block is no sentence, and nor is a stretch without a letter or digit.
    """
    spans: list[Span] = []
    done = 0
    for block in _BLOCK.finditer(text):
        spans += _prose(text, done, block.start())
        if block["code"]:
            spans.append(block.span())
        done = block.end()
    spans += _prose(text, done, len(text))
    return [_trim(text, *span) for span in spans if any(map(str.isalnum, text[slice(*span)]))]


def in_code_block(text: str) -> bool:
    """Whether `text` ends inside a fenced code block."""
    return any(block["code"] and not block["closed"] for block in _BLOCK.finditer(text))


def _prose(text: str, start: int, end: int) -> Iterator[Span]:
    for first, last in _paragraphs(text, start, end):
        marker = _MARKER.match(text, first, last)
        if marker and marker["heading"]:
            yield first, last
            continue
        for item in _pieces(text, first, first, last):  # sentencex keeps a list item whole.
            marker = _MARKER.match(text, *item)
            yield from _pieces(text, item[0], marker.end(), item[1]) if marker else [item]


def _pieces(text: str, start: int, skip_to: int, end: int) -> Iterator[Span]:
    """The span, cut where sentences meet after `skip_to`, but never just after a list marker."""
    for cut in _cuts(text, skip_to, end):
        if not _MARKER.fullmatch(text, start, cut):
            yield start, cut
            start = cut
    yield start, end


def _paragraphs(text: str, start: int, end: int) -> list[Span]:
    """The lines, with those joined that were only wrapped."""
    paragraphs: list[Span] = []
    previous = ""
    for line in _LINE.finditer(text, start, end):
        adjacent = paragraphs and text[paragraphs[-1][1] : line.start()] in ("\n", "\r\n")
        if adjacent and _continues(previous, line[0]):
            paragraphs[-1] = paragraphs[-1][0], line.end()
        else:
            paragraphs.append(line.span())
        previous = line[0].rstrip()
    return paragraphs


def _continues(previous: str, line: str) -> bool:
    marker = _MARKER.match(previous)
    if not previous or not line.strip() or _MARKER.match(line) or (marker and marker["heading"]):
        return False
    ran_out_of_room = len(previous) >= _WRAPPED_LINE and previous[-1].isalnum() and not marker
    return ran_out_of_room or previous.endswith(",") or line.lstrip()[0].islower()


def _cuts(text: str, start: int, end: int) -> Iterator[int]:
    """Where sentences meet in one paragraph. It is read in windows, to keep the time linear."""
    while start < end:
        window = text[start : min(start + _WINDOW, end)].translate(_FOR_SENTENCEX)
        bounds = sentencex.get_sentence_boundaries("en", _INCHES.sub("i", window))
        cuts = [start + _past_emphasis(window, bound["end_index"]) for bound in bounds[:-1]]
        for cut in cuts:
            after_authors = _CITED_AUTHORS.search(text, max(start, cut - 40), cut)
            if not after_authors or text[cut : cut + 5].lstrip()[:1].isupper():
                yield cut
        if start + _WINDOW >= end:
            return
        start = max([start + _WINDOW // 2, *cuts[-1:]])


def _past_emphasis(text: str, cut: int) -> int:
    """In `**A sentence.** Another`, the stars belong to the first."""
    stars = _CLOSING_EMPHASIS.match(text, cut)
    return stars.end() if stars else cut


def _trim(text: str, start: int, end: int) -> Span:
    piece = text[start:end]
    return end - len(piece.lstrip()), start + len(piece.rstrip())
