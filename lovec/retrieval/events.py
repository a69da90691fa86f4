"""What a retrieval loop asks of its caller, and how a plain and an async caller answer.

The loop runs on lovec's event loop. The user's code must not: a retriever may block, may belong to
the caller's own loop, or may call lovec in turn.
"""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from lovec import runtime
from lovec.errors import RetrievalError
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.text.prompts import Messages
from lovec.types.answer import Answer
from lovec.types.passage import Passage, to_passages
from lovec.types.statement import Statement

_Found: TypeAlias = Iterable[str | Passage]
Retriever: TypeAlias = Callable[[str], _Found | Awaitable[_Found]]
"""A function, plain or async, from a query to passages, best first."""


class Streamer(Protocol):
    """A `ConfidenceLM` or an `AdaptiveRAG`."""

    def stream(self, prompt: Messages, *, context: Any, **options: Any) -> StatementStream: ...

    def astream(
        self, prompt: Messages, *, context: Any, **options: Any
    ) -> AsyncStatementStream: ...


@dataclass
class Search:
    """A request for passages. The caller fills in `query` and `found`."""

    retriever: Retriever
    make_query: Callable[[], str]
    query: str = ""
    found: tuple[Passage, ...] = ()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise RetrievalError(
                f"The retriever failed on {self.query[:80]!r}: {type(error).__name__}: {error}"
            ) from error


@dataclass
class HandOver:
    """A request to have another model write `answer`."""

    fallback: Streamer
    messages: Messages
    options: dict[str, Any]
    answer: Answer

    def finish(self, written: Answer) -> None:
        self.answer.suffix, self.answer.truncated = written.suffix, written.truncated
        self.answer.declined, self.answer.handed_over = written.declined, True
        self.answer.usage += written.usage
        self.answer.trace += written.trace


Events: TypeAlias = AsyncGenerator[Statement | Search | HandOver]


def serve(events: Events) -> Generator[Statement]:
    """Run a loop from this thread."""
    with closing(runtime.iterate(events)) as steps:
        for event in steps:
            if isinstance(event, Statement):
                yield event
            elif isinstance(event, HandOver):
                with closing(event.fallback.stream(event.messages, **event.options)) as stream:
                    yield from map(event.answer.add, stream)
                event.finish(stream.answer)
            else:
                event.query = event.make_query()
                with event.reporting():
                    found = event.retriever(event.query)
                    found = runtime.run(found) if inspect.isawaitable(found) else found
                    event.found = to_passages(found)


async def aserve(events: Events) -> AsyncGenerator[Statement]:
    """Run a loop from the caller's event loop, and what may block in a thread."""
    async with aclosing(runtime.aiterate(events)) as steps:
        async for event in steps:
            if isinstance(event, Statement):
                yield event
            elif isinstance(event, HandOver):
                stream = event.fallback.astream(event.messages, **event.options)
                async with aclosing(stream):
                    async for statement in stream:
                        yield event.answer.add(statement)
                event.finish(stream.answer)
            else:
                event.query = await runtime.in_thread(event.make_query)
                with event.reporting():
                    found = await runtime.in_thread(event.retriever, event.query)
                    found = await found if inspect.isawaitable(found) else found
                    event.found = await runtime.in_thread(to_passages, found)  # May be lazy.
