"""Errors in OpenAI's shape. A client is told its own mistakes and an upstream server's errors."""

import json
import logging
import sqlite3
from contextlib import suppress

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from lovec.backends.server.errors import ServerError
from lovec.cli.terminal import cause
from lovec.errors import BackendError, ContextWindowError, InputError, LovecError, printable

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}

_log = logging.getLogger("lovec.serve")


class ApiError(HTTPException):
    """An error with the `code` and `param` of OpenAI's shape."""

    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        text = message[:500].encode(errors="backslashreplace").decode()
        error = {"message": text, "type": kind, "param": param, "code": code}
        super().__init__(status, json.dumps({"error": error}), _HEADERS.get(status))


async def respond(_: Request, error: Exception) -> Response:
    """Return the response for a request that failed with `error`."""
    told = to_http_error(error)
    return Response(told.detail, told.status_code, told.headers, "application/json")


def as_event(error: Exception) -> str:
    """Return the data of the event that ends a stream which failed with `error`."""
    body: object = to_http_error(error).detail
    with suppress(ValueError):
        body = json.loads(str(body))
    # A client raises only if the event has the key `error`.
    return json.dumps(body if isinstance(body, dict) and "error" in body else {"error": body})


def to_http_error(error: Exception) -> HTTPException:
    """Return what a client is told of `error`, with the body as `detail`. The rest is logged."""
    match error:
        case ApiError():
            return error
        case ServerError() if error.status >= 400:
            return HTTPException(error.status, error.body, error.headers)
        case HTTPException():
            return ApiError(error.status_code, error.detail)
        case RequestValidationError(body=bytes()):
            return ApiError(415, "Send the header Content-Type: application/json.")
        case RequestValidationError():
            problem = error.errors()[0]
            if problem["type"] == "json_invalid":
                return ApiError(400, "The body is not valid JSON.")
            param = ".".join(map(str, problem["loc"][1:]))
            message = problem["msg"].removeprefix("Value error, ")
            return ApiError(400, f"{param or 'The body'}: {message}", param=param or None)
        case ContextWindowError():
            return ApiError(400, cause(error), "context_length_exceeded", "messages")
        case InputError() if not isinstance(error.__cause__, OSError | sqlite3.Error):
            return ApiError(400, cause(error))
    trace = None if isinstance(error, LovecError) else error
    _log.error("A request failed: %s", printable(cause(error)), exc_info=trace)
    if isinstance(error, BackendError):
        return ApiError(502, "The model failed. The server's log has the cause.")
    return ApiError(500, "The server failed. Its log has the cause.")
