"""Telling prose from tags in a model's output, as it arrives in chunks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from lovec.tags import CLOSE, OPEN, SCORES

THINK, END_THINK = "<think>", "</think>"

_MARKERS = (OPEN, CLOSE, THINK, END_THINK)
_MARKER = re.compile("|".join(_MARKERS), re.IGNORECASE)
_LONGEST_VALUE = 24
_CLOSED = re.compile(rf"([^<]{{0,{_LONGEST_VALUE}}}){CLOSE}", re.IGNORECASE)
_UNCLOSED = re.compile(r" {0,3}\d{0,3}")
_SCORE_BY_TEXT = {str(score): score for score in SCORES}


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

    Attributes:
        thought: The `<think>` blocks read so far. They yield no events.
    """

    def __init__(self, *, thinking: bool = False) -> None:
        self.thought = ""
        self._held = ""
        self._thinking = thinking
        self._in_tag = False

    def feed(self, chunk: str) -> Iterator[Event]:
        """Events for what is now certain. A possible start of a tag is held back."""
        text, at = self._held + chunk, 0
        while True:
            if self._in_tag:
                if closed := _CLOSED.match(text, at):
                    score, at = _SCORE_BY_TEXT.get(closed[1].strip()), closed.end()
                elif len(text) - at >= _LONGEST_VALUE + len(CLOSE):
                    score, at = None, _skip_unclosed(text, at)
                else:
                    self._held = text[at:]
                    return
                self._in_tag = False
                yield TagEnded(score)
            marker = _MARKER.search(text, at)
            stop = marker.start() if marker else _start_of_partial_marker(text, at)
            if self._thinking:
                self.thought += text[at:stop]
            elif stop > at:
                yield text[at:stop]
            if not marker:
                self._held = text[stop:]
                return
            at, name = marker.end(), marker[0].lower()
            if self._thinking or name == THINK:
                self.thought += marker[0]
                self._thinking = name != END_THINK
            elif name == OPEN:
                self._in_tag = True
                yield TagOpened()

    def finish(self, *, cut_off: bool) -> Iterator[Event]:
        """Events for what was held back. The stump of a tag is dropped."""
        while self._in_tag:
            rest, self._held, self._in_tag = self._held[_skip_unclosed(self._held, 0) :], "", False
            yield TagEnded(None)
            yield from self.feed(rest)
        if self._held == "<" and not cut_off and not self._thinking:
            yield self._held


def _skip_unclosed(text: str, at: int) -> int:
    value = _UNCLOSED.match(text, at)
    return value.end() if value and value[0].strip() else at


def _start_of_partial_marker(text: str, at: int) -> int:
    start = text.rfind("<", max(at, len(text) - len(CLOSE)))
    partial = start >= 0 and any(marker.startswith(text[start:].lower()) for marker in _MARKERS)
    return start if partial else len(text)
