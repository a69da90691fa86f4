"""Telling a reasoning model's thoughts from its answer, in a stream or in a finished text."""

import re
import sys
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import regex

Span: TypeAlias = tuple[int, int]

_XML = ("think", "thinking", "thought", "seed:think", "mm:think", "longcat_think")
_CLOSERS = {
    **{f"<{name}>": f"</{name}>" for name in _XML},
    "[think]": "[/think]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
    "<|channel>thought": "<channel|>",  # Gemma
    "<unused94>": "<unused95>",  # MedGemma
    "<|start_thinking|>": "<|end_thinking|>",  # Command
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
}
"""The markers of a thought, in lower case."""

_OPENERS = {closer: opener for opener, closer in _CLOSERS.items()}

_PLAIN_CLOSERS = {
    "Here is my thought process:": "here is my response:",  # Granite
    "Here's my thought process:": "here's my response:",
    "Here are my reasoning steps:": r"\[begin final response\]",  # Apriel
    "<reasoning>": "</reasoning>",
    "analysis(?=[^ ,:])": "assistantfinal",  # gpt-oss, with its control tokens left out
}
"""Patterns of ordinary words, which mark a thought only at the very start, and if it is closed."""

_WRAPPERS = {"<response>": "</response>", "<answer>": "</answer>"}
"""Around the answer that follows a thought."""

_LEFTOVERS = (
    *("<|start|>assistant", "<|end|>", "<|return|>", "[end final response]"),
    *("<|start_response|>", "<|end_response|>", "<|begin_of_solution|>", "<|end_of_solution|>"),
)
_MARKERS = "|".join(
    re.escape(marker)
    for markers in [*_CLOSERS.items(), *_WRAPPERS.items(), _LEFTOVERS]
    for marker in markers
)
_LONGEST = 40  # No marker has more characters.

_CODE_OR_MARKER = re.compile(
    r"(?:^|(?<=think>))[ \t]*+(?P<fence>`{3,}+|~{3,}+).*?(?:(?P=fence)[`~]*|\Z)"
    rf"|(?P<ticks>`++)[^\n]*?(?:(?<!`)(?P=ticks)(?!`)|$)|(?P<marker>{_MARKERS})",
    re.IGNORECASE | re.ASCII | re.MULTILINE | re.DOTALL,
)
_ANY_END = re.compile("|".join([_MARKERS, *_PLAIN_CLOSERS.values()]), re.IGNORECASE)
_UNDECIDED = regex.compile(rf"(?is)(?:{_MARKERS}).?\Z")  # Two more characters tell what it is.
_PLAIN_OPENER = regex.compile(rf"[\s\ufeff]*+(?:{'|'.join(_PLAIN_CLOSERS)})")
_PLAIN_THOUGHT = re.compile(
    r"[\s\ufeff]*+(" + "|".join(f"{a}.*?(?i:{b})" for a, b in _PLAIN_CLOSERS.items()) + ")",
    re.DOTALL,
)
_AFTER_SENTENCE = re.compile(r"""(?:\n|[.!?。！？…]["'”’)*]*|</confidence>)[ \t]*\Z""")
_BEFORE_WORD = re.compile(r"""(?:[\w,;] +|\s["'“\u2018(*]+)\Z""")
_GOES_ON = re.compile(r" [a-z]|[.,;:)]")
_STARTS_ANEW = re.compile(r"\n\n| ?[A-Z]")

ANY_MARKER = "|".join(re.escape(marker) for pair in _CLOSERS.items() for marker in pair)
"""A pattern for the markers that are no ordinary words. It needs `re.IGNORECASE`."""


class WasThought(NamedTuple):
    """A thought has been closed that was never opened: all the prose so far was part of it."""

    closer: str


class ThoughtFilter:
    """Takes the thoughts out of a text that comes in chunks, wherever those are cut.

    Args:
        closer: What ends the thought that the prompt has opened.
        suspected: Whether that is only a guess. The text is then held until it is known.
        begun: The answer that the output continues.
    """

    def __init__(self, closer: str | None = None, *, suspected: bool = False, begun: str = ""):
        self._suspected = closer.lower() if closer and suspected else ""
        self._text = _OPENERS[closer.lower()] if closer and not suspected else begun
        self._start = self._searched = self._done = len(self._text)
        self._spans = _find_thoughts(self._text)[0]

    @property
    def thinking(self) -> bool:
        """Whether the text so far ends inside a thought, or in what may yet prove to be one."""
        return self._is_in_doubt() or any(end > len(self._text) for _, end in self._spans[-1:])

    @property
    def thought(self) -> str:
        """The thoughts that have been taken out, with their markers."""
        return "".join(self._text[max(a, self._start) : b] for a, b in self._spans)

    def feed(self, chunk: str) -> Iterator[str | WasThought]:
        """The prose that is now certain."""
        self._text += chunk
        if self._suspected and self._suspected in self._text[-len(chunk) - _LONGEST :].lower():
            opener, self._suspected = _OPENERS[self._suspected], ""
            self._text, self._start = opener + self._text, len(opener)
        if not (self._suspected or self._is_undecided()):
            yield from self._release()

    def finish(self, *, cut_off: bool) -> Iterator[str | WasThought]:
        """The rest. What may be a thought counts as one if its end was cut off."""
        if not (cut_off and self._suspected):
            self._suspected = ""
            yield from self._release()
        if cut_off and self._is_in_doubt():
            self._spans = [(0, sys.maxsize)]
        elif self._is_in_doubt():
            self._done = len(self._text)
            yield _outside(self._text, self._spans)

    def _is_in_doubt(self) -> bool:
        """Whether all the text so far is a thought if a closing marker comes, and else prose."""
        opener = _PLAIN_OPENER.match(self._text) if self._done == 0 else None
        is_open = opener and not any(start < opener.end() for start, _ in self._spans[:1])
        return bool(self._suspected or is_open)

    def _is_undecided(self) -> bool:
        """Whether the text ends in the start of a marker, or in one that has nothing after it."""
        opening = self._done == 0 and _PLAIN_OPENER.match(self._text, partial=True)
        ending = _UNDECIDED.search(self._text[-_LONGEST:], partial=True)
        return bool(opening and opening.partial) or bool(ending and ending[0])

    def _release(self) -> Iterator[str | WasThought]:
        text, at = self._text, self._done
        new = self._searched if at else max(self._searched - _LONGEST, 0)
        self._searched = len(text)
        if _ANY_END.search(text, new):  # Only a marker changes anything.
            self._spans, unopened = _find_thoughts(text)
            if unopened and unopened.end() > at:
                yield WasThought(unopened[0])
        if not self._is_in_doubt():
            self._done = len(text)
            if prose := _outside(text, self._spans, at):
                yield prose


def thought_spans(text: str) -> list[Span]:
    """The (start, end) of each thought in a finished text, markers included, in linear time.

    A marker in code, or used as a word, is prose.
    """
    return [(start, min(end, len(text))) for start, end in _find_thoughts(text)[0]]


def _find_thoughts(text: str) -> tuple[list[Span], re.Match[str] | None]:
    """The thoughts' spans, and the last closing marker that had no opening one.

    A thought that is never closed ends beyond the text.
    """
    spans = [plain.span(1)] if (plain := _PLAIN_THOUGHT.match(text)) else []
    at, unopened, wrapper = plain.end() if plain else 0, None, None
    has_prose, has_thought, names_markers = False, bool(plain), False
    while found := _CODE_OR_MARKER.search(text, at):
        start, name = found.start(), (found["marker"] or "").lower()
        has_prose = has_prose or bool(text[at:start].replace("\ufeff", "").strip())
        before = "\n" + text[max(start - _LONGEST, spans[-1][1] if spans else 0) : start]
        at, after = found.end(), text[found.end() : found.end() + 2]
        is_word = has_prose and bool(_GOES_ON.match(after))
        if name in _CLOSERS and not is_word and (not has_prose or _AFTER_SENTENCE.search(before)):
            closer = re.escape(_CLOSERS[name])
            end = re.compile(rf"(?i)(?<!`){closer}|{closer}(?!`)").search(text, at)
            at = end.end() if end else sys.maxsize
        elif name in _WRAPPERS and has_thought and not has_prose:
            wrapper = _WRAPPERS[name]
        elif name != wrapper:
            is_closing = name in _LEFTOVERS or name in _CLOSERS.values()
            if not is_closing or _is_named(before, after, is_word, names_markers):
                has_prose, names_markers = True, names_markers or name in _CLOSERS
                continue
            thought_on = has_prose and bool(after.strip() or after == "\n\n")
            if name not in _LEFTOVERS and (thought_on or not has_thought):
                spans, start, unopened, has_prose = [], 0, found, False
        spans.append((start, at))
        has_thought |= name not in _LEFTOVERS
    return spans, unopened


def _is_named(before: str, after: str, is_word: bool, names_markers: bool) -> bool:
    """Whether a closing marker is spoken of, and closes nothing."""
    if before[-1] == after[:1] == "\n":
        return False
    ends_sentence = before[-1] in ".!?" or _STARTS_ANEW.match(after)
    return names_markers or (not ends_sentence and (is_word or bool(_BEFORE_WORD.search(before))))


def _outside(text: str, spans: list[Span], start: int = 0) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return "".join(text[max(a, start) : b] for a, b in zip(edges[::2], edges[1::2], strict=True))


def without_thoughts(text: str) -> str:
    """What a finished text says outside its thoughts."""
    return _outside(text, thought_spans(text))


def closer_for(prompt: str) -> str | None:
    """The marker that ends the thought which `prompt` opens with its last words, if it does."""
    end = prompt.rstrip()[-_LONGEST:]
    for opener, closer in _CLOSERS.items():
        if end.lower().endswith(opener):
            return closer.upper() if end[-len(opener) :].isupper() else closer
    return None


def close_thought(prompt: str) -> str:
    """`prompt`, with an end to the thought that it opens, so that the answer can follow."""
    return f"{prompt}\n{closer}\n\n" if (closer := closer_for(prompt)) else prompt
