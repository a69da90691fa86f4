"""The checks on every request: its key, its size, the queue, and whether its client is there."""

import asyncio
import hmac
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lovec.cli.server.errors import ApiError

_SECONDS_FOR_A_BODY = 30
_SECONDS_TO_READ = 10
_LOCAL_HOST = re.compile(r"(?:localhost|127(?:\.\d+){3}|\[::1\])(?::\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Limits:
    """The flags of `lovec serve`. `is_local` says that it listens on loopback."""

    api_key: str | None = field(repr=False)
    max_body: int
    max_active: int
    max_queue: int
    is_local: bool


class Guard:
    """ASGI middleware that enforces `limits`. Only POST requests count toward the queue.

    Args:
        public: The paths that anyone may GET.
    """

    def __init__(self, app: ASGIApp, limits: Limits, public: Collection[str]) -> None:
        self.app, self.limits, self.public = app, limits, public
        self._admitted = 0
        self._places = asyncio.Semaphore(limits.max_active)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        try:
            if request.method != "GET" or scope["path"] not in self.public:
                self._check_caller(request.headers)
            if request.method != "POST":
                return await self.app(scope, receive, send)
            body = await self._read(request)
            if self._admitted >= self.limits.max_active + self.limits.max_queue:
                raise ApiError(429, "The queue is full. Try again shortly.", "queue_full")
        except ApiError as error:
            return await error.response()(scope, receive, send)
        except ClientDisconnect:
            return None
        self._admitted += 1
        try:
            await self._run_while_connected(scope, body, receive, send)
        finally:
            self._admitted -= 1

    def _check_caller(self, headers: Headers) -> None:
        if key := self.limits.api_key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode("latin-1"), key.strip().encode())
            if not matches or scheme.lower() != "bearer":
                raise ApiError(401, "The API key is missing or wrong.", "invalid_api_key")
        elif self.limits.is_local and not _LOCAL_HOST.fullmatch(headers.get("host", "localhost")):
            # Else a web page could point its own name at 127.0.0.1, and read the documents.
            raise ApiError(403, "To be reached under this host name, the server needs an API key.")

    async def _read(self, request: Request) -> bytes:
        most = self.limits.max_body
        too_large = ApiError(413, f"The body has over {most:,} bytes.", "request_too_large")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for part in request.stream():
                    body += part
                    if len(body) > most:
                        raise too_large
        except TimeoutError:
            raise ApiError(408, "The body took too long to arrive.") from None
        return bytes(body)

    async def _run_while_connected(
        self, scope: Scope, body: bytes, receive: Receive, send: Send
    ) -> None:
        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait({"type": "http.request", "body": body})

        async def send_or_drop(message: Message) -> None:
            """Sending waits only for a client that has let the socket's buffers fill up."""
            timer = asyncio.get_running_loop().call_later(_SECONDS_TO_READ, gone.cancel)
            await send(message)
            timer.cancel()

        async def run() -> None:
            async with self._places:
                await self.app(scope, replay.get, send_or_drop)

        work = asyncio.ensure_future(run())
        gone = asyncio.ensure_future(receive())  # After the body, only a disconnect can come.
        try:
            await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()
