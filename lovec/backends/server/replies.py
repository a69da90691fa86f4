"""Reading a server's reply: how it ended, whether it ran over, its calls, and its choice."""

import re
import sys
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from lovec.backends.base import Chunk
from lovec.backends.server.schema import CallPart
from lovec.errors import BackendError, ScoreError
from lovec.text.tags import OPEN
from lovec.text.thoughts import without_thoughts

_WHOLE = re.compile(
    r"stop(_sequence)?|eos(_token)?|end_turn|complete|tool_(calls|use)|function_call"
)
_FAILED = re.compile(r"abort|error|cancel|fail|timeout|insufficient")

_FIRST_WORD = re.compile(r"[\s*\"'`]*(-?\w+(?:[.,]\d+)?)")
_OTHER_SCALE = re.compile(
    r"[ *\"'`(]*(?:[%\uff05‰]|per ?cent"
    r"|(?:[/\uff0f\u2044]|out of|of|in|on a scale (?:of|from) \d+ ?(?:to|-)) *(?!10(?![.,]?\d))\d"
    r"|(?:[-\u2013:]|to|or) *\d)",
    re.IGNORECASE,
)
_COUNTS_SOMETHING = re.compile(r"\d[.)]? +(?!out of|of 10|in 10|on a scale)[^\W\d]", re.IGNORECASE)

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_AT_LEAST_A_TOKEN = re.compile(
    rf"[^\w\s]?(?:[{_IDEOGRAPH}]{{1,3}}|[^\W{_IDEOGRAPH}]{{1,16}})|[^\w\s]{{1,16}}|\s{{32}}"
)


def is_cut_off(finish_reason: str | None) -> bool:
    """Whether anything but the model ended a reply: a limit, a filter, or a reason unknown here."""
    reason = (finish_reason or "stop").lower()
    if _FAILED.search(reason):
        raise BackendError(f"The engine gave up on the reply, with the reason {reason[:40]!r}.")
    return not _WHOLE.fullmatch(reason)


def least_tokens(text: str) -> int:
    """Return a lower bound on the tokens of `text`, which holds for nearly every tokenizer."""
    return sum(1 for _ in _AT_LEAST_A_TOKEN.finditer(text))


async def within(limit: int | None, chunks: AsyncGenerator[Chunk]) -> AsyncGenerator[Chunk]:
    """Yield the chunks, and cut them off where the server has surely passed `limit` tokens."""
    left = limit + limit // 8 + 2 if isinstance(limit, int) and limit > 0 else sys.maxsize
    tail = ""  # The token that may not have ended.
    async with aclosing(chunks):
        async for chunk in chunks:
            text = tail + chunk.text
            starts = [token.start() for token in _AT_LEAST_A_TOKEN.finditer(text)]
            if len(starts) > left:
                yield replace(chunk, text=text[len(tail) : starts[left]].rstrip(), cut_off=True)
                return
            tail = text[starts.pop() :] if starts else text
            left -= len(starts)
            yield chunk


def join_calls(parts: Sequence[CallPart]) -> list[dict[str, Any]]:
    """Join the streamed pieces of tool calls. Some servers number them wrongly, or not at all."""
    calls: dict[object, dict[str, Any]] = {}
    ids: dict[int | None, str] = {}  # Of the latest call with each index.
    for part in parts:
        ids[part.index] = part.id or ids.get(part.index) or f"call_{uuid.uuid4().hex[:24]}"
        new = {"id": ids[part.index], "type": "function", "function": {"name": "", "arguments": ""}}
        call, piece = (
            calls.setdefault((part.index, ids[part.index]), new),
            dict(part.function or ()),
        )
        call |= {name: value for name, value in (part.model_extra or {}).items() if value}
        call["function"]["name"] = piece.get("name") or call["function"]["name"]
        call["function"]["arguments"] += piece.get("arguments") or ""
    if not all(call["function"]["name"] for call in calls.values()):
        raise BackendError("The server sent a tool call that names no tool.")
    return list(calls.values())


async def read_choice(chunks: AsyncGenerator[Chunk], candidates: Sequence[str]) -> list[float]:
    """Return 1 for the candidate whose first word a reply starts with, and 0 for the others."""
    reply = [chunk async for chunk in chunks]
    said = without_thoughts("".join(chunk.text for chunk in reply)).rpartition(OPEN)[2]
    word = _FIRST_WORD.match(said)
    rest = said[word.end() :] if word else ""
    is_whole = rest or not reply[-1].cut_off  # A 1 may have become 10.
    is_other = word and (_OTHER_SCALE.match(rest) or _COUNTS_SOMETHING.match(said, word.end() - 1))
    choice = word[1].lower() if word and is_whole and not is_other else None
    words = [first[1].lower() if (first := _FIRST_WORD.match(c)) else "" for c in candidates]
    if choice not in words:
        raise ScoreError(
            f"The model gave the score {said[:60]!r}, which is none of {', '.join(words)}."
        )
    return [float(word == choice) for word in words]
