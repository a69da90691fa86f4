"""Statements as they are written, and the answer that they add up to."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from lovec.errors import LovecError
from lovec.types.answer import Answer
from lovec.types.statement import Statement

_Source = TypeVar("_Source")


class _Stream(Generic[_Source]):
    """Marks the answer as `truncated` if an error, Ctrl-C or closing keeps it from its end."""

    def __init__(self, statements: _Source, answer: Answer) -> None:
        self._statements, self.answer = statements, answer
        self._is_whole: bool | None = None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._end(is_whole=isinstance(error, StopIteration | StopAsyncIteration))
            if isinstance(error, LovecError):
                error.partial = self.answer
            raise

    def _end(self, *, is_whole: bool) -> None:
        """Note how the stream has ended. If it ends again, the first ending counts."""
        self._is_whole = is_whole if self._is_whole is None else self._is_whole
        self.answer.truncated |= not self._is_whole


class StatementStream(_Stream[Generator[Statement]], Iterator[Statement]):
    """An iterator of statements. A local model works only while the next one is awaited.

    Attributes:
        answer: The answer so far. Once the stream is used up, it is what `generate` returns.
            It is `truncated` if the stream failed, was interrupted, or was closed before its end.
    """

    def __next__(self) -> Statement:
        with self._reading():
            return next(self._statements)

    def collect(self) -> Answer:
        """Read to the end, and return the whole answer."""
        for _ in self:
            pass
        return self.answer

    def close(self) -> None:
        """Stop the decoding."""
        self._end(is_whole=False)
        self._statements.close()


class AsyncStatementStream(_Stream[AsyncGenerator[Statement]], AsyncIterator[Statement]):
    """The asynchronous form of `StatementStream`."""

    async def __anext__(self) -> Statement:
        with self._reading():
            return await anext(self._statements)

    async def collect(self) -> Answer:
        """Read to the end, and return the whole answer."""
        async for _ in self:
            pass
        return self.answer

    async def aclose(self) -> None:
        """Stop the decoding."""
        self._end(is_whole=False)
        await self._statements.aclose()
