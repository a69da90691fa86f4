"""`LoVeCQueryEngine`: a LlamaIndex query engine that searches when it needs to."""

from typing import Any, ClassVar

from llama_index.core import Settings
from llama_index.core.base.response.schema import (
    AsyncStreamingResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.callbacks import CallbackManager
from llama_index.core.query_engine import BaseQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import QueryBundle
from pydantic import Field

from llama_index_lovec.nodes import Nodes
from llama_index_lovec.runs import next_answers
from lovec import ConfidenceLM
from lovec.frameworks.call import Call
from lovec.frameworks.options import FrameworkOptions
from lovec.retrieval import Retriever


class LoVeCQueryEngine(FrameworkOptions, BaseQueryEngine):
    """A query engine that calls its retriever only when the model can't answer alone.

    The scores are in `response.metadata["statements"]`, and `response.source_nodes` are the nodes
    that the answer was written from. In a streaming response both grow as the text is read.

    Attributes:
        lm: The model. By default, `lovec-3b`.
        retriever: Where to look things up: a `BaseRetriever`, or a function of a query.
        streaming: Whether to return streaming responses.

    Its other fields, such as `threshold` and `max_tokens`, are those of `LoVeCLLM`.
    """

    retriever_type: ClassVar[tuple[type, ...]] = (BaseRetriever,)

    streaming: bool = False
    callback_manager: CallbackManager = Field(
        default_factory=lambda: Settings.callback_manager, exclude=True
    )

    __hash__ = object.__hash__  # Pydantic would take it away.

    def __init__(
        self,
        lm: ConfidenceLM | None = None,
        retriever: BaseRetriever | Retriever | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(lm=lm, retriever=retriever, **fields)

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {}

    def _query(self, query_bundle: QueryBundle) -> Response | StreamingResponse:
        nodes = Nodes(self.retriever)
        call = Call(self, query_bundle.query_str, nodes.search, note=next_answers().append)
        if self.streaming:
            return StreamingResponse(call.stream(nodes.show), nodes.sources, nodes.metadata)
        return Response(nodes.show(call.generate()), nodes.sources, nodes.metadata)

    async def _aquery(self, query_bundle: QueryBundle) -> Response | AsyncStreamingResponse:
        nodes = Nodes(self.retriever)
        call = Call(self, query_bundle.query_str, nodes.search, note=next_answers().append)
        if self.streaming:
            return AsyncStreamingResponse(call.astream(nodes.show), nodes.sources, nodes.metadata)
        return Response(nodes.show(await call.agenerate()), nodes.sources, nodes.metadata)
