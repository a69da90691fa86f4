"""Searching with a LlamaIndex retriever, and giving its nodes back as an answer's sources."""

import uuid
from typing import Any

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from lovec import Answer, Passage


class Nodes:
    """The searches of one call, and what its response shows of them.

    Args:
        retriever: A `BaseRetriever`, a function of a query, or None.

    Attributes:
        sources: The nodes that the answer was written from, as of the last `show`.
        metadata: Its scores, likewise. Both change in place, since a stream returns them early.
    """

    def __init__(self, retriever: Any) -> None:
        self._retriever, self.metadata = retriever, Answer().to_metadata()
        self._found: dict[str | None, NodeWithScore] = {}
        self.sources: list[NodeWithScore] = []

    def search(self, is_async: bool) -> Any:
        """Return the retriever as a function. lovec runs a plain one in a thread, if need be."""
        if not isinstance(self._retriever, BaseRetriever):
            return self._retriever
        blocks = type(self._retriever)._aretrieve is BaseRetriever._aretrieve
        return self._aretrieve if is_async and not blocks else self._retrieve

    def show(self, answer: Answer, delta: str | None = None, *_: object) -> str:
        """Update `sources` and `metadata`, and return the text to show: `delta`, or else all."""
        unique = {source.id or source.text: source for source in answer.sources}
        self.sources[:] = [self._found.setdefault(key, _node(p)) for key, p in unique.items()]
        self.metadata.update(answer.to_metadata())
        return answer.text if delta is None else delta

    def _retrieve(self, query: str) -> list[NodeWithScore]:
        return self._keep(self._retriever.retrieve(query))

    async def _aretrieve(self, query: str) -> list[NodeWithScore]:
        return self._keep(await self._retriever.aretrieve(query))

    def _keep(self, nodes: list[NodeWithScore]) -> list[NodeWithScore]:
        self._found = {node.node_id: node for node in nodes} | self._found
        return nodes


def _node(passage: Passage) -> NodeWithScore:
    node = TextNode(
        id_=passage.id or str(uuid.uuid4()),
        text=passage.text,
        metadata=passage.metadata,
        excluded_llm_metadata_keys=list(passage.hidden_keys),
    )
    return NodeWithScore(node=node, score=passage.score)
