"""Requests to one model on an OpenAI-compatible server, through the `openai` client."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, SecretStr

from lovec.backends.server.errors import ServerError, reporting
from lovec.backends.server.schema import Card, Reply
from lovec.errors import InputError, needs_extra

with needs_extra("client"):
    import openai

Json: TypeAlias = dict[str, Any]
_Client: TypeAlias = tuple[openai.AsyncOpenAI, asyncio.Semaphore]

_inherited: list[_Client] = []
"""Clients from before a fork. If they were collected, they would close the parent's sockets."""


class ServerOptions(BaseModel):
    """How to talk to a server. `ConfidenceLM.from_server` describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    api_key: SecretStr | None = None
    timeout: float = Field(default=600.0, gt=0)  # A reasoning model may be silent for minutes.
    max_retries: int = Field(default=2, ge=0)
    max_concurrency: int = Field(default=64, ge=1)
    context_window: int | None = Field(default=None, ge=1)
    extra_body: Json = {}
    headers: dict[str, SecretStr] = {}
    query: dict[str, SecretStr] = {}


def is_openais(url: HttpUrl) -> bool:
    """Whether the `OPENAI_*` variables of the environment are meant for the server at `url`."""
    if url.scheme == "https" and f".{url.host}".endswith(".api.openai.com"):
        return True
    named = urlsplit(os.getenv("OPENAI_BASE_URL", ""))
    port = named.port or (443 if named.scheme == "https" else 80)
    host = (url.host or "").strip("[]")
    return (url.scheme, host, url.port) == (named.scheme, named.hostname, port)


class Connection:
    """One model on one server. It can be shared by tasks, and used on both sides of a fork.

    Attributes:
        address: The server's URL without a password or query, for messages.
        ollama_window: The window in tokens, if the server is Ollama.
    """

    ollama_window: int | None = None

    def __init__(self, base_url: str, model: str, options: ServerOptions) -> None:
        try:
            url = HttpUrl(base_url)
        except ValueError:
            raise InputError("base_url must look like http://127.0.0.1:8000/v1.") from None
        self.model, self.options = model, options
        self.address = f"{url.scheme}://{url.host}:{url.port}{url.path}"
        self._base_url = SecretStr(str(url).partition("?")[0].rstrip("/"))
        self._query = {name: SecretStr(value) for name, value in url.query_params()} | options.query
        self._is_openais = is_openais(url)
        default_key = os.getenv("OPENAI_API_KEY", "") if self._is_openais else ""
        key = options.api_key.get_secret_value() if options.api_key else default_key
        self._key = SecretStr(key.strip())
        self._clients: dict[int, _Client] = {}

    def body(self, fields: Mapping[str, Any], extra_body: Mapping[str, Any]) -> Json:
        """Return a request's body: lovec's fields, then the connection's, then the call's."""
        merged = {"model": self.model, **fields, **self.options.extra_body, **extra_body}
        return {name: value for name, value in merged.items() if value is not None}

    async def models(self) -> list[Card]:
        """Return the server's model cards, or none if it won't list them."""
        try:
            listing = await self.request("/models")
        except ServerError as error:
            if error.status == 401:
                raise
            return []
        cards = listing.get("data") if isinstance(listing, dict) else listing
        cards = cards if isinstance(cards, list) else []
        return [Card.model_validate(card) for card in cards if isinstance(card, dict)]

    async def request(self, path: str, body: Json | None = None, *, relayed: bool = False) -> Any:
        """POST `body` to `path`, or GET it if there is no body, and return the reply's JSON.

        Args:
            relayed: Whether the request is another client's, which retries and times out itself.
        """
        client, slots = self._client()
        send = client.get if body is None else partial(client.post, body=body)
        async with slots:
            with self.reporting():
                return await send(self._url(path), cast_to=object, options=self._sending(relayed))

    async def events(self, path: str, body: Json, *, relayed: bool = False) -> AsyncGenerator[Any]:
        """Yield the JSON of each event of a streamed reply, unchecked.

        A task reads ahead, so that a caller who pauses does not count toward `max_concurrency`.
        """
        queue: asyncio.Queue[list[Any]] = asyncio.Queue()  # An event each, and none at the end.
        reader = asyncio.create_task(self._read(path, body, relayed, queue))
        reader.add_done_callback(lambda task: task.cancelled() or task.exception())
        reader.add_done_callback(lambda _: queue.put_nowait([]))
        try:
            while item := await queue.get():
                yield item[0]
            await reader
        finally:
            reader.cancel()

    async def stream(self, path: str, body: Json) -> AsyncGenerator[Reply]:
        """Yield the checked events of a streamed reply, and raise if it has no proper end."""
        finished = False
        async with aclosing(self.events(path, body)) as events:
            async for sent in events:
                with self.reporting():
                    choice = (event := Reply.model_validate(sent)).choice
                goes_on = choice.text or (choice.delta and choice.delta.text)
                finished = bool(choice.finish_reason) or (finished and not goes_on)
                yield event
        with self.reporting("broke off mid-stream"):
            if not finished:
                raise ConnectionError("the connection closed before the answer ended")

    async def close(self) -> None:
        """Close this process's connections."""
        await self._client()[0].close()

    def reporting(self, cause: str = "failed") -> Any:
        """Return a context manager that raises any error as this server's `BackendError`."""
        secrets = [s.get_secret_value() for s in (self._key, *self.options.headers.values())]
        return reporting(self.address, self.model, secrets, cause)

    def _client(self) -> _Client:
        """Return this process's client. After a fork, a shared socket would mix up replies."""
        if (process := os.getpid()) not in self._clients:
            _inherited.extend(self._clients.values())
            client = openai.AsyncOpenAI(
                base_url=self._base_url.get_secret_value(),
                api_key=self._key.get_secret_value() or "none",
            )
            self._clients = {process: (client, asyncio.Semaphore(self.options.max_concurrency))}
        return self._clients[process]

    def _url(self, path: str) -> str:
        """Return the URL of a route. Ollama's own, under `/api`, lie beside `/v1`."""
        base = self._base_url.get_secret_value()
        return (base.removesuffix("/v1") if path.startswith("/api/") else base) + path

    def _sending(self, relayed: bool) -> openai.RequestOptions:
        """Return a request's options. Headers from `OPENAI_*` may be keys, and stay with OpenAI."""
        headers: dict[str, Any] = {}
        if not self._is_openais:
            lines = os.getenv("OPENAI_CUSTOM_HEADERS", "").splitlines()
            names = [line.partition(":")[0].strip() for line in lines]
            headers = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], openai.omit)
            key = self._key.get_secret_value()
            headers["Authorization"] = f"Bearer {key}" if key else openai.omit
        return {
            "headers": headers | _revealed(self.options.headers),
            "params": _revealed(self._query),
            "max_retries": 0 if relayed else self.options.max_retries,
            "timeout": openai.Timeout(None if relayed else self.options.timeout, connect=10),
            "follow_redirects": not self.options.headers,  # They would go to the other host too.
        }

    async def _read(self, path: str, body: Json, relayed: bool, queue: asyncio.Queue[Any]) -> None:
        client, slots = self._client()
        async with slots:
            with self.reporting():
                stream: Any = await client.post(
                    path,
                    body={**body, "stream": True},
                    cast_to=object,
                    options=self._sending(relayed),
                    stream=True,
                    stream_cls=openai.AsyncStream[object],
                )
                if stream.response.headers.get("content-type", "").startswith("application/json"):
                    said = (await stream.response.aread()).decode(errors="replace")
                    raise ValueError(f"it was asked for a stream, and sent this instead: {said}")
            with self.reporting("broke off mid-stream"):
                async with stream:
                    async for sent in stream:
                        queue.put_nowait([sent])


def _revealed(secrets: Mapping[str, SecretStr]) -> Json:
    return {name: secret.get_secret_value() for name, secret in secrets.items()}
