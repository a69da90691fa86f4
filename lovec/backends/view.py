"""What one model sees of one answer: its prompt, and the sentences so far."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lovec.backends.base import Backend, Transcript
from lovec.errors import ContextWindowError, InputError
from lovec.text.prompts import Messages, Prompter
from lovec.text.tags import format_tag
from lovec.text.thoughts import close_thought
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage
from lovec.types.statement import Statement

MOST_CHARACTERS_PER_TOKEN = 32


class Model(NamedTuple):
    """A model in its engine, how it is prompted, and whether it sees a tag after each sentence."""

    backend: Backend
    prompter: Prompter
    tagged: bool = False

    @property
    def continues_answers(self) -> bool:
        """Whether the engine can go on from a half-written answer."""
        return self.backend.continues_answers

    @property
    def calls_tools(self) -> bool:
        """Whether it takes tools, and reads their calls and results as such."""
        return getattr(self.backend, "calls_tools", False) and not self.tagged

    def check(self, decoding: Decoding) -> None:
        """Refuse options that this writer can't follow."""
        if decoding.tools and not self.calls_tools:
            raise InputError(
                "This model calls no tools: that takes a chat API which is asked for no tags. "
                "Use from_server(url, model, scorer=...)."
            )


class ModelView:
    """A writer and a scorer that are the same model share one view, and so one KV cache.

    Attributes:
        thought: The model's thoughts, which it sees and the caller does not.
        may_think: Whether a thought that its template opens is left for it to write.
    """

    def __init__(self, model: Model) -> None:
        self.backend, self.prompter, self.tagged = model
        self.session = self.backend.session()
        self.thought = ""
        self.may_think = False
        self.tag_tokens = self.prompter.count_tokens(format_tag(10))
        self._asked: tuple[Messages, Sequence[Passage]] | None = None
        self._prompt = Transcript([], "")
        self._said: list[str] = []

    def follow(
        self, messages: Messages, passages: Sequence[Passage], earlier: Sequence[Statement]
    ) -> None:
        """Catch up with an answer. Its statements are added, or taken back, only at the end."""
        if self._asked != (messages, passages):
            context = [passage.full_text for passage in passages]
            self.check_size([*(message["content"] for message in messages), *context])
            chat = self.prompter.messages(messages, context)
            self._prompt = Transcript(chat, self.prompter.render_messages(chat))
            self._asked = messages, passages
            self.require_room()
        del self._said[len(earlier) :]
        for statement in earlier[len(self._said) :]:
            tag = format_tag(statement.score or 0) if self.tagged else ""
            self._said.append(self.prompter.escape(statement.delta) + tag)

    def transcript(self, more: str = "") -> Transcript:
        """What the model has seen, and then `more`."""
        prompt = self._prompt.prompt if self.may_think else close_thought(self._prompt.prompt)
        return replace(
            self._prompt, prompt=prompt, answer="".join([self.thought, *self._said, more])
        )

    def room(self, more: str = "") -> float:
        """The tokens of prose that fit in the context window after `more`, beside one tag."""
        if self.backend.context_window is None:
            return math.inf
        used = self.prompter.count_tokens(self.transcript(more).text)
        return self.backend.context_window - used - self.tag_tokens

    def check_size(self, texts: Iterable[str]) -> None:
        """Refuse text that is far too long, before time goes into splitting or tokenizing it."""
        window, size = self.backend.context_window, sum(map(len, texts))
        if window is not None and size > window * MOST_CHARACTERS_PER_TOKEN:
            raise ContextWindowError(
                f"The input is too long: {size:,} characters don't fit the model's context "
                f"window of {window:,} tokens."
            )

    def require_room(self, more: str = "", sentences: int = 1) -> None:
        """Raise unless `more` fits in the context window, with the tags of so many sentences."""
        missing = 1 + self.tagged * max(sentences - 1, 0) * self.tag_tokens - self.room(more)
        if missing > 0:
            raise ContextWindowError(
                f"The input is too long for the model's context window of "
                f"{self.backend.context_window:,} tokens: shorten it by {missing:,} tokens or more."
            )
