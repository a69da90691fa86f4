"""The checks on every request: its key, its size, the queue, and whether its client is there."""

import asyncio
import hmac
import re
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lovec.cli.server.errors import ApiError, respond
from lovec.cli.server.routes import PAGE_FILES

_SECONDS_FOR_A_BODY = 30
_SECONDS_TO_READ = 10
_LOCAL_HOST = re.compile(r"(?:localhost|127(?:\.\d+){3}|\[::1\])(?::\d+)?", re.IGNORECASE)


class Guard:
    """An ASGI application for HTTP that holds requests to `lovec serve`'s flags.

    Anyone may GET the page and `/health`. Only POST requests count toward the queue.

    Args:
        app: Gets the requests that pass.
        is_local: Whether the server listens on loopback.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        api_key: str | None,
        max_body: int,
        max_active: int,
        max_queue: int,
        is_local: bool,
    ) -> None:
        self._app, self._key, self._max_body, self._is_local = app, api_key, max_body, is_local
        self._admitted = asyncio.Semaphore(max_active + max_queue)
        self._active = asyncio.Semaphore(max_active)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            if request.method != "GET" or scope["path"] not in ("/health", *PAGE_FILES):
                self._check_caller(request.headers)
            if request.method != "POST":
                return await self._app(scope, receive, send)
            with suppress(ClientDisconnect):
                body = await self._read(request)
                if self._admitted.locked():
                    raise ApiError(429, "The queue is full. Try again shortly.", "queue_full")
                async with self._admitted:
                    await self._run_while_connected(scope, body, receive, send)
        except ApiError as error:
            await (await respond(request, error))(scope, receive, send)

    def _check_caller(self, headers: Headers) -> None:
        if self._key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            same = hmac.compare_digest(given.strip().encode("latin-1"), self._key.strip().encode())
            if not same or scheme.lower() != "bearer":
                raise ApiError(401, "The API key is missing or wrong.", "invalid_api_key")
        elif self._is_local and not _LOCAL_HOST.fullmatch(headers.get("host", "localhost")):
            # Else a web page could point its own name at 127.0.0.1, and read the documents.
            raise ApiError(403, "To be reached under this host name, the server needs an API key.")

    async def _read(self, request: Request) -> bytes:
        """Return the body. One that is declared as too large is refused before any of it comes."""
        body, parts = bytearray(), request.stream()
        declared = int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                while max(len(body), declared) <= self._max_body:
                    if not (part := await anext(parts)):  # The last part is empty.
                        return bytes(body)
                    body += part
        except TimeoutError:
            raise ApiError(408, "The body took too long to arrive.") from None
        raise ApiError(413, f"The body has over {self._max_body:,} bytes.", "request_too_large")

    async def _run_while_connected(
        self, scope: Scope, body: bytes, receive: Receive, send: Send
    ) -> None:
        """Run the application in its turn, and cancel it if the client leaves or stops reading."""
        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait({"type": "http.request", "body": body})

        async def send_or_drop(message: Message) -> None:
            """Sending waits only for a client that has let the socket's buffers fill up."""
            timer = asyncio.get_running_loop().call_later(_SECONDS_TO_READ, work.cancel)
            await send(message)
            timer.cancel()

        async def run() -> None:
            async with self._active:
                await self._app(scope, replay.get, send_or_drop)

        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(run())
            gone = asyncio.ensure_future(receive())  # After the body, only a disconnect can come.
            gone.add_done_callback(lambda _: work.cancel())
            work.add_done_callback(lambda _: gone.cancel())
