"""Requests to an OpenAI-compatible server: bounded, with the client's retries and our errors."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, SecretStr

from lovec.errors import BackendError, InputError, needs_extra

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
        self._extra_body = options.extra_body
        self._slots = asyncio.Semaphore(options.max_concurrency)
        self._client = openai.AsyncOpenAI(
            base_url=base_url,
            api_key=self._key.get_secret_value() or "none",
            timeout=options.timeout,
            max_retries=options.max_retries,
        )

    async def models(self) -> list[Json]:
        """The server's model cards, or none if it won't list them."""
        with self._reporting():
            try:
                listing: Any = await self._client.get("/models", cast_to=object)
            except openai.APIStatusError as error:
                if error.status_code in (403, 404, 405, 501):
                    return []
                raise
            return list(listing if isinstance(listing, list) else listing["data"])

    async def post(self, path: str, body: Mapping[str, Any]) -> Json:
        """Make a request, and return the first choice of the reply."""
        async with self._slots:
            with self._reporting():
                reply: Any = await self._client.post(path, body=self._body(body), cast_to=object)
                return dict(reply["choices"][0])

    async def stream(self, path: str, body: Mapping[str, Any]) -> AsyncGenerator[Json]:
        """Yield the first choice of each event, with the event's `usage` added.

        A task reads ahead, so that a caller who pauses does not hold one of the slots.
        """
        events: asyncio.Queue[Json | None] = asyncio.Queue()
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
        await self._client.close()

    async def _read(
        self, path: str, body: Mapping[str, Any], events: asyncio.Queue[Json | None]
    ) -> None:
        finished = False
        async with self._slots:
            with self._reporting():
                stream: Any = await self._client.post(
                    path,
                    body=self._body({**body, "stream": True}),
                    cast_to=object,
                    stream=True,
                    stream_cls=openai.AsyncStream[object],
                )
            with self._reporting("broke off mid-stream"):
                async with stream:
                    async for event in stream:
                        (choice,) = event.get("choices") or [{}]
                        finished = finished or bool(choice.get("finish_reason"))
                        events.put_nowait({**choice, "usage": event.get("usage")})
                if not finished:
                    raise ConnectionError("the connection closed before the answer ended")

    def _body(self, body: Mapping[str, Any]) -> Json:
        fields = {"model": self.model, **body, **self._extra_body}
        return {name: value for name, value in fields.items() if value is not None}

    @contextmanager
    def _reporting(self, what: str = "failed") -> Iterator[None]:
        """Name the cause. The original error is left out, since a server may echo the key in it."""
        try:
            yield
        except Exception as error:
            kind = BackendError
            match error:
                case openai.AuthenticationError() | openai.PermissionDeniedError():
                    what = "refused the API key"
                case openai.NotFoundError():
                    what = f"does not know the model '{self.model}', or the path"
                case openai.BadRequestError() | openai.UnprocessableEntityError():
                    kind, what = RequestRefused, "refused the request"
                case openai.APITimeoutError():
                    what += " with a timeout"
                case LookupError() | TypeError() | AttributeError():
                    what = "sent a reply that is not in OpenAI's format"
            detail = f"{type(error).__name__}: {error}"
            if key := self._key.get_secret_value():
                detail = detail.replace(key, "***")
            raise kind(f"The server at {self.address} {what}. {detail[:500]}") from None
