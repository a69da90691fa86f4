"""What the backends for servers have in common: a connection, and the reading of a stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Self

from lovec.backends.base import Backend, Chunk, Session
from lovec.backends.server.connection import Connection, Json
from lovec.backends.server.replies import is_cut_off, join_calls
from lovec.backends.server.schema import CallPart, Delta, Reply
from lovec.errors import BackendError


class ServerBackend(Backend, Session):
    """A model on a server. It keeps nothing between an answer's calls, so it is its own session.

    Args:
        context_window: The window that the server tells, if it does.
    """

    is_server = True

    def __init__(self, connection: Connection, context_window: int | None = None) -> None:
        self.connection = connection
        self.context_window = connection.context_window or context_window

    def session(self) -> Self:
        return self

    async def close(self) -> None:
        await self.connection.close()

    async def _stream(self, path: str, body: Json) -> AsyncGenerator[Chunk]:
        """Yield a chunk for each event, and a last one that says how the reply ended."""
        connection, reason, has_ended, usage = self.connection, None, False, None
        calls: list[CallPart] = []
        async with aclosing(connection.replies(path, {**body, "stream": True})) as events:
            async for sent in events:
                with connection.reporting():
                    choice = (event := Reply.model_validate(sent)).choice
                    delta = Delta(content=choice.text) if self.continues_answers else choice.said
                yield Chunk(delta.text, thought=delta.thinks)
                calls += delta.tool_calls or ()
                has_ended = bool(choice.finish_reason) or (has_ended and not delta.text)
                reason = reason if is_cut_off(reason) else choice.finish_reason or reason
                usage = event.usage or usage
        if not has_ended:
            raise BackendError(
                f"The server at {connection.address} broke off mid-stream, before the answer ended."
            )
        yield Chunk(
            "",
            is_cut_off(reason),
            usage=None if self.continues_answers else usage,  # There lovec counts the tokens.
            tool_calls=join_calls(calls),
            finish_reason=reason,
        )
