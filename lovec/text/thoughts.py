"""Telling a reasoning model's thoughts from its answer, in a stream or in a finished text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

END_THINK = "</think>"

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

_PLAIN_CLOSERS = {
    "Here is my thought process:": "here is my response:",  # Granite
    "Here's my thought process:": "here's my response:",
    "Here are my reasoning steps:": "[begin final response]",  # Apriel
    "<reasoning>": "</reasoning>",
    "analysis": "assistantfinal",  # gpt-oss, with its control tokens left out
}
"""Ordinary words too, so they mark a thought only at the very start, and only if it is closed."""

_WRAPPERS = {"<response>": "</response>", "<answer>": "</answer>"}
"""Around the answer that follows a thought."""

_LEFTOVERS = (
    *("<|start|>assistant", "<|end|>", "<|return|>", "[end final response]"),
    *("<|start_response|>", "<|end_response|>", "<|begin_of_solution|>", "<|end_of_solution|>"),
)
_PAIRS = [*_CLOSERS.items(), *_PLAIN_CLOSERS.items(), *_WRAPPERS.items()]
_MARKERS = {marker.lower() for pair in [*_PAIRS, _LEFTOVERS] for marker in pair}
_BEGUN = {marker[:length] for marker in _MARKERS for length in range(1, len(marker))}
_LONGEST = max(map(len, _MARKERS))
_TOKEN = re.compile("|".join([*map(re.escape, _MARKERS), r"`+|~+|\n"]), re.IGNORECASE | re.ASCII)
_AFTER_SENTENCE = re.compile(r"""(?:\n|[.!?。！？…]["'”’)*]*|</confidence>)[ \t]*\Z""")
_BEFORE_WORD = re.compile(r"""(?:[\w,;] +|\s["'“\u2018(*]+)\Z""")
_GOES_ON = re.compile(r" [a-z]|[.,;:)]")
_STARTS_ANEW = re.compile(r"\n\n| ?[A-Z]")

ANY_MARKER = "|".join(re.escape(marker) for pair in _CLOSERS.items() for marker in pair)
"""A pattern for the markers that are no ordinary words. It needs `re.IGNORECASE`."""


class Thought(NamedTuple):
    """Text that is not the answer. `unopened` says that all the prose before it wasn't either."""

    text: str
    unopened: bool = False


class ThoughtFilter:
    """Parts chunks into prose and thoughts: the same ones, wherever the chunks are cut.

    A marker in code, or used as a word, is prose.

    Args:
        closer: What ends the thought that the prompt has opened.
        suspected: Whether that is only a guess. The text is then held until it is known.
        begun: The answer that the output continues.
    """

    def __init__(self, closer: str | None = None, *, suspected: bool = False, begun: str = ""):
        self._closer: str | None = None
        self._doubtful: list[str] | None = None
        self._held = ""
        self._before = "\n"  # The last characters.
        self._fence = self._ticks = ""
        self._wrapper: str | None = None
        self._has_prose = self._has_thought = self._names_markers = False
        for _ in self.feed(begun, last=True):
            pass
        if closer:
            self._closer, self._doubtful = closer.lower(), [] if suspected else None

    @property
    def thinking(self) -> bool:
        """Whether the text so far ends inside a thought."""
        return self._closer is not None

    def feed(self, chunk: str, *, last: bool = False) -> Iterator[str | Thought]:
        """The pieces that are now certain. With `last`, all of them."""
        text, at, self._held = self._held + chunk, 0, ""
        end = len(text) if last else self._certain(text)
        while (token := _TOKEN.search(text, at)) and token.start() < end:
            if not last and token[0] != "\n" and token.end() + 2 > len(text):
                end = token.start()  # What follows it decides what it is.
                break
            yield from self._pass(text[at : token.start()])
            at = token.end()
            yield from self._read(token[0], text[at : at + 2])
        yield from self._pass(text[at:end])
        self._held = text[max(at, end) :]
        if last and self._doubtful is not None:
            said, self._closer, self._doubtful = "".join(self._doubtful), None, None
            self._before, self._has_prose = "\n", True
            yield from self.feed(said, last=True)

    def finish(self, *, cut_off: bool) -> Iterator[str | Thought]:
        """The rest. What may be a thought counts as one if its end was cut off."""
        if cut_off and self._doubtful is not None:
            yield Thought("".join(self._doubtful))
            self._doubtful = None
        yield from self.feed("", last=True)

    def _certain(self, text: str) -> int:
        """Where a marker may have begun that is not yet whole. Words in prose are not held up."""
        for start in range(max(len(text) - _LONGEST, 0), len(text)):
            may_count = self.thinking or not (self._has_prose and text[start].isalpha())
            if may_count and text[start:].lower() in _BEGUN:
                return start
        return len(text)

    def _pass(self, text: str) -> Iterator[str | Thought]:
        self._before = (self._before + text)[-_LONGEST:]
        if self._doubtful is not None:
            self._doubtful.append(text)
        elif text:
            is_blank = not text.replace("\ufeff", "").strip()
            self._has_prose = self._has_prose or not (self.thinking or is_blank)
            yield Thought(text) if self.thinking else text

    def _read(self, token: str, after: str) -> Iterator[str | Thought]:
        name = token.lower()
        if self.thinking:
            if name != self._closer or self._before[-1] == after[:1] == "`":
                yield from self._pass(token)
                return
            yield Thought("".join([*(self._doubtful or ()), token]))
            self._closer, self._doubtful, self._has_thought, self._before = None, None, True, "\n"
            return
        if name not in _MARKERS:
            self._follow_code(token)
        elif not (self._fence or self._ticks) and (thought := self._read_marker(token, after)):
            yield thought
            return
        yield from self._pass(token)

    def _read_marker(self, token: str, after: str) -> Thought | None:
        name = token.lower()
        is_word = self._has_prose and bool(_GOES_ON.match(after))
        is_first = not (self._has_prose or self._has_thought)
        if token in _PLAIN_CLOSERS and is_first and not (token.isalpha() and after[:1] in " ,:"):
            self._closer, self._doubtful = _PLAIN_CLOSERS[token], []
        elif name in _CLOSERS:
            if not is_word and (not self._has_prose or _AFTER_SENTENCE.search(self._before)):
                self._closer = _CLOSERS[name]
            else:
                self._names_markers = True
        elif name in _WRAPPERS and self._has_thought and not self._has_prose:
            self._wrapper = _WRAPPERS[name]
            return Thought(token)
        elif name == self._wrapper:
            return Thought(token)
        elif self._is_named(after, is_word):
            return None
        elif name in _LEFTOVERS:
            return Thought(token)
        elif name in _CLOSERS.values():
            thought_on = self._has_prose and bool(after.strip() or after == "\n\n")
            unopened = thought_on or not self._has_thought
            self._has_thought, self._before = True, "\n"
            self._has_prose = self._has_prose and not unopened
            return Thought(token, unopened)
        return None

    def _is_named(self, after: str, is_word: bool) -> bool:
        """Whether a closing marker is spoken of, and closes nothing."""
        if self._before[-1] == after[:1] == "\n":
            return False
        if self._names_markers:
            return True
        if self._before[-1] in ".!?" or _STARTS_ANEW.match(after):
            return False
        return is_word or bool(_BEFORE_WORD.search(self._before))

    def _follow_code(self, token: str) -> None:
        if token == "\n":
            self._ticks = ""
        elif len(token) >= 3 and self._before.rstrip(" \t").endswith("\n"):
            self._fence = (
                "" if self._fence and token.startswith(self._fence) else self._fence or token
            )
        elif token == self._fence:  # It was code within one line.
            self._fence = ""
        elif token[0] == "`":
            self._ticks = "" if token == self._ticks else self._ticks or token


def thought_spans(text: str) -> list[tuple[int, int]]:
    """The (start, end) of each thought in a finished text, markers included, in linear time."""
    spans: list[tuple[int, int]] = []
    at = 0
    for piece in ThoughtFilter().feed(text, last=True):
        start, at = at, at + len(piece if isinstance(piece, str) else piece.text)
        if isinstance(piece, str):
            continue
        if piece.unopened:
            spans, start = [], 0
        elif spans and spans[-1][1] == start:
            start = spans.pop()[0]
        spans.append((start, at))
    return spans


def without_thoughts(text: str) -> str:
    """What a finished text says outside its thoughts."""
    edges = [0, *(edge for span in thought_spans(text) for edge in span), len(text)]
    return "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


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
