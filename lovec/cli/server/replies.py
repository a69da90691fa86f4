"""An answer as one of OpenAI's chat completions, whole or in events."""

import json
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any, TypeAlias

from lovec.cli.server.errors import to_api_error
from lovec.generation.streams import AsyncStatementStream
from lovec.types.answer import Answer
from lovec.types.statement import Statement

Json: TypeAlias = dict[str, Any]


def completion(answer: Answer, model: str) -> Json:
    message = {
        "role": "assistant",
        "content": answer.text,
        "statements": [_numbered(index, statement) for index, statement in enumerate(answer)],
        "declined": answer.declined,
    }
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
    return {**_head("chat.completion", model), "choices": [choice], "usage": _usage(answer)}


async def events(
    first: Statement | None, rest: AsyncStatementStream, model: str, *, with_usage: bool
) -> AsyncIterator[str]:
    """An event for each sentence. After a failure comes an error, and no finish or `[DONE]`."""
    head, answer = _head("chat.completion.chunk", model), rest.answer

    def event(delta: Json, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": {"statements": [], **delta}, "finish_reason": finish_reason}
        return _event({**head, "choices": [choice]})

    yield event({"role": "assistant", "content": ""})
    try:
        index, statement = 0, first
        while statement is not None:
            yield event({"content": statement.delta, "statements": [_numbered(index, statement)]})
            index, statement = index + 1, await anext(rest, None)
    except Exception as error:
        yield _event(to_api_error(error).body)
        return
    yield event({"content": answer.suffix, "declined": answer.declined}, _finish_reason(answer))
    if with_usage:
        yield _event({**head, "choices": [], "usage": _usage(answer)})
    yield "data: [DONE]\n\n"


def _numbered(index: int, statement: Statement) -> Json:
    """The official client joins the lists of a stream by `index`, and fails without it."""
    return {"index": index, **statement.to_dict()}


def _event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _head(kind: str, model: str) -> Json:
    name = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": model}


def _finish_reason(answer: Answer) -> str:
    return "length" if answer.truncated else "stop"


def _usage(answer: Answer) -> Json:
    read, written = answer.usage.input_tokens, answer.usage.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
