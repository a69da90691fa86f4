"""Errors in OpenAI's shape. A client is told its own mistakes and an upstream server's errors."""

import json
import logging
import sqlite3
from contextlib import suppress
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from lovec.backends.server.errors import ServerError
from lovec.cli.terminal import cause
from lovec.errors import BackendError, ContextWindowError, InputError, LovecError, printable

_LONGEST_MESSAGE = 500
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}

_log = logging.getLogger("lovec.serve")


class ApiError(Exception):
    """An error as a client gets it: its `status`, `headers` and JSON `body`."""

    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.headers = status, _HEADERS.get(status, {})
        kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        text = message[:_LONGEST_MESSAGE].encode(errors="backslashreplace").decode()
        self.body: dict[str, Any] = {
            "error": {"message": text, "type": kind, "param": param, "code": code}
        }

    def response(self) -> Response:
        """Return the error as an HTTP response."""
        return Response(json.dumps(self.body), self.status, self.headers, "application/json")


def to_api_error(error: Exception) -> ApiError:
    """Return what a client is told of `error`. Any cause that it is not told is logged."""
    match error:
        case ApiError():
            return error
        case ServerError() if error.status >= 400:
            relayed = ApiError(error.status, error.body)
            relayed.headers = dict(error.headers)
            with suppress(ValueError):
                relayed.body = json.loads(error.body)
            return relayed
        case HTTPException():
            return ApiError(error.status_code, error.detail)
        case RequestValidationError():
            problem = error.errors()[0]
            if problem["type"] == "json_invalid":
                return ApiError(400, "The body is not valid JSON.")
            if isinstance(error.body, bytes):
                return ApiError(415, "Send the header Content-Type: application/json.")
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
