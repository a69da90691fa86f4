"""Cutting a model's prose into finished sentences while it is still being written."""

import unicodedata
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lovec.text.layout import stand_in
from lovec.text.scanner import Event, TagEnded
from lovec.text.sentences import in_code_block, settled_length, split_sentences


@dataclass(frozen=True)
class Segment:
    """A sentence, the layout before it, and the score that the model wrote after it, if any."""

    prefix: str
    text: str
    score: int | None = None
    truncated: bool = False


def cut_text(text: str, line: str = "") -> tuple[list[Segment], str]:
    """The sentences of a text, and the layout after the last.

    Args:
        line: Finished sentences that come before the text on its first line.
    """
    segments, done, text = [], len(line), line + text
    for start, end in split_sentences(text):
        if start < done:
            start = end - len(text[done:end].lstrip())
        if any(map(str.isalnum, text[start:end])):
            segments.append(Segment(text[done:start], text[start:end]))
            done = end
    return segments, text[done:]


class Segmenter:
    """Collects prose until a tag, or the start of the next sentence, shows that one is finished.

    It looks at the prose a character at a time, so chunk borders can't change the result. It waits
    while a quotation or a bracket is open, so the sentences are those of the finished text.

    Args:
        steered: Whether the caller takes over at each finished sentence: scores it, and starts
            the model again from `pending`. If so, whatever else the event held is ignored.
        stop: Strings that end the prose, and are left out of it.
        written: The prose before this point.

    Attributes:
        ready: Finished sentences, for the caller to take.
        pending: The prose after them.
        stopped: Whether a stop string was met.
    """

    def __init__(self, *, steered: bool, stop: Sequence[str] = (), written: str = "") -> None:
        self.ready: deque[Segment] = deque()
        self.stopped = False
        self._steered = steered
        self._stop = tuple(stop)
        self._memory = max(map(len, stop), default=1)
        self._before = written[-self._memory :]
        self._pending: list[str] = []
        self._line = ""
        self._after_tag = bool(written)
        self._next_look = self._next_tag_look = 0

    @property
    def pending(self) -> str:
        return "".join(self._pending)

    @property
    def paused(self) -> bool:
        """Whether the caller must stop feeding the model's current output."""
        return self.stopped or (self._steered and bool(self.ready))

    def feed(self, event: Event) -> None:
        """Take one event of a `TagScanner`."""
        if isinstance(event, str):
            for character in event:
                self._add(character)
                if self.paused:
                    return
        elif isinstance(event, TagEnded) or self._steered:
            self._end_at_tag(event.score if isinstance(event, TagEnded) else None)

    def finish(self, *, cut_off: bool) -> None:
        """Make all that is pending ready. Only layout stays pending."""
        segments, rest = cut_text(self.pending, self._line)
        if segments and cut_off and "\n" not in rest:
            segments[-1] = replace(segments[-1], truncated=True)
        self._release(segments, rest)

    def _add(self, character: str) -> None:
        if self._after_tag and _needs_space(self._before[-1:], character):
            self._pending.append(" ")
        self._after_tag = False
        if self._is_time_to_look(character) and self._release_finished() and self._steered:
            return
        self._pending.append(character)
        if self._stop:
            recent = self._before + "".join(self._pending[-self._memory :])
            if met := [stop for stop in self._stop if recent.endswith(stop)]:
                del self._pending[-max(map(len, met)) :]
                self.stopped = True

    def _release_finished(self) -> bool:
        """Release the sentences that no later text can change, and say if there were any."""
        pending = self.pending
        settled = settled_length(self._line + pending) - len(self._line)
        finished = cut_text(pending[: max(settled, 0)], self._line)[0][:-1]
        if finished:
            length = sum(len(segment.prefix + segment.text) for segment in finished)
            self._line = stand_in(self._line + pending[:length])
            self._release(finished, pending[length:])
        return bool(finished)

    def _is_time_to_look(self, character: str) -> bool:
        """At the end of each word, and ever more rarely in a long sentence, for linear time."""
        if not self._pending or len(self._pending) < self._next_look:
            return False
        last = self._pending[-1]
        if last.isspace() or not (character.isspace() or _is_word(last)):
            return False
        self._next_look = len(self._pending) + len(self._pending) // 32
        return True

    def _end_at_tag(self, score: int | None) -> None:
        if self._pending and self._pending[-1] == " ":
            self._pending.pop()
        if len(self._pending) < self._next_tag_look:
            return
        segments, rest = cut_text(self.pending, self._line)
        if not segments or in_code_block(self.pending):  # A stray tag: the prose goes on.
            self._next_tag_look = len(self._pending) + len(self._pending) // 32 - 64
            return
        segments[-1] = replace(segments[-1], score=score)
        self._release(segments, rest.rstrip())
        self._after_tag, self._line = not self._pending, ""

    def _release(self, segments: list[Segment], rest: str) -> None:
        self.ready += segments
        released = "".join(segment.prefix + segment.text for segment in segments)
        self._before = (self._before + released)[-self._memory :]
        self._pending = list(rest)
        self._next_look = self._next_tag_look = 0


def _is_word(character: str) -> bool:
    """Chinese and Japanese have no spaces, so each character counts as a word."""
    is_wide = character.isalpha() and unicodedata.east_asian_width(character) == "W"
    return is_wide and not "가" <= character <= "힣"


def _needs_space(before: str, after: str) -> bool:
    """Whether two sentences would run together once the tag between them is gone."""
    return after.isalnum() and unicodedata.east_asian_width(before or " ") not in ("W", "F", "A")
