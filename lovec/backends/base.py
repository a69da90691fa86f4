"""What an engine must do: continue text, and weigh a few candidate continuations.

Every method runs on lovec's own event loop (`lovec.runtime`) and must not block it.
"""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Protocol

from lovec.answer import Usage
from lovec.prompts import Messages


@dataclass(frozen=True)
class Transcript:
    """A chat and the start of its answer.

    Attributes:
        messages: The chat, for engines that apply the template themselves.
        prompt: The same chat, rendered by the model's template.
        answer: The answer so far, with its tags.
    """

    messages: Messages
    prompt: str
    answer: str = ""

    @property
    def text(self) -> str:
        return self.prompt + self.answer


@dataclass(frozen=True)
class Sampling:
    """How to continue: for how many tokens at most, and how randomly."""

    max_tokens: int
    temperature: float = 0.0
    seed: int | None = None


@dataclass(frozen=True)
class Chunk:
    """The next piece of a continuation.

    Attributes:
        text: The new text; it may be empty.
        cut_off: Set on the last chunk if the token limit ended the continuation.
        logprob: The log-probability of the chunk's token, where the engine has it for free.
        usage: The request's tokens, from an engine whose tokenizer lovec does not have.
    """

    text: str
    cut_off: bool = False
    logprob: float | None = None
    usage: Usage | None = None


class Session(Protocol):
    """The calls for one answer, made one at a time. An engine may keep a cache between them."""

    def continue_text(self, transcript: Transcript, sampling: Sampling) -> AsyncGenerator[Chunk]:
        """Stream the model's continuation. Closing the generator stops the decoding."""

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        """The probability that each candidate comes next. They need not sum to 1."""


class Backend(Protocol):
    """An engine with a model in it.

    Attributes:
        context_window: The most tokens of prompt and answer together, if known.
        steerable: Whether the model can go on from any text as if it had written it. A chat API
            can't, so it writes a whole answer, scores included, in one go.
    """

    context_window: int | None
    steerable: bool

    def session(self) -> Session:
        """A session for a new answer. What it holds is freed with it."""

    async def close(self) -> None:
        """Free the model or the connections."""
