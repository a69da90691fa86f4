"""One call of a framework's class: plain or async, whole or streamed."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, aclosing, closing, nullcontext
from typing import TypeVar

from lovec.frameworks.options import FrameworkOptions
from lovec.retrieval.adaptive import AdaptiveRAG
from lovec.retrieval.events import Retriever
from lovec.text.prompts import Prompt
from lovec.types.answer import Answer
from lovec.types.statement import Statement

Piece = TypeVar("Piece")

ToPiece = Callable[[Answer, str, Statement | None], Piece]
"""Makes a piece of a stream from the answer so far, its new text, and the statement in that."""


class Call:
    """Has `AdaptiveRAG` answer a prompt. The model is loaded only then, and off an event loop.

    Args:
        options: The options of this call.
        prompt: The question or chat.
        search: Gives the retriever as a function, when told whether the call is async.
        errors: Gives a context manager that raises lovec's errors as the framework needs them.
        note: Is given the answer as soon as there is one. That of a stream is still growing.
    """

    def __init__(
        self,
        options: FrameworkOptions,
        prompt: Prompt,
        search: Callable[[bool], Retriever | None] = lambda is_async: None,
        errors: Callable[[], AbstractContextManager[None]] = nullcontext,
        note: Callable[[Answer], None] = lambda answer: None,
    ) -> None:
        self.options, self._search, self._errors, self._note = options, search, errors, note
        self._arguments = {"prompt": prompt, "context": options.context, **options.decoding}

    def generate(self) -> Answer:
        """Return the whole answer."""
        with self._errors():
            answer = self.options.rag(self._search(False)).generate(**self._arguments)
        self._note(answer)
        return answer

    async def agenerate(self) -> Answer:
        """`generate`, without blocking the event loop."""
        with self._errors():
            answer = await (await self._arag()).agenerate(**self._arguments)
        self._note(answer)
        return answer

    def stream(self, to_piece: ToPiece[Piece]) -> Generator[Piece]:
        """Yield a piece for each statement, and a last one with the rest of the text."""
        rag = self.options.rag(self._search(False))
        with self._errors(), closing(rag.stream(**self._arguments)) as stream:
            self._note(stream.answer)
            yield from (to_piece(stream.answer, statement.delta, statement) for statement in stream)
        yield to_piece(stream.answer, stream.answer.suffix, None)

    async def astream(self, to_piece: ToPiece[Piece]) -> AsyncGenerator[Piece]:
        """`stream`, for `async for`."""
        with self._errors():
            async with aclosing((await self._arag()).astream(**self._arguments)) as stream:
                self._note(stream.answer)
                async for statement in stream:
                    yield to_piece(stream.answer, statement.delta, statement)
        yield to_piece(stream.answer, stream.answer.suffix, None)

    async def _arag(self) -> AdaptiveRAG:
        return await asyncio.to_thread(self.options.rag, self._search(True))
