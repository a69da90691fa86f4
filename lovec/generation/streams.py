"""Statements as they are written, and the answer that they add up to."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import contextmanager

from lovec.errors import LovecError
from lovec.types.answer import Answer
from lovec.types.statement import Statement


@contextmanager
def _keeping(answer: Answer) -> Iterator[None]:
    try:
        yield
    except LovecError as error:
        error.partial = answer
        raise


class StatementStream(Iterator[Statement]):
    """An iterator of statements. A local model works only while the next one is awaited.

    Attributes:
        answer: The answer so far. Once the stream is used up, it is what `generate` returns.
    """

    def __init__(self, statements: Generator[Statement], answer: Answer) -> None:
        self._statements = statements
        self.answer = answer

    def __next__(self) -> Statement:
        with _keeping(self.answer):
            statement = next(self._statements, None)
        if statement is None:
            raise StopIteration
        return statement

    def collect(self) -> Answer:
        """Read to the end, and return the whole answer."""
        for _ in self:
            pass
        return self.answer

    def close(self) -> None:
        """Stop the decoding."""
        self._statements.close()


class AsyncStatementStream(AsyncIterator[Statement]):
    """The asynchronous form of `StatementStream`."""

    def __init__(self, statements: AsyncGenerator[Statement], answer: Answer) -> None:
        self._statements = statements
        self.answer = answer

    async def __anext__(self) -> Statement:
        with _keeping(self.answer):
            statement = await anext(self._statements, None)
        if statement is None:
            raise StopAsyncIteration
        return statement

    async def collect(self) -> Answer:
        """Read to the end, and return the whole answer."""
        async for _ in self:
            pass
        return self.answer

    async def aclose(self) -> None:
        """Stop the decoding."""
        await self._statements.aclose()
