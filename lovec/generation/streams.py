"""Statements as they are written, and the answer that they add up to."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import contextmanager

from lovec.errors import LovecError
from lovec.types.answer import Answer
from lovec.types.statement import Statement


class _Stream:
    """Marks the answer as `truncated` if an error, Ctrl-C or closing keeps it from its end."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self._is_used_up = self._is_broken = False

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._break_off()
            if isinstance(error, LovecError):
                error.partial = self.answer
            raise

    def _break_off(self) -> None:
        if not self._is_used_up:
            self._is_broken = self.answer.truncated = True

    def _use_up(self) -> None:
        self._is_used_up = True
        self.answer.truncated |= self._is_broken


class StatementStream(_Stream, Iterator[Statement]):
    """An iterator of statements. A local model works only while the next one is awaited.

    Attributes:
        answer: The answer so far. Once the stream is used up, it is what `generate` returns.
            It is `truncated` if the stream failed, was interrupted, or was closed before its end.
    """

    def __init__(self, statements: Generator[Statement], answer: Answer) -> None:
        super().__init__(answer)
        self._statements = statements

    def __next__(self) -> Statement:
        with self._reading():
            statement = next(self._statements, None)
        if statement is None:
            self._use_up()
            raise StopIteration
        return statement

    def collect(self) -> Answer:
        """Read to the end, and return the whole answer."""
        for _ in self:
            pass
        return self.answer

    def close(self) -> None:
        """Stop the decoding."""
        self._break_off()
        self._statements.close()


class AsyncStatementStream(_Stream, AsyncIterator[Statement]):
    """The asynchronous form of `StatementStream`."""

    def __init__(self, statements: AsyncGenerator[Statement], answer: Answer) -> None:
        super().__init__(answer)
        self._statements = statements

    async def __anext__(self) -> Statement:
        with self._reading():
            statement = await anext(self._statements, None)
        if statement is None:
            self._use_up()
            raise StopAsyncIteration
        return statement

    async def collect(self) -> Answer:
        """Read to the end, and return the whole answer."""
        async for _ in self:
            pass
        return self.answer

    async def aclose(self) -> None:
        """Stop the decoding."""
        self._break_off()
        await self._statements.aclose()
