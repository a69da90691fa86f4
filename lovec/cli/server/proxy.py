"""In front of a server: the request and the reply pass through, and scores are added."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import cast

from lovec.backends.server import ollama
from lovec.backends.server.base import ServerBackend
from lovec.backends.server.schema import text_of
from lovec.cli.server.replies import Json, Presenter, usage_fields
from lovec.errors import BackendError, InputError
from lovec.generation.draft import Draft
from lovec.generation.loop import ArrivingText
from lovec.model import ConfidenceLM
from lovec.scorers.base import needs_passages
from lovec.text.prompts import Messages
from lovec.types.passage import Passage
from lovec.types.tools import tool_results

_PATH = "/chat/completions"


async def relay(
    lm: ConfidenceLM,
    body: Json,
    chat: Messages | None,
    passages: Sequence[Passage],
    mark_below: float,
) -> AsyncGenerator[Json]:
    """Send a request to `lm`'s server, and yield its reply, or each chunk of it, with `statements`.

    A statement comes in the chunk that shows its sentence to have ended. This runs on lovec's loop.

    Args:
        body: The client's request.
        chat: Its messages as the scorer reads them, or None if the reply is not to be scored.
        passages: What to put before the question, and to check the reply against.
        mark_below: If not 0, text is held back until it is scored, and marked if under this.
    """
    connection, is_stream = cast(ServerBackend, lm.backend).connection, body.get("stream")
    if (
        chat
        and needs_passages(lm.scorer)
        and not (passages or tool_results(chat) or "tools" in body)
    ):
        raise InputError("This server's scorer needs passages: send them in the field `context`.")
    body = connection.body(_with_passages(body, lm, passages), {})
    await ollama.require_room(connection, body)
    texts: dict[int, tuple[ArrivingText, Presenter]] = {}  # By the index of the choice.
    ended: dict[int, bool] = {}

    async def add_scores(index: int, message: Json, text: str, reason: str | None) -> None:
        is_last = bool(reason or not is_stream) and not ended.get(index)
        ended[index] = is_last or ended.get(index, False)
        message |= {"statements": []} | ({"declined": False} if is_last else {})
        if chat is None or not (text or (is_last and index in texts)):
            return
        if index not in texts:
            draft = Draft(lm.model, lm.scorer, chat, writes=False)
            texts[index] = ArrivingText(draft, passages), Presenter(mark_below)
        arriving, presenter = texts[index]
        cut_off = reason in ("length", "content_filter")
        fields = presenter.fields(await arriving.add(text, is_last=ended[index], cut_off=cut_off))
        message["statements"] = fields["statements"]
        if mark_below:
            message["content"] = fields["content"] + (arriving.answer.suffix if is_last else "")
        if is_last:
            message["scoring_usage"] = usage_fields(arriving.answer)

    async def with_scores(reply: Json) -> Json:
        key, parts = "delta" if is_stream else "message", []
        with connection.reporting():
            for choice in reply.get("choices") or ():
                message = choice[key] = choice.get(key) or {}
                text = text_of(message.get("content"))
                parts.append((choice.get("index") or 0, message, text, choice.get("finish_reason")))
        for part in parts:
            await add_scores(*part)
        return reply

    if not is_stream:
        yield await with_scores(await connection.request(_PATH, body, relayed=True))
        return
    async with aclosing(connection.events(_PATH, body, relayed=True)) as events:
        async for event in events:
            yield await with_scores(event)
    if not (ended and all(ended.values())):
        raise BackendError(f"The server at {connection.address} broke off mid-stream.")


def _with_passages(body: Json, lm: ConfidenceLM, passages: Sequence[Passage]) -> Json:
    """Return the request with the passages in the user's last message, as `generate` has them."""
    messages = [dict(message) for message in body["messages"]]
    asked = next((m for m in reversed(messages) if m.get("role") == "user"), None)
    if passages and asked:
        settings, parts = lm.settings, asked.get("content") or ""
        context = settings.passage_separator.join(lm.prompter.escape(p.full_text) for p in passages)
        question = "" if isinstance(parts, list) else parts
        text = settings.context_template.format(context=context, question=question)
        asked["content"] = text if parts is question else [{"type": "text", "text": text}, *parts]
    return {**body, "messages": messages}
