"""What the backends for servers have in common."""

from typing import Self

from lovec.backends.base import Backend, Session
from lovec.backends.server.connection import Connection


class ServerBackend(Backend, Session):
    """A model on a server. It keeps nothing between an answer's calls, so it is its own session.

    Args:
        context_window: The window that the server tells, if it does.
    """

    is_server = True

    def __init__(self, connection: Connection, context_window: int | None = None) -> None:
        self.connection = connection
        self.context_window = connection.options.context_window or context_window

    def session(self) -> Self:
        return self

    async def close(self) -> None:
        await self.connection.close()
