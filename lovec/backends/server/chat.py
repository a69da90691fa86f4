"""Chat APIs: the server applies its own template, and writes a whole answer in one go."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from lovec.backends.base import Chunk, Transcript
from lovec.backends.server import ollama
from lovec.backends.server.base import ServerBackend
from lovec.backends.server.connection import Json
from lovec.backends.server.errors import ServerError
from lovec.backends.server.replies import least_tokens, read_choice, within
from lovec.backends.server.schema import text_of
from lovec.errors import ContextWindowError
from lovec.text.prompts import Messages, fold_system_messages
from lovec.types.decoding import Decoding

logger = logging.getLogger(__name__)

PATH = "/chat/completions"

_GO_ON = (
    "Go on with your answer from where it stops, in the same format. Repeat nothing. "
    "If it is complete, reply with nothing."
)
_CHOOSE = "Your message broke off. Reply with nothing but its next words, which are one of: {}"

_LIMITS = ("max_completion_tokens", "max_tokens")
"""Both are sent: Ollama reads only the second, and OpenAI's newer models take only the first."""

_SMALLEST_WINDOW = 200


class ChatBackend(ServerBackend):
    """A model behind `/chat/completions`. It learns what the server refuses, and leaves it out."""

    continues_answers = False
    calls_tools = True
    _refused: frozenset[str] = frozenset()

    def continue_text(self, transcript: Transcript, decoding: Decoding) -> AsyncGenerator[Chunk]:
        return self._reply(_with_request(transcript, _GO_ON), decoding)

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        messages = _with_request(transcript, _CHOOSE.format(" | ".join(candidates)))
        return await read_choice(self._reply(messages, Decoding(max_new_tokens=1024)), candidates)

    async def _reply(self, messages: Messages, decoding: Decoding) -> AsyncGenerator[Chunk]:
        """Stream a reply. If the server refuses a field that can be spared, try without it."""
        chosen: Json = self.connection.extra_body | decoding.extra_body
        limit = next(filter(None, map(chosen.get, _LIMITS)), decoding.given.get("max_new_tokens"))
        # Temperature 0 is lovec's default and 1 is the API's, so neither is a choice to insist on.
        needed = set(chosen) if decoding.temperature in (0, 1) else {*chosen, "temperature"}
        without = set(self._refused - needed)
        await ollama.require_room(self.connection, {"messages": messages, "tools": decoding.tools})
        while True:
            fields = _fields(messages, decoding, limit, without)
            body = self.connection.body(fields, decoding.extra_body)
            try:
                async with aclosing(within(limit, self._stream(PATH, body))) as chunks:
                    async for chunk in chunks:
                        self._remember(without)  # Only now are they known to have been the cause.
                        if chunk.usage and not self.context_window:
                            _require_whole_prompt(messages, chunk.usage.input_tokens)
                        yield chunk
                return
            except ServerError as error:
                spare = (body.keys() - needed | {"system"}) - without
                spare -= set(_LIMITS) if not body.keys() >= set(_LIMITS) else set()
                if not (named := [name for name in error.fields if name in spare]):
                    raise
                without.add(named[0])

    def _remember(self, refused: set[str]) -> None:
        for name in sorted(refused - self._refused - {*_LIMITS, "system", "stop"}):
            logger.warning("%s refuses '%s', so it is left out.", self.connection.model, name)
        self._refused |= refused


def _fields(messages: Messages, decoding: Decoding, limit: int | None, without: set[str]) -> Json:
    """Return lovec's fields of a request. Those named in `without` are None."""
    return {
        "messages": fold_system_messages(messages) if "system" in without else messages,
        **dict.fromkeys(_LIMITS, limit),
        "temperature": decoding.temperature,
        "seed": decoding.seed,
        "stop": list(decoding.stop) or None,
        "stream_options": {"include_usage": True},
        "tools": list(decoding.tools) or None,
        "tool_choice": decoding.tool_choice if decoding.tools else None,
        **dict.fromkeys(without),
    }


def _with_request(transcript: Transcript, request: str) -> Messages:
    """Return the chat. A chat API can't resume an answer, so `request` follows a begun one."""
    if not transcript.answer:
        return transcript.messages
    return [
        *transcript.messages,
        {"role": "assistant", "content": transcript.answer.rstrip()},
        {"role": "user", "content": request},
    ]


def _require_whole_prompt(messages: Messages, read: int) -> None:
    """Raise if the server's count of tokens shows that it has cut the prompt to fit its window."""
    if _SMALLEST_WINDOW <= read < 0.8 * sum(least_tokens(text_of(m["content"])) for m in messages):
        raise ContextWindowError(
            f"The server read only {read:,} tokens of a longer prompt, so it has cut the prompt. "
            "Shorten it or raise the server's window. With context_window=, lovec fits passages "
            "to that window and does not go by the server's count."
        )
