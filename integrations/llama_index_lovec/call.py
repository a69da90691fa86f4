"""One call of `AdaptiveRAG` with a LlamaIndex retriever."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import aclosing, closing
from typing import Any, TypeVar

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from llama_index_lovec.runs import current_run
from lovec import Answer, Passage
from lovec.frameworks import FrameworkOptions
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.text.prompts import Prompt
from lovec.types.passage import to_passages

Response = TypeVar("Response")

Respond = Callable[[Answer, str], Response]
"""Makes a streamed response from the answer so far and the text that was just added."""


class Call:
    """One call of an LLM or an engine. Making it may load the model.

    Args:
        options: The fields of the LLM or the engine.
        prompt: The question or chat.
        overrides: The options that this call was given.
        is_async: Whether it will be run by `agenerate` or `astream`.
        reports: Whether its answer is also that of the engine that makes the call.

    Attributes:
        nodes: The nodes that the answer was written from, as of the last `show`.
        metadata: Its scores, likewise. Both change in place, since a stream returns them early.
    """

    def __init__(
        self,
        options: FrameworkOptions,
        prompt: Prompt,
        overrides: Mapping[str, Any],
        *,
        is_async: bool = False,
        reports: bool = True,
    ) -> None:
        search = self._retriever = options.retriever
        if isinstance(search, BaseRetriever):
            search = self._asearch if is_async else self._search
        self._rag, arguments = options.prepare(search, overrides)
        self._arguments = {"prompt": prompt, **arguments}
        self._run = current_run.get() if reports else None
        self._found: dict[str | None, NodeWithScore] = {}
        self.nodes: list[NodeWithScore] = []
        self.metadata = Answer().to_metadata()

    def generate(self) -> Answer:
        """Return the whole answer."""
        return self._report(self._rag.generate(**self._arguments))

    async def agenerate(self) -> Answer:
        """`generate`, without blocking the event loop."""
        return self._report(await self._rag.agenerate(**self._arguments))

    def stream(self, respond: Respond[Response]) -> Generator[Response]:
        """Return a generator with a response for each sentence, and a last one that is complete."""
        stream = self._rag.stream(**self._arguments)
        self._report(stream.answer)
        return _responses(stream, respond)

    def astream(self, respond: Respond[Response]) -> AsyncGenerator[Response]:
        """`stream`, for `async for`."""
        stream = self._rag.astream(**self._arguments)
        self._report(stream.answer)
        return _aresponses(stream, respond)

    def show(self, answer: Answer, delta: str | None = None) -> str:
        """Update `nodes` and `metadata`, and return the text to show: `delta`, or else all."""
        unique = {source.id or source.text: source for source in answer.sources}
        self.nodes[:] = [self._found.setdefault(key, _node(p)) for key, p in unique.items()]
        self.metadata.update(answer.to_metadata())
        return answer.text if delta is None else delta

    def _report(self, answer: Answer) -> Answer:
        if self._run is not None:
            self._run.add(answer)
        return answer

    def _search(self, query: str) -> tuple[Passage, ...]:
        return self._passages(self._retriever.retrieve(query))

    async def _asearch(self, query: str) -> tuple[Passage, ...]:
        if type(self._retriever)._aretrieve is BaseRetriever._aretrieve:  # That default blocks.
            return await asyncio.to_thread(self._search, query)
        return self._passages(await self._retriever.aretrieve(query))

    def _passages(self, nodes: list[NodeWithScore]) -> tuple[Passage, ...]:
        self._found = {node.node_id: node for node in nodes} | self._found
        return to_passages(nodes)


def _node(passage: Passage) -> NodeWithScore:
    node = TextNode(
        id_=passage.id or str(uuid.uuid4()),
        text=passage.text,
        metadata=passage.metadata,
        excluded_llm_metadata_keys=list(passage.hidden_keys),
    )
    return NodeWithScore(node=node, score=passage.score)


def _responses(stream: StatementStream, respond: Respond[Response]) -> Generator[Response]:
    with closing(stream):
        yield from (respond(stream.answer, statement.delta) for statement in stream)
    yield respond(stream.answer, stream.answer.suffix)


async def _aresponses(
    stream: AsyncStatementStream, respond: Respond[Response]
) -> AsyncGenerator[Response]:
    async with aclosing(stream):
        async for statement in stream:
            yield respond(stream.answer, statement.delta)
    yield respond(stream.answer, stream.answer.suffix)
