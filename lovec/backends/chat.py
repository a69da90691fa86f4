"""Chat-only APIs: the model is asked for tags, and its digits are read from the text."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Self

from lovec.backends.base import Backend, Chunk, Transcript
from lovec.backends.connection import Connection, RequestRefused
from lovec.backends.replies import read_choice
from lovec.text.prompts import Messages, fold_system_messages
from lovec.types.answer import Usage
from lovec.types.decoding import Decoding

_GO_ON = (
    "Go on with your answer from where it stops, in the same format. Repeat nothing. "
    "If it is complete, reply with nothing."
)
_CHOOSE = "Your message broke off. Reply with nothing but its next words, which are one of: {}"
_TOKENS_TO_CHOOSE = 1024  # A reasoning model thinks first.


class ChatBackend(Backend):
    """A model behind `/chat/completions`."""

    continues_answers = False

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.context_window = connection.context_window
        self._has_system_role = True

    def session(self) -> Self:
        return self

    async def close(self) -> None:
        await self.connection.close()

    def continue_text(self, transcript: Transcript, decoding: Decoding) -> AsyncGenerator[Chunk]:
        return self._reply(_with_request(transcript, _GO_ON), decoding)

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        messages = _with_request(transcript, _CHOOSE.format(" | ".join(candidates)))
        chunks = self._reply(messages, Decoding(max_new_tokens=_TOKENS_TO_CHOOSE))
        return read_choice("".join([chunk.text async for chunk in chunks]), candidates)

    async def _reply(self, messages: Messages, decoding: Decoding) -> AsyncGenerator[Chunk]:
        if self._has_system_role:
            try:
                async with aclosing(self._stream(messages, decoding)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
            except RequestRefused as error:
                if "system" not in str(error).lower():
                    raise
        async with aclosing(self._stream(fold_system_messages(messages), decoding)) as chunks:
            async for chunk in chunks:
                self._has_system_role = False  # Only now is it known to have been the cause.
                yield chunk

    async def _stream(self, messages: Messages, decoding: Decoding) -> AsyncGenerator[Chunk]:
        body = {
            "messages": messages,
            "max_completion_tokens": decoding.max_new_tokens,
            "temperature": decoding.temperature,
            "seed": decoding.seed,
            "stream_options": {"include_usage": True},
        }
        cut_off, usage = False, None
        async with aclosing(self.connection.stream("/chat/completions", body)) as events:
            async for event in events:
                delta = event.get("delta") or {}
                text = delta.get("content") or delta.get("refusal")
                if isinstance(text, list):  # Typed parts, of which only some are the answer.
                    text = "".join(part["text"] for part in text if part.get("type") == "text")
                if text:
                    yield Chunk(text)
                cut_off = cut_off or event.get("finish_reason") in ("length", "content_filter")
                if counts := event["usage"]:
                    usage = Usage(
                        input_tokens=counts.get("prompt_tokens") or 0,
                        output_tokens=counts.get("completion_tokens") or 0,
                    )
        yield Chunk("", cut_off=cut_off, usage=usage)


def _with_request(transcript: Transcript, request: str) -> Messages:
    """The chat. A chat API can't resume an answer, so a begun one is followed by a request."""
    if not transcript.answer:
        return transcript.messages
    return [
        *transcript.messages,
        {"role": "assistant", "content": transcript.answer.rstrip()},
        {"role": "user", "content": request},
    ]
