"""What a retrieval loop asks of its caller, and how a plain and an async caller answer.

The loop runs on lovec's event loop. The user's code must not: a retriever may block, may belong to
the caller's own loop, or may call lovec in turn.
"""

import inspect
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeGuard

from lovec import runtime
from lovec.errors import RetrievalError
from lovec.types.answer import Answer
from lovec.types.passage import Passage, to_passages
from lovec.types.statement import Statement

_Found: TypeAlias = Iterable[str | Passage]
Retriever: TypeAlias = Callable[[str], _Found | Awaitable[_Found]]
"""A function, plain or async, from a query to passages, best first."""


def takes_earlier(retriever: Retriever) -> TypeGuard[Callable[..., Any]]:
    """Whether a retriever has the keyword `earlier`, for the user's message before the query."""
    try:
        earlier = inspect.signature(retriever).parameters.get("earlier")
    except (ValueError, TypeError, NameError):  # Not every callable's signature can be read.
        return False
    return earlier is not None and earlier.kind is earlier.KEYWORD_ONLY


class Fallback(Protocol):
    """A `ConfidenceLM` or an `AdaptiveRAG`."""

    @property
    def generate(self) -> Callable[..., Answer]: ...

    @property
    def agenerate(self) -> Callable[..., Awaitable[Answer]]: ...


@dataclass
class Search:
    """A request for passages. The caller fills in `query`, and `found` or `failure`.

    Attributes:
        make_query: Gives the query. It is the user's code too, so the caller runs it.
        may_fail: Whether the retriever's error is only a warning, with its text in `failure`.
    """

    retriever: Retriever
    make_query: Callable[[], str]
    query: str = ""
    found: tuple[Passage, ...] = ()
    may_fail: bool = False
    failure: str = ""

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Report what the retriever raises in this block, with the query."""
        try:
            yield
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            self.failure = f"The retriever failed on {self.query[:80]!r}: {cause}"
            if not self.may_fail:
                raise RetrievalError(self.failure) from error
            warnings.warn(f"A search is left out. {self.failure}", RuntimeWarning, stacklevel=1)


@dataclass
class HandOver:
    """A request to have another model answer. The caller fills in `written`."""

    fallback: Fallback
    arguments: dict[str, Any]
    written: Answer = field(default_factory=Answer)


Events: TypeAlias = AsyncGenerator[Statement | Search | HandOver]


def serve(events: Events) -> Generator[Statement]:
    """Run a loop from this thread, carry out its requests, and yield its statements."""
    with closing(runtime.iterate(events)) as steps:
        for event in steps:
            if isinstance(event, Statement):
                yield event
            elif isinstance(event, HandOver):
                event.written = event.fallback.generate(**event.arguments)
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
                event.written = await event.fallback.agenerate(**event.arguments)
            else:
                event.query = await runtime.in_thread(event.make_query)
                with event.reporting():
                    found = await runtime.in_thread(event.retriever, event.query)
                    found = await found if inspect.isawaitable(found) else found
                    event.found = await runtime.in_thread(to_passages, found)  # May be lazy.
