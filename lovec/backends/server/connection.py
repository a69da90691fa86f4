"""Requests to one model on an OpenAI-compatible server, through the `openai` client."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    ConfigDict,
    HttpUrl,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Secret,
    SecretStr,
    validate_call,
)

from lovec.backends.server.errors import reporting
from lovec.errors import InputError, needs_extra

with needs_extra("client"):
    import openai

Json: TypeAlias = dict[str, Any]

_inherited: list[object] = []
"""Clients from before a fork. If they were collected, they would close the parent's sockets."""


def is_openais(base_url: str) -> bool:
    """Whether the `OPENAI_*` variables of the environment are meant for this server."""
    url, named = urlsplit(base_url), urlsplit(os.getenv("OPENAI_BASE_URL", ""))
    is_openai = url.scheme == "https" and f".{url.hostname}".endswith(".api.openai.com")
    ours, theirs = (
        (one.scheme, one.hostname, one.port or (443 if one.scheme == "https" else 80))
        for one in (url, named)
    )
    return is_openai or ours == theirs


class Connection:
    """One model on one server. It can be shared by tasks, and used on both sides of a fork.

    `ConfidenceLM.from_server` describes the arguments.

    Attributes:
        address: The server's URL without a password or query, for messages.
        reporting: Gives a context manager that raises any error as this server's `BackendError`.
        ollama_window: The window in tokens, if the server is Ollama.
    """

    ollama_window: int | None = None

    @validate_call(config=ConfigDict(hide_input_in_errors=True))
    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: SecretStr | None = None,
        timeout: PositiveFloat = 600,  # A reasoning model may be silent for minutes.
        max_retries: NonNegativeInt = 2,
        max_concurrency: PositiveInt = 64,
        context_window: PositiveInt | None = None,
        extra_body: Mapping[str, Any] = {},
        headers: Mapping[str, SecretStr] = {},
        query: Mapping[str, SecretStr] = {},
    ) -> None:
        try:
            url = HttpUrl(base_url)
        except ValueError:
            raise InputError("base_url must look like http://127.0.0.1:8000/v1.") from None
        self.model, self.context_window, self.extra_body = model, context_window, dict(extra_body)
        self.address = f"{url.scheme}://{url.host}:{url.port}{url.path}"
        added, params = ({n: v.get_secret_value() for n, v in m.items()} for m in (headers, query))
        default_key, withheld = _from_environment(str(url))
        key = (api_key.get_secret_value() if api_key else default_key).strip()
        self.reporting = partial(reporting, self.address, model, Secret([key, *added.values()]))
        self._base_url = Secret(str(url).partition("?")[0].rstrip("/"))
        self._options = Secret[Any](
            {
                "headers": {
                    **dict.fromkeys(withheld, openai.omit),
                    "Authorization": f"Bearer {key}" if key else openai.omit,
                    **added,
                },
                "params": {**dict(url.query_params()), **params},
                "max_retries": max_retries,
                "timeout": openai.Timeout(timeout, connect=10),
                "follow_redirects": not headers,  # They would go to the other host too.
            }
        )
        self._max_concurrency = max_concurrency
        self._clients: dict[int, tuple[openai.AsyncOpenAI, asyncio.Semaphore]] = {}

    def body(self, fields: Mapping[str, Any], extra_body: Mapping[str, Any] = {}) -> Json:
        """Return a request's body: lovec's fields, then the connection's, then the call's."""
        merged = {"model": self.model, **fields, **self.extra_body, **extra_body}
        return {name: value for name, value in merged.items() if value is not None}

    async def request(self, path: str, body: Json | None = None) -> Any:
        """POST `body` to `path`, or GET it if there is no body, and return the reply's JSON."""
        async with aclosing(self.replies(path, body)) as replies:
            return await anext(replies)

    async def replies(
        self, path: str, body: Json | None, *, relayed: bool = False
    ) -> AsyncGenerator[Any]:
        """Yield a reply's JSON, unchecked: each event if `body` has `stream`, or else all at once.

        A task reads ahead, so that a caller who pauses does not count toward `max_concurrency`.

        Args:
            relayed: Whether the request is another client's, which retries and times out itself.
        """
        queue: asyncio.Queue[Any] = asyncio.Queue()
        reader = asyncio.create_task(self._read(path, body, relayed, queue.put_nowait))
        reader.add_done_callback(queue.put_nowait)
        try:
            while (item := await queue.get()) is not reader:
                yield item
            await reader
        finally:
            reader.cancel()

    async def close(self) -> None:
        """Close this process's connections."""
        await self._client()[0].close()

    def _client(self) -> tuple[openai.AsyncOpenAI, asyncio.Semaphore]:
        """Return this process's client. After a fork, a shared socket would mix up replies."""
        if (process := os.getpid()) not in self._clients:
            _inherited.extend(self._clients.values())
            client = openai.AsyncOpenAI(base_url=self.address, api_key="none")
            self._clients = {process: (client, asyncio.Semaphore(self._max_concurrency))}
        return self._clients[process]

    async def _read(
        self, path: str, body: Json | None, relayed: bool, put: Callable[[Any], None]
    ) -> None:
        client, slots = self._client()
        send: Any = client.get if body is None else partial(client.post, body=body)
        base, is_stream = self._base_url.get_secret_value(), bool(body and body.get("stream"))
        patient = {"max_retries": 0, "timeout": openai.Timeout(None, connect=10)}
        async with slots:
            with self.reporting():
                reply = await send(
                    # Ollama's own routes lie beside /v1.
                    (base.removesuffix("/v1") if path.startswith("/api/") else base) + path,
                    cast_to=object,
                    options=self._options.get_secret_value() | (patient if relayed else {}),
                    stream=is_stream,
                    stream_cls=openai.AsyncStream[object],
                )
                if not is_stream:
                    return put(reply)
                if reply.response.headers.get("content-type", "").startswith("application/json"):
                    said = (await reply.response.aread()).decode(errors="replace")
                    raise ValueError(f"it was asked for a stream, and sent this instead: {said}")
            with self.reporting("broke off mid-stream"):
                async with reply:
                    async for event in reply:
                        put(event)


def _from_environment(base_url: str) -> tuple[str, list[str]]:
    """Return a server's default key, and the headers from `OPENAI_*` that it must not be sent."""
    if is_openais(base_url):
        return os.getenv("OPENAI_API_KEY", ""), []
    lines = os.getenv("OPENAI_CUSTOM_HEADERS", "").splitlines()
    return "", ["OpenAI-Organization", "OpenAI-Project", *(x.split(":")[0].strip() for x in lines)]
