"""One call of `AdaptiveRAG` with a LlamaIndex retriever."""

import asyncio
from typing import Any

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from llama_index_lovec.runs import current_run
from lovec import Answer, Passage
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.retrieval import Retriever
from lovec.retrieval.options import FrameworkOptions
from lovec.text.prompts import Prompt
from lovec.types.passage import to_passages


class Call:
    """One call of an LLM or an engine. It remembers the nodes behind the passages it finds.

    Args:
        reports: Whether its answer is also that of the engine that makes the call.
    """

    def __init__(
        self,
        options: FrameworkOptions,
        retriever: BaseRetriever | Retriever | None,
        *,
        reports: bool = True,
    ) -> None:
        self._options = options
        self._retriever: Any = retriever
        self._run = current_run.get() if reports else None
        self._nodes: dict[str | None, NodeWithScore] = {}

    def stream(self, prompt: Prompt, overrides: dict[str, Any]) -> StatementStream:
        search = self._search if isinstance(self._retriever, BaseRetriever) else self._retriever
        rag, options = self._options.prepare(search, overrides)
        stream = rag.stream(prompt, **options)
        self._report(stream.answer)
        return stream

    async def astream(self, prompt: Prompt, overrides: dict[str, Any]) -> AsyncStatementStream:
        search = self._asearch if isinstance(self._retriever, BaseRetriever) else self._retriever
        rag, options = await asyncio.to_thread(self._options.prepare, search, overrides)  # Loads.
        stream = rag.astream(prompt, **options)
        self._report(stream.answer)
        return stream

    def source_nodes(self, answer: Answer) -> list[NodeWithScore]:
        """The nodes that the answer's sentences were written from."""
        unique = {source.id or source.text: source for source in answer.sources}
        return [self._nodes.get(key) or self._node(key, source) for key, source in unique.items()]

    def _node(self, key: str, passage: Passage) -> NodeWithScore:
        name: dict[str, Any] = {"id_": passage.id} if passage.id else {}
        node = TextNode(text=passage.text, metadata=passage.metadata, **name)
        return self._nodes.setdefault(key, NodeWithScore(node=node, score=passage.score))

    def _report(self, answer: Answer) -> None:
        if self._run is not None:
            self._run.add(answer)

    def _search(self, query: str) -> tuple[Passage, ...]:
        return self._passages(self._retriever.retrieve(query))

    async def _asearch(self, query: str) -> tuple[Passage, ...]:
        if type(self._retriever)._aretrieve is BaseRetriever._aretrieve:  # That default blocks.
            return await asyncio.to_thread(self._search, query)
        return self._passages(await self._retriever.aretrieve(query))

    def _passages(self, nodes: list[NodeWithScore]) -> tuple[Passage, ...]:
        self._nodes = {node.node_id: node for node in nodes} | self._nodes
        return to_passages(nodes)
