"""An answer as one of OpenAI's chat completions, whole or in events."""

import json
import re
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any, TypeAlias

from lovec.cli.server.errors import as_event
from lovec.generation.streams import AsyncStatementStream
from lovec.types.answer import Answer
from lovec.types.display import place_of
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
    """Return a list item that says where a passage is. As code, it can't turn into a link."""
    place = place_of(passage).replace("`", "'")
    return f"\n- `{place}`" if place else ""


async def replies(
    stream: AsyncStatementStream,
    presenter: Presenter,
    model: str,
    *,
    is_stream: bool,
    with_usage: bool,
) -> AsyncGenerator[Json]:
    """Yield the whole chat completion, or else a chunk for each sentence and a last one.

    Args:
        with_usage: Whether a stream ends with one more chunk, which has the usage.
    """
    kind, key = ("chat.completion.chunk", "delta") if is_stream else ("chat.completion", "message")
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time())}
    answer, role = stream.answer, {"role": "assistant"}

    def reply(fields: Json, reason: str | None = None) -> Json:
        choice = {"index": 0, key: role | fields, "finish_reason": reason}
        role.clear()  # Clients join the strings of all chunks.
        return {**head, "model": model, "choices": [choice]}

    async with aclosing(stream):
        async for statement in stream:
            if is_stream:
                yield reply(presenter.fields([statement]))
    reason = "stop" if answer.declined else answer.finish_reason or "stop"
    last = reply(presenter.last_fields([] if is_stream else answer, answer), reason)
    yield last if is_stream else {**last, "usage": usage_fields(answer)}
    if is_stream and with_usage:
        yield {**last, "choices": [], "usage": usage_fields(answer)}


async def events(first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[str]:
    """Yield chunks as server-sent events. After a failure comes an error, and no `[DONE]`."""
    yield f"data: {json.dumps(first)}\n\n"
    try:
        async for chunk in rest:
            yield f"data: {json.dumps(chunk)}\n\n"
        yield "data: [DONE]\n\n"
    except Exception as error:
        yield f"data: {as_event(error)}\n\n"


def usage_fields(answer: Answer) -> Json:
    """Return an answer's tokens under OpenAI's names."""
    read, written = answer.usage.input_tokens, answer.usage.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
