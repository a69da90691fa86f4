"""Telling prose from tags in a model's output, as it arrives in chunks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from lovec.text.tags import CLOSE, OPEN, SCORES
from lovec.text.thoughts import ThoughtFilter, WasThought

# Untrained models also write `<confidence: 8>`, `<confidence=8>` or `< /confidence`.
_MARKER = re.compile(rf"(?P<open><confidence)(?=[>:= ])|{CLOSE}", re.IGNORECASE)
_REST_OF_TAG = re.compile(
    r"[>:= ](?:(?P<value>[^<]{0,24})< ?/ ?confidence(?P<closed>>?)"
    r"""| {0,3}["']?\d{1,3}(?:\.\d{1,3})?(?:%|/\d{1,3})?["']?(?: ?/?>)?|)""",
    re.IGNORECASE,
)
_LONGEST_REST = 40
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

    Args:
        thoughts: What takes the thoughts out. They yield no events.
        tags: If false, tags are prose like any other.
    """

    def __init__(self, *, thoughts: ThoughtFilter | None = None, tags: bool = True) -> None:
        self.thoughts, self._tags = thoughts or ThoughtFilter(), tags
        self._held, self._in_tag = "", False

    @property
    def holds_part_of_tag(self) -> bool:
        """Whether the output so far ends in what looks like the start of a tag."""
        return bool(self._held) and not self._in_tag

    def feed(self, chunk: str) -> Iterator[Event | WasThought]:
        """Events for what is now certain. A possible start of a tag is held back."""
        return self._take(self.thoughts.feed(chunk))

    def finish(self, *, cut_off: bool) -> Iterator[Event | WasThought]:
        """Events for what was held back. Part of a tag is dropped."""
        yield from self._take(self.thoughts.finish(cut_off=cut_off))
        yield from self._scan("", last=True)
        if self._held == "<" and not cut_off:
            yield self._held

    def _take(self, pieces: Iterable[str | WasThought]) -> Iterator[Event | WasThought]:
        for piece in pieces:
            if isinstance(piece, WasThought):
                self._held, self._in_tag = "", False
            yield from self._scan(piece) if self._tags and isinstance(piece, str) else [piece]

    def _scan(self, prose: str, *, last: bool = False) -> Iterator[Event]:
        text, at = self._held + prose, 0
        while True:
            if self._in_tag:
                rest = _REST_OF_TAG.match(text, at)
                assert rest is not None
                if not (rest["closed"] or last or len(text) - at >= _LONGEST_REST):
                    self._held = text[at:]
                    return
                at, self._in_tag = rest.end(), False
                yield TagEnded(_SCORE_BY_TEXT.get((rest["value"] or "").strip()))
            marker = _MARKER.search(text, at)
            stop = marker.start() if marker else _start_of_marker(text, at)
            if stop > at:
                yield text[at:stop]
            if not marker:
                self._held = text[stop:]
                return
            at = marker.end()
            if marker["open"]:
                self._in_tag = True
                yield TagOpened()


def _start_of_marker(text: str, at: int) -> int:
    start = text.rfind("<", max(at, len(text) - len(CLOSE)))
    begun = text[start:].lower()
    if start >= 0 and any(marker.startswith(begun) for marker in (OPEN, CLOSE)):
        return start
    return len(text)
