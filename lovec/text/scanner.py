"""Telling prose from tags in a model's output, as it arrives in chunks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from lovec.text.tags import CLOSE, OPEN, SCORES

THINK, END_THINK = "<think>", "</think>"

# Untrained models also write `<confidence: 8>`, `<confidence=8>` or `< /confidence`.
_MARKER = re.compile(rf"(?P<open><confidence)(?=[>:= ])|{CLOSE}|</?think>", re.IGNORECASE)
_THOUGHT_MARKER = re.compile(r"</?think>", re.IGNORECASE)
_REST_OF_TAG = re.compile(
    r"[>:= ](?:(?P<value>[^<]{0,24})< ?/ ?confidence(?P<closed>>?)"
    r"""| {0,3}["']?\d{1,3}(?:\.\d{1,3})?["']?(?: ?/?>)?|)""",
    re.IGNORECASE,
)
_LONGEST_REST = 40
_SCORE_BY_TEXT = {str(score): score for score in SCORES}
_BETWEEN_SENTENCES = "\n.!?。"


@dataclass(frozen=True)
class TagOpened:
    """`<confidence>` has been read."""


@dataclass(frozen=True)
class TagEnded:
    """The tag is over. `score` is None unless it was closed and held an integer from 0 to 10."""

    score: int | None


Event: TypeAlias = str | TagOpened | TagEnded


class TagScanner:
    """Turns chunks into prose and tag events: the same ones, wherever the chunks are cut.

    Args:
        thinking: Whether the prompt has opened a `<think>` block.
        tags: If false, only thoughts are taken out, and tags are prose like any other.
        begun: The start of the sentence that the output continues.

    Attributes:
        thought: The `<think>` blocks read so far. They yield no events. Inside a sentence,
            `<think>` is a word like any other.
    """

    def __init__(self, *, thinking: bool = False, begun: str = "", tags: bool = True) -> None:
        self._tags = tags
        self.thought = ""
        self._held = ""
        self._thinking = thinking
        self._in_tag = False
        self._mid_sentence = bool(begun.strip())

    @property
    def holds_part_of_tag(self) -> bool:
        """Whether the output so far ends in what looks like the start of a tag."""
        return self._tags and bool(self._held) and not self._in_tag

    def feed(self, chunk: str, *, last: bool = False) -> Iterator[Event]:
        """Events for what is now certain. A possible start of a tag is held back."""
        text, at = self._held + chunk, 0
        while True:
            if self._in_tag:
                rest = _REST_OF_TAG.match(text, at)
                assert rest is not None
                if not (rest["closed"] or last or len(text) - at >= _LONGEST_REST):
                    self._held = text[at:]
                    return
                at, self._in_tag, self._mid_sentence = rest.end(), False, False
                yield TagEnded(_SCORE_BY_TEXT.get((rest["value"] or "").strip()))
            marker = (_MARKER if self._tags else _THOUGHT_MARKER).search(text, at)
            stop = marker.start() if marker else _start_of_marker(text, at)
            yield from self._text(text[at:stop])
            if not marker:
                self._held = text[stop:]
                return
            at, name = marker.end(), marker[0].lower()
            if self._thinking or (name == THINK and not self._mid_sentence):
                self.thought += marker[0]
                self._thinking = name != END_THINK
            elif marker.groupdict().get("open"):
                self._in_tag = True
                yield TagOpened()
            elif name != CLOSE and self._mid_sentence:
                yield from self._text(marker[0])

    def finish(self, *, cut_off: bool) -> Iterator[Event]:
        """Events for what was held back. Part of a tag is dropped."""
        yield from self.feed("", last=True)
        if (self._held == "<" and not cut_off) or not self._tags:
            yield from self._text(self._held)

    def _text(self, text: str) -> Iterator[str]:
        if self._thinking:
            self.thought += text
        elif text:
            if visible := text.rstrip(" \t"):
                self._mid_sentence = visible[-1] not in _BETWEEN_SENTENCES
            yield text


def _start_of_marker(text: str, at: int) -> int:
    start = text.rfind("<", max(at, len(text) - len(CLOSE)))
    begun = text[start:].lower()
    if start >= 0 and any(m.startswith(begun) for m in (OPEN, CLOSE, THINK, END_THINK)):
        return start
    return len(text)
