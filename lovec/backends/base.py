"""What an engine must do: continue text, and weigh a few candidate continuations.

Every method runs on lovec's own event loop (`lovec.runtime`) and must not block it.
"""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from lovec.text.candidates import Tokens
from lovec.text.prompts import Messages
from lovec.types.answer import Usage
from lovec.types.decoding import Decoding

if TYPE_CHECKING:
    import numpy as np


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
class Chunk:
    """The next piece of a continuation.

    Attributes:
        text: The new text; it may be empty.
        cut_off: Set on the last chunk if the token limit ended the continuation.
        logprob: The log-probability of the chunk's token, where the engine has it for free.
        usage: The request's tokens, from an engine whose tokenizer lovec does not have.
        thought: Whether the server has sent thoughts apart from the text.
        tool_calls: The reply's whole tool calls, in OpenAI's form.
        finish_reason: The server's own word for why the reply ended.
    """

    text: str
    cut_off: bool = False
    logprob: float | None = None
    usage: Usage | None = None
    thought: bool = False
    tool_calls: Sequence[dict[str, Any]] = ()
    finish_reason: str | None = None


class Session(Protocol):
    """The calls for one answer, made one at a time. An engine may keep a cache between them."""

    def continue_text(self, transcript: Transcript, decoding: Decoding) -> AsyncGenerator[Chunk]:
        """Stream the model's continuation. Closing the generator stops the decoding."""

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        """The probability that each candidate comes next. They need not sum to 1."""


@runtime_checkable
class OpenSession(Session, Protocol):
    """A session on a model in this process, whose insides can be read.

    These calls may come between two chunks of `continue_text`, which then goes on unaffected.
    Tokens that the session has already read or written are not computed again.
    """

    async def states(self, tokens: Tokens, start: int) -> "np.ndarray":
        """The float32 (token, layer, width) states of `tokens[start:]`, at the backend's `layers`.

        Layer n is the residual stream after n blocks. The last has the final norm applied.
        """

    async def token_logprobs(self, tokens: Tokens, start: int) -> list[float]:
        """The log-probability of each of `tokens[start:]`, given those before it."""


class Backend(Protocol):
    """An engine with a model in it.

    Attributes:
        context_window: The most tokens of prompt and answer together, if known.
        continues_answers: Whether the model can go on from any text as if it had written it.
            A chat API can't, so it writes a whole answer, scores included, in one go.
        calls_tools: Whether it passes on a `Decoding`'s tools, and the model's calls of them.
        is_server: Whether it sends a `Decoding`'s `extra_body` on.
        unopened_closer: The marker with which its last reply ended a thought that it had not
            opened, as happens when the server's template opens it. The writer keeps this.
    """

    context_window: int | None
    continues_answers: bool
    calls_tools: bool = False
    is_server: bool = False
    unopened_closer: str | None = None

    def session(self) -> Session:
        """A session for a new answer. What it holds is freed with it."""

    async def close(self) -> None:
        """Free the model or the connections."""
