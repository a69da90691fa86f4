"""The server's routes."""

import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException

from lovec import runtime
from lovec.cli.options import Setup
from lovec.cli.server.errors import ApiError, to_api_error
from lovec.cli.server.guard import Guard, Limits
from lovec.cli.server.replies import Json, completion, events
from lovec.cli.server.requests import ChatRequest, ScoreRequest
from lovec.errors import LovecError
from lovec.generation.loop import check_taggable
from lovec.types.passage import to_passages


async def _until_sent() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


async def _report(_: Request, error: Exception) -> Response:
    return to_api_error(error).response()


def create_app(setup: Setup, decoding: Mapping[str, Any], limits: Limits) -> FastAPI:
    """The application for one model, which answers whatever model a request names."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard, limits=limits)
    for kind in (ApiError, LovecError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _report)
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
        options = request.decoding(decoding)
        stream = setup.answerer.astream(request.chat, context=request.context, **options)
        await stack.enter_async_context(aclosing(stream))
        if not request.stream:
            return JSONResponse(completion(await stream.collect(), name))
        first = await anext(stream, None)  # Until then, a failure can still have its own status.
        with_usage = bool(request.stream_options and request.stream_options.include_usage)
        return StreamingResponse(
            events(first, stream, name, with_usage=with_usage),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
        )

    @app.post("/v1/score")
    async def score(request: ScoreRequest) -> Response:
        chat, text = request.chat, check_taggable(request.text)
        question = " ".join([m["content"] for m in chat if m["role"] == "user"][-2:])
        whole = text if isinstance(text, str) else "\n".join(text)
        given = to_passages(request.context)
        passages = await runtime.in_thread(setup.passages_for, question, whole, given)
        answer = await setup.lm.atag(chat, text, context=passages)
        return JSONResponse({"model": name, **answer.to_dict()})

    return app
