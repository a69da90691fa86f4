"""Ollama's own routes. Its OpenAI route cuts a prompt that is too long, and does not say so."""

import json
from collections.abc import Iterable
from contextlib import suppress

from lovec.backends.server.connection import Connection, Json
from lovec.backends.server.errors import PromptTooLongError
from lovec.backends.server.schema import text_of
from lovec.errors import BackendError, ContextWindowError

_TEMPLATE_TOKENS = 256


async def learn_window(connection: Connection, models: Iterable[str]) -> None:
    """If the server is Ollama, have it load the model, and set `connection.ollama_window`."""
    name = (connection.model if ":" in connection.model else f"{connection.model}:latest").lower()
    if name in map(str.lower, models):
        with suppress(BackendError), connection.reporting():
            await connection.request("/api/generate", {"model": name})
            loaded = (await connection.request("/api/ps"))["models"]
            windows = {m["name"].lower(): int(m["context_length"]) for m in loaded}
            connection.ollama_window = windows[name]


async def require_room(connection: Connection, body: Json) -> None:
    """Raise `ContextWindowError` if Ollama would cut the prompt of a chat request.

    Only Ollama can count its tokens. Where they may be too many, it is asked for one token with
    cutting turned off. It caches the prompt, so the real request does not read it again.
    """
    if not (window := connection.ollama_window):
        return
    messages = [
        {
            "role": str(message.get("role")).replace("developer", "system"),
            "content": text_of(message.get("content")) + str(message.get("tool_calls") or ""),
        }
        for message in body["messages"]
    ]
    trial = {"model": connection.model, "messages": messages, "tools": body.get("tools")}
    if len(json.dumps(trial)) + _TEMPLATE_TOKENS > window:
        trial |= {"truncate": False, "stream": False, "options": {"num_predict": 1}}
        try:
            await connection.request("/api/chat", trial)
        except PromptTooLongError:
            raise ContextWindowError(
                f"The input is too long for Ollama's context window of {window:,} tokens. "
                "Shorten it, or start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
            ) from None
