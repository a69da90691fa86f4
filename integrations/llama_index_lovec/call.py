"""One call of `AdaptiveRAG` with a LlamaIndex retriever."""

import asyncio
from typing import Any

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore

from lovec import Answer, Passage
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.retrieval.options import FrameworkOptions
from lovec.text.prompts import Prompt


class Call:
    """One call of an LLM or an engine. It remembers the nodes behind the passages it finds."""

    def __init__(self, options: FrameworkOptions, retriever: BaseRetriever | None) -> None:
        self._options = options
        self._retriever = retriever
        self._nodes: dict[str | None, NodeWithScore] = {}

    def stream(self, prompt: Prompt, overrides: dict[str, Any]) -> StatementStream:
        search = None if self._retriever is None else self._search
        rag, options = self._options.prepare(search, overrides)
        return rag.stream(prompt, **options)

    async def astream(self, prompt: Prompt, overrides: dict[str, Any]) -> AsyncStatementStream:
        search = None if self._retriever is None else self._asearch
        rag, options = await asyncio.to_thread(
            self._options.prepare, search, overrides
        )  # May load.
        return rag.astream(prompt, **options)

    def source_nodes(self, answer: Answer) -> list[NodeWithScore]:
        """The nodes that the answer's sentences were written from."""
        return [self._nodes[id_] for id_ in dict.fromkeys(source.id for source in answer.sources)]

    def _search(self, query: str) -> list[Passage]:
        assert self._retriever is not None
        return self._passages(self._retriever.retrieve(query))

    async def _asearch(self, query: str) -> list[Passage]:
        assert self._retriever is not None
        if type(self._retriever)._aretrieve is BaseRetriever._aretrieve:  # That default blocks.
            return await asyncio.to_thread(self._search, query)
        return self._passages(await self._retriever.aretrieve(query))

    def _passages(self, nodes: list[NodeWithScore]) -> list[Passage]:
        self._nodes = {node.node_id: node for node in nodes} | self._nodes
        return [
            Passage(node.get_content(), id=node.node_id, score=node.score, metadata=node.metadata)
            for node in nodes
        ]
