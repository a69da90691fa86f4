"""The server's routes."""

import json
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException

from lovec import runtime
from lovec.cli.options import Setup
from lovec.cli.server.errors import ApiError, respond
from lovec.cli.server.proxy import relay
from lovec.cli.server.replies import Json, Presenter, events, replies
from lovec.cli.server.requests import ChatRequest, ScoreRequest
from lovec.errors import InputError, LovecError
from lovec.types.decoding import Decoding
from lovec.types.passage import to_passages

PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-cache",
}


async def _until_sent() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


async def _page(request: Request) -> Response:
    file, kind = PAGE_FILES[request.url.path]
    return FileResponse(Path(__file__).parent / "page" / file, 200, _PAGE_HEADERS, kind)


async def _replies(
    request: ChatRequest, setup: Setup, defaults: Mapping[str, Any], name: str, mark_below: float
) -> AsyncGenerator[Json]:
    """Return a generator of the whole reply to a chat request, or of its chunks."""
    wants_json = Decoding.parse({"extra_body": request.model_extra}).wants_json
    model = setup.lm.model
    is_plain_chat = model.calls_tools and setup.documents is None
    if is_plain_chat or (wants_json and getattr(model.backend, "is_server", False)):
        chat, passages = None, list(to_passages(request.context))
        with suppress(InputError):  # What the scorer can't read, such as a picture, has no scores.
            chat = request.chat
        if chat and setup.documents is not None:
            passages = await runtime.in_thread(setup.passages_for, chat, "", passages)
        body, scored = request.forwarded(defaults), None if wants_json else chat
        return runtime.aiterate(relay(setup.lm, body, scored, passages, mark_below))
    options = request.options(defaults, model)
    stream = setup.answerer.astream(request.chat, context=request.context, **options)
    presenter = Presenter(mark_below, cites=setup.documents is not None)
    usage = bool((request.stream_options or {}).get("include_usage"))
    return replies(stream, presenter, name, is_stream=bool(request.stream), with_usage=usage)


def create_app(setup: Setup, decoding: Mapping[str, Any], mark_below: float = 0) -> FastAPI:
    """Return the application for one model, which answers whatever model a request names.

    It checks no key and sets no limit: `Guard` does that.

    Args:
        decoding: The `temperature` and `max_new_tokens` that flags set.
        mark_below: The default of a request's `mark_below`.
    """
    app = FastAPI(openapi_url=None)
    for path in PAGE_FILES:
        app.add_route(path, _page)
    for kind in (LovecError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, respond)
    name = Path(setup.lm.name).resolve().name if os.path.isdir(setup.lm.name) else setup.lm.name
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "lovec"}

    @app.get("/health")
    async def health() -> Json:
        return {"status": "ok"}

    @app.get("/v1/models")
    async def models() -> Json:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{wanted:path}")
    async def model(wanted: str) -> Json:
        if wanted != name:
            raise ApiError(404, f"This server's only model is {name}.", "model_not_found")
        return card

    @app.post("/v1/chat/completions")
    async def chat(
        request: ChatRequest, stack: Annotated[AsyncExitStack, Depends(_until_sent)]
    ) -> Response:
        marking = mark_below if request.mark_below is None else request.mark_below
        parts = await _replies(request, setup, decoding, name, marking)
        await stack.enter_async_context(aclosing(parts))
        first = await anext(parts)  # Until then, a failure can still have its own status.
        if not request.stream:
            return Response(json.dumps(first), media_type="application/json")
        return StreamingResponse(
            events(first, parts),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
        )

    @app.post("/v1/score")
    async def score(request: ScoreRequest) -> Response:
        chat, text, given = request.chat, request.text, to_passages(request.context)
        whole = text if isinstance(text, str) else "\n".join(text)
        passages = await runtime.in_thread(setup.passages_for, chat, whole, given)
        answer = await setup.lm.atag(chat, text, context=passages)
        fields = await runtime.in_thread(lambda: answer.to_dict(compact=True))
        return JSONResponse({"model": name, **fields})

    return app
