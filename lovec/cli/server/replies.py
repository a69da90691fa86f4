"""An answer as one of OpenAI's chat completions, whole or in events."""

import json
import re
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any, TypeAlias

from lovec.cli.server.errors import to_api_error
from lovec.generation.streams import AsyncStatementStream
from lovec.types.answer import Answer
from lovec.types.passage import Passage
from lovec.types.statement import Statement

Json: TypeAlias = dict[str, Any]

ADDED_FIELDS = ("statements", "declined", "nearest", "scoring_usage")
"""The fields that lovec adds to a reply's message."""

_ADDED_TEXT = re.compile(r"(?: |\n\n)⚠️ \[confidence \d+%\]|\n\nSources:(?:\n- `[^`\n]+`)+\Z")


def without_additions(text: str) -> str:
    """Return a reply's text without its marks and sources, which a model would imitate."""
    return _ADDED_TEXT.sub("", text)


class Presenter:
    """Turns the statements of one answer into fields of a message or a delta.

    Args:
        mark_below: A claim with less confidence than this is marked in the text.
        cites: Whether the text ends with the documents that it came from.
    """

    def __init__(self, mark_below: float = 0, *, cites: bool = False) -> None:
        self.mark_below, self._cites = mark_below, cites
        self._count = 0
        self._listed: set[Passage] = set()
        self._quoted: dict[Passage, None] = {}

    def fields(self, statements: Sequence[Statement]) -> Json:
        """Return the `content` and `statements` for the answer's next statements."""
        content = "".join(map(self._marked, statements))
        return {"content": content, "statements": list(map(self._to_json, statements))}

    def last_fields(self, statements: Sequence[Statement], answer: Answer) -> Json:
        """Return `fields` for the last statements, with all else that `answer` has."""
        fields: Json = self.fields(statements) | {"declined": answer.declined}
        read = [passage for s in answer if s.kind == "claim" for passage in s.sources]
        names = dict.fromkeys(map(_source_line, self._quoted or read))
        sources = "\n\nSources:" + "".join(names) if self._cites and any(names) else ""
        fields["content"] += answer.suffix + sources
        if answer.nearest:
            fields["nearest"] = [passage.model_dump(mode="json") for passage in answer.nearest]
        if answer.tool_calls:
            fields["tool_calls"] = [{"index": i, **c} for i, c in enumerate(answer.tool_calls)]
        return fields

    def _marked(self, statement: Statement) -> str:
        """Return a statement's text. A mark goes inside a table's row, and below a code block."""
        text = statement.delta
        if statement.kind != "claim" or statement.confidence >= self.mark_below:
            return text
        mark = f"⚠️ [confidence {int(100 * statement.confidence + 1e-9)}%]"
        if text.endswith("|"):
            cells = text[:-1].rstrip()
            return f"{cells} {mark}{text[len(cells) :]}"
        return f"{text}\n\n{mark}" if text.endswith(("```", "~~~", "$$")) else f"{text} {mark}"

    def _to_json(self, statement: Statement) -> Json:
        """Return a statement as JSON. A reply spells out each passage once, so as to stay small."""
        update: Json = {"sources": tuple(p for p in statement.sources if p not in self._listed)}
        self._listed.update(update["sources"])
        if evidence := statement.evidence:
            if evidence.passage in self._quoted:
                passage = evidence.passage.model_copy(update={"text": evidence.quote})
                update["evidence"] = evidence.model_copy(update={"passage": passage})
            self._quoted[evidence.passage] = None
        self._count += 1  # The official client joins the lists of a stream by `index`.
        return {"index": self._count - 1, **statement.model_copy(update=update).to_dict()}


def _source_line(passage: Passage) -> str:
    """Return a list item that names a passage. As code, a file's name can't turn into a link."""
    page = f", page {passage.metadata['page']}" if "page" in passage.metadata else ""
    name = " ".join(f"{passage.name}{page}".replace("`", "'").split())
    return f"\n- `{name}`" if passage.name else ""


async def completion(
    stream: AsyncStatementStream, presenter: Presenter, model: str
) -> AsyncGenerator[Json]:
    """Yield the whole answer, as one chat completion."""
    answer = await stream.collect()
    message = {"role": "assistant", **presenter.last_fields(answer, answer)}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
    yield {**_head("chat.completion", model), "choices": [choice], "usage": usage_fields(answer)}


async def chunks(
    stream: AsyncStatementStream, presenter: Presenter, model: str, *, with_usage: bool
) -> AsyncGenerator[Json]:
    """Yield a chunk for each sentence. The first comes only once there is a sentence or an end."""
    head, answer = _head("chat.completion.chunk", model), stream.answer

    def chunk(delta: Json, reason: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    async with aclosing(stream):
        statement = await anext(stream, None)
        yield chunk({"role": "assistant", **presenter.fields([])})
        while statement is not None:
            yield chunk(presenter.fields([statement]))
            statement = await anext(stream, None)
    yield chunk(presenter.last_fields([], answer), _finish_reason(answer))
    if with_usage:
        yield {**head, "choices": [], "usage": usage_fields(answer)}


async def events(first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[str]:
    """Yield chunks as server-sent events. After a failure comes an error, and no `[DONE]`."""
    yield f"data: {json.dumps(first)}\n\n"
    try:
        async for chunk in rest:
            yield f"data: {json.dumps(chunk)}\n\n"
        yield "data: [DONE]\n\n"
    except Exception as error:
        body = to_api_error(error).body  # A client raises only if the event has the key `error`.
        yield f"data: {json.dumps(body if 'error' in body else {'error': body})}\n\n"


def _head(kind: str, model: str) -> Json:
    name = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": model}


def _finish_reason(answer: Answer) -> str:
    return "stop" if answer.declined else answer.finish_reason or "stop"


def usage_fields(answer: Answer) -> Json:
    """Return an answer's tokens under OpenAI's names."""
    read, written = answer.usage.input_tokens, answer.usage.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
