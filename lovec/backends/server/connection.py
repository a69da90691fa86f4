"""Requests to an OpenAI-compatible server: bounded, with the client's retries and our errors."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, SecretStr, ValidationError

from lovec.backends.server.schema import Card, Choice, Reply
from lovec.errors import BackendError, InputError, describe, needs_extra

with needs_extra("server"):
    import openai

Json: TypeAlias = dict[str, Any]


class ServerOptions(BaseModel):
    """How to talk to a server.

    Attributes:
        api_key: By default, the environment's `OPENAI_API_KEY`, if it has one.
        timeout: The longest wait for the server's next bytes, in seconds.
        max_retries: Further tries after a timeout, a failed connection, a 429 or a 5xx.
        max_concurrency: The most requests under way at once.
        context_window: The model's, in tokens. vLLM and llama.cpp tell it themselves.
        extra_body: Fields to add to every request. They override lovec's.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    api_key: SecretStr | None = None
    timeout: float = Field(default=120.0, gt=0)
    max_retries: int = Field(default=2, ge=0)
    max_concurrency: int = Field(default=64, ge=1)
    context_window: int | None = Field(default=None, ge=1)
    extra_body: Json = {}


class RequestRefused(BackendError):
    """The server found fault with the request itself, so another form of it may succeed."""

    reason = ""
    """The server's own words."""


class _Line(NamedTuple):
    client: openai.AsyncOpenAI
    slots: asyncio.Semaphore


class Connection:
    """One model on one server."""

    def __init__(self, base_url: str, model: str, options: ServerOptions) -> None:
        try:
            url = HttpUrl(base_url)
        except ValueError:
            raise InputError("base_url must look like http://127.0.0.1:8000/v1.") from None
        key = options.api_key.get_secret_value() if options.api_key else os.getenv("OPENAI_API_KEY")
        self.model = model
        self.address = f"{url.scheme}://{url.host}:{url.port}{url.path}"  # Without a password.
        self.context_window = options.context_window
        self._key = SecretStr((key or "").strip())
        self._options = options
        self._base_url = SecretStr(base_url)
        self._lines: dict[int, _Line] = {}
        _connections.add(self)

    @property
    def extra_body(self) -> Json:
        return self._options.extra_body

    def with_extras(self, body: Mapping[str, Any]) -> Json:
        """A request's fields as they are sent."""
        fields = {"model": self.model, **body, **self.extra_body}
        return {name: value for name, value in fields.items() if value is not None}

    def token_limit(self, asked: int) -> int:
        """The limit of a request, which `extra_body` may override under either name."""
        limits = map(self.extra_body.get, ("max_completion_tokens", "max_tokens"))
        return next((limit for limit in limits if isinstance(limit, int) and limit > 0), asked)

    async def models(self) -> list[Card]:
        """The server's model cards, or none if it won't list them."""
        with self._reporting():
            try:
                listing: Any = await self._line().client.get("/models", cast_to=object)
            except openai.APIStatusError as error:
                if error.status_code in (403, 404, 405, 501):
                    return []
                raise
            cards = listing if isinstance(listing, list) else listing["data"] or []
            return [Card.model_validate(card) for card in cards if isinstance(card, dict)]

    async def post(self, path: str, body: Mapping[str, Any]) -> Choice:
        """Make a request, and return the choice of the reply."""
        client, slots = self._line()
        async with slots:
            with self._reporting():
                reply: Any = await client.post(path, body=self.with_extras(body), cast_to=object)
                return Choice.model_validate(reply["choices"][0])

    async def stream(self, path: str, body: Mapping[str, Any]) -> AsyncGenerator[Reply]:
        """Yield the events of a reply.

        A task reads ahead, so that a caller who pauses does not hold one of the slots.
        """
        events: asyncio.Queue[Reply | None] = asyncio.Queue()
        reader = asyncio.create_task(self._read(path, body, events))
        reader.add_done_callback(lambda task: task.cancelled() or task.exception())
        reader.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                yield event
            await reader
        finally:
            reader.cancel()

    async def close(self) -> None:
        await self._line().client.close()

    def _line(self) -> _Line:
        """This process's own: after a fork, a shared socket would give it another's replies."""
        if (process := os.getpid()) not in self._lines:
            client = openai.AsyncOpenAI(
                base_url=self._base_url.get_secret_value(),
                api_key=self._key.get_secret_value() or "none",
                timeout=self._options.timeout,
                max_retries=self._options.max_retries,
            )
            self._lines[process] = _Line(client, asyncio.Semaphore(self._options.max_concurrency))
        return self._lines[process]

    async def _read(
        self, path: str, body: Mapping[str, Any], events: asyncio.Queue[Reply | None]
    ) -> None:
        finished = False
        client, slots = self._line()
        async with slots:
            with self._reporting():
                stream: Any = await client.post(
                    path,
                    body=self.with_extras({**body, "stream": True}),
                    cast_to=object,
                    stream=True,
                    stream_cls=openai.AsyncStream[object],
                )
                if stream.response.headers.get("content-type", "").startswith("application/json"):
                    said = (await stream.response.aread()).decode(errors="replace")
                    raise ValueError(f"it was asked for a stream, and sent this instead: {said}")
            with self._reporting("broke off mid-stream"):
                async with stream:
                    async for sent in stream:
                        events.put_nowait(event := Reply.model_validate(sent))
                        choice = event.choice
                        goes_on = choice.text or (choice.delta and choice.delta.text)
                        finished = bool(choice.finish_reason) or (finished and not goes_on)
                if not finished:
                    raise ConnectionError("the connection closed before the answer ended")

    @contextmanager
    def _reporting(self, what: str = "failed") -> Iterator[None]:
        """Name the cause. The original error is left out, since a server may echo the key in it."""
        try:
            yield
        except Exception as error:
            is_refusal, detail = False, f"{type(error).__name__}: {error}"
            if isinstance(error, openai.APIError) and error.body:
                detail += f" {json.dumps(_without_echo(error.body), ensure_ascii=False)}"
            match error:
                case openai.AuthenticationError() | openai.PermissionDeniedError():
                    what = "refused the API key"
                case openai.NotFoundError():
                    what = f"does not know the model '{self.model}', or the path"
                case openai.BadRequestError() | openai.UnprocessableEntityError():
                    is_refusal, what = True, "refused the request"
                case openai.APITimeoutError():
                    what += " with a timeout"
                case ValidationError():
                    what, detail = "sent a reply that is not in OpenAI's format", describe(error)
                case LookupError() | TypeError() | AttributeError():
                    what = "sent a reply that is not in OpenAI's format"
            if key := self._key.get_secret_value():
                detail = detail.replace(key, "***")
            message = f"The server at {self.address} {what}. {detail[:500]}"
            if not is_refusal:
                raise BackendError(message) from None
            refusal = RequestRefused(
                f'{message} (To leave a field out: extra_body={{"field": None}}.)'
            )
            refusal.reason = detail
            raise refusal from None


def _without_echo(body: object) -> object:
    """An error's body, less the copy of the request in which pydantic names every field."""
    if isinstance(body, dict):
        return {name: _without_echo(value) for name, value in body.items() if name != "input"}
    return list(map(_without_echo, body)) if isinstance(body, list) else body


_connections: WeakSet[Connection] = WeakSet()
_inherited: list[_Line] = []


def _set_aside() -> None:
    """Keep the parent's clients alive and unused: collected, they would close its connections."""
    for connection in _connections:
        _inherited.extend(connection._lines.values())
        connection._lines = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_set_aside)
