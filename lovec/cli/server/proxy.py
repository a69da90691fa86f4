"""In front of a server: the request and the reply pass through, and scores are added."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import cast

from lovec.backends.server import ollama
from lovec.backends.server.base import ServerBackend
from lovec.backends.server.chat import PATH
from lovec.backends.server.schema import text_of
from lovec.cli.server.replies import Json, Presenter, usage_fields
from lovec.errors import BackendError, InputError
from lovec.generation.draft import Draft
from lovec.model import ConfidenceLM
from lovec.scorers.base import needs_passages
from lovec.text.prompts import Messages, with_context
from lovec.text.segments import Segmenter
from lovec.types.passage import Passage
from lovec.types.tools import tool_results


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
    if (
        chat
        and needs_passages(lm.scorer)
        and not (passages or tool_results(chat) or "tools" in body)
    ):
        raise InputError("This server's scorer needs passages: send them in the field `context`.")
    connection, is_stream = cast(ServerBackend, lm.backend).connection, bool(body.get("stream"))
    body = connection.body(body | {"messages": _with_passages(body["messages"], lm, passages)})
    await ollama.require_room(connection, body)
    choices = defaultdict[int, _Choice](lambda: _Choice(lm, body, chat, passages, mark_below))
    async with aclosing(connection.replies(PATH, body, relayed=True)) as replies:
        async for reply in replies:
            with connection.reporting():
                pieces = [_read(c, is_stream) for c in reply.get("choices") or ()]
            for index, message, text, reason in pieces:
                await choices[index].add_scores(message, text, reason)
            yield reply
    if is_stream and not (choices and all(choice.has_ended for choice in choices.values())):
        raise BackendError(f"The server at {connection.address} broke off mid-stream.")


def _read(choice: Json, is_stream: bool) -> tuple[int, Json, str, str | None]:
    """Return a choice's index, its message or delta, the text of that, and why it ends here."""
    key, ending = ("delta", None) if is_stream else ("message", "stop")
    message = choice[key] = choice.get(key) or {}
    text = text_of(message.get("content"))
    return choice.get("index") or 0, message, text, choice.get("finish_reason") or ending


class _Choice:
    """One of a reply's choices, whose sentences are scored as soon as they have ended."""

    def __init__(
        self,
        lm: ConfidenceLM,
        body: Json,
        chat: Messages | None,
        passages: Sequence[Passage],
        marks: float,
    ) -> None:
        self._draft = Draft(lm.model, lm.scorer, chat, writes=False) if chat else None
        if self._draft is not None:
            self._draft.note_handling(body)
        self._segmenter, self._presenter = Segmenter(steered=False), Presenter(marks)
        self._passages, self.has_ended = passages, False

    async def add_scores(self, message: Json, text: str, reason: str | None) -> None:
        """Take the next piece of text, and add lovec's fields to the message that it came in."""
        is_last = bool(reason) and not self.has_ended
        self.has_ended |= is_last
        message |= {"statements": []} | ({"declined": False} if is_last else {})
        if (draft := self._draft) is None:
            return
        self._segmenter.feed(text)
        if self.has_ended:
            self._segmenter.finish(cut_off=reason in ("length", "content_filter"))
        known = len(draft.answer)
        while self._segmenter.ready:
            if not draft.accepted:  # Only now, so that a tool call needs no room in the scorer.
                draft.set_passages(self._passages)
            segment = self._segmenter.ready.popleft()
            for view in draft.views:
                view.require_room(segment.prefix + segment.text)
            draft.accept(draft.answer.add(await draft.score(segment)))
        fields = self._presenter.fields(draft.answer[known:])
        message["statements"] = fields["statements"]
        marked = fields["content"] + (self._segmenter.pending if is_last else "")
        if self._presenter.mark_below and (text or marked):
            message["content"] = marked
        if is_last:
            message["scoring_usage"] = usage_fields(draft.answer)


def _with_passages(messages: Messages, lm: ConfidenceLM, passages: Sequence[Passage]) -> Messages:
    """Return the chat with the passages in the user's last message, as `generate` has them."""
    asked = next((m for m in reversed(messages) if m.get("role") == "user"), None)
    if not (passages and asked):
        return messages
    context = lm.settings.passage_separator.join(lm.prompter.escape(p.full_text) for p in passages)
    content = with_context(asked.get("content") or "", context, lm.settings.context_template)
    return [{**m, "content": content} if m is asked else m for m in messages]
