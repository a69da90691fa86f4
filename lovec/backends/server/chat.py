"""Chat APIs: the server applies its own template, and writes a whole answer in one go."""

import logging
import re
import uuid
import warnings
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Self

from lovec.backends.base import Backend, Chunk, Transcript
from lovec.backends.server.connection import Connection, Json, RequestRefused
from lovec.backends.server.replies import choose, is_cut_off, least_tokens, within
from lovec.backends.server.schema import CallPart
from lovec.errors import BackendError
from lovec.text.prompts import Messages, fold_system_messages
from lovec.types.answer import Usage
from lovec.types.decoding import Decoding

logger = logging.getLogger(__name__)

_GO_ON = (
    "Go on with your answer from where it stops, in the same format. Repeat nothing. "
    "If it is complete, reply with nothing."
)
_CHOOSE = "Your message broke off. Reply with nothing but its next words, which are one of: {}"
_TOKENS_TO_CHOOSE = 1024  # A reasoning model thinks first.

_LIMITS = ("max_completion_tokens", "max_tokens")
"""Both are sent: Ollama reads only the second, and OpenAI's newer models take only the first."""

_SYSTEM_ROLE = "system"
_REFUSABLE = {
    **{name: name for name in (*_LIMITS, "temperature", "seed", _SYSTEM_ROLE)},
    "stream_options": "stream_options|include_usage",
}
"""What a request can do without, and the words by which a refusal names it."""

_SMALLEST_WINDOW = 200


class ChatBackend(Backend):
    """A model behind `/chat/completions`. It learns what the server refuses, and leaves it out."""

    continues_answers = False
    calls_tools = True

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.context_window = connection.context_window
        self._refused: frozenset[str] = frozenset()

    def session(self) -> Self:
        return self

    async def close(self) -> None:
        await self.connection.close()

    def continue_text(self, transcript: Transcript, decoding: Decoding) -> AsyncGenerator[Chunk]:
        return self._reply(_with_request(transcript, _GO_ON), decoding)

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        messages = _with_request(transcript, _CHOOSE.format(" | ".join(candidates)))
        chunks = self._reply(messages, Decoding(max_new_tokens=_TOKENS_TO_CHOOSE))
        return await choose(chunks, candidates)

    async def _reply(self, messages: Messages, decoding: Decoding) -> AsyncGenerator[Chunk]:
        limit = self.connection.token_limit(decoding.max_new_tokens)
        without = self._refused
        while True:
            body = _body(messages, decoding, limit, without)
            try:
                async with aclosing(within(limit, self._stream(body))) as chunks:
                    async for chunk in chunks:
                        self._remember(without)  # Only now are they known to have been the cause.
                        yield chunk
                return
            except RequestRefused as error:
                if (part := self._blamed(error, body, without)) is None:
                    raise
                without |= {part}

    def _blamed(self, error: RequestRefused, body: Json, without: frozenset[str]) -> str | None:
        """The first part of the request that a refusal names, if it can be left out."""
        sent = self.connection.with_extras(body)
        spare = (sent.keys() - self.connection.extra_body.keys()) | {_SYSTEM_ROLE}
        if not all(name in sent for name in _LIMITS):
            spare -= set(_LIMITS)
        if body["temperature"]:  # The caller chose it.
            spare.discard("temperature")
        named = [
            (found.start(), part)
            for part in spare & _REFUSABLE.keys() - without
            if (found := re.search(_REFUSABLE[part], error.reason, re.IGNORECASE))
        ]
        return min(named)[1] if named else None

    def _remember(self, refused: frozenset[str]) -> None:
        for part in sorted(refused - self._refused - {*_LIMITS, _SYSTEM_ROLE}):
            logger.warning("%s refuses '%s', so it is left out.", self.connection.model, part)
        self._refused |= refused

    async def _stream(self, body: Json) -> AsyncGenerator[Chunk]:
        cut_off, thought, usage = False, False, None
        calls: list[CallPart] = []
        async with aclosing(self.connection.stream("/chat/completions", body)) as events:
            async for event in events:
                if delta := event.choice.delta:
                    thought = thought or delta.thinks
                    calls += delta.tool_calls or ()
                    if delta.text:
                        yield Chunk(delta.text)
                elif event.choice.text or (event.choice.message and event.choice.message.text):
                    raise BackendError("The server sent text outside a stream's field 'delta'.")
                cut_off = is_cut_off(event.choice.finish_reason) or cut_off
                if counts := event.usage:
                    usage = Usage(
                        input_tokens=counts.prompt_tokens or 0,
                        output_tokens=counts.completion_tokens or 0,
                    )
        if usage:
            _warn_if_cut(body["messages"], usage.input_tokens)
        yield Chunk("", cut_off=cut_off, usage=usage, thought=thought, tool_calls=_join(calls))


def _body(messages: Messages, decoding: Decoding, limit: int, without: frozenset[str]) -> Json:
    body: Json = {
        "messages": fold_system_messages(messages) if _SYSTEM_ROLE in without else messages,
        **dict.fromkeys(_LIMITS, limit),
        "seed": decoding.seed,
        "stream_options": {"include_usage": True},
        "tools": list(decoding.tools) or None,
        "tool_choice": decoding.tool_choice if decoding.tools else None,
    }
    is_sent = decoding.temperature or "temperature" not in without
    kept = {name: value for name, value in body.items() if name not in without}
    return {**kept, "temperature": decoding.temperature if is_sent else None}


def _with_request(transcript: Transcript, request: str) -> Messages:
    """The chat. A chat API can't resume an answer, so a begun one is followed by a request."""
    if not transcript.answer:
        return transcript.messages
    return [
        *transcript.messages,
        {"role": "assistant", "content": transcript.answer.rstrip()},
        {"role": "user", "content": request},
    ]


def _join(parts: Sequence[CallPart]) -> list[Json]:
    """Whole tool calls from their pieces. Not every server numbers them, or numbers them right."""
    calls: list[Json] = []
    by_index: dict[int | None, Json] = {}
    for part in parts:
        call = by_index.get(part.index)
        if call is None or (part.id and part.id != call["id"]):
            call = by_index[part.index] = {
                "id": part.id or f"call_{uuid.uuid4().hex[:24]}",
                "type": "function",
                "function": {"name": "", "arguments": ""},
            }
            calls.append(call)
        call.update(part.model_extra or {})
        if part.function:
            call["function"]["name"] = part.function.name or call["function"]["name"]
            call["function"]["arguments"] += part.function.arguments or ""
    if not all(call["function"]["name"] for call in calls):
        raise BackendError("The server sent a tool call that names no tool.")
    return calls


def _warn_if_cut(messages: Messages, read: int) -> None:
    """Ollama cuts a prompt that is too long for its window, and only its count of tokens tells."""
    if _SMALLEST_WINDOW <= read < 0.8 * sum(least_tokens(m["content"]) for m in messages):
        warnings.warn(
            f"The server read only {read:,} tokens of a longer prompt, so it has cut the prompt. "
            "Raise its context window (Ollama: OLLAMA_CONTEXT_LENGTH), and pass context_window=.",
            RuntimeWarning,
            stacklevel=1,
        )
