"""`LoVeCQueryEngine`."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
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
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_lovec.call import Call
from lovec import Answer, ConfidenceLM
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.retrieval import Retriever
from lovec.retrieval.options import FrameworkOptions


class _Options(FrameworkOptions):
    retriever_type: ClassVar[tuple[type, ...]] = (BaseRetriever,)


class LoVeCQueryEngine(BaseQueryEngine):
    """A query engine that calls its retriever only when a sentence is under `threshold`.

    The scores are in `response.metadata["statements"]`, and `response.source_nodes` are the nodes
    that the answer was written from. In a streaming response both grow as the text is read.

    Args:
        lm: The model. By default, the bundled one.
        retriever: Where to look things up: a `BaseRetriever`, or a function of a query.
        streaming: Whether to return streaming responses.
        options: `threshold`, `max_tokens` and the other fields of `LoVeCLLM`.
    """

    def __init__(
        self,
        lm: ConfidenceLM | None = None,
        retriever: BaseRetriever | Retriever | None = None,
        *,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
        **options: Any,
    ) -> None:
        super().__init__(callback_manager or Settings.callback_manager)
        self.streaming = streaming
        self.options = _Options(lm=lm, retriever=retriever, **options)
        self.retriever = retriever  # After `options`, which see to it that a deep copy shares it.

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {}

    def _query(self, query_bundle: QueryBundle) -> Response | StreamingResponse:
        call = Call(self.options, self.retriever)
        stream, report = call.stream(query_bundle.query_str, {}), _Report(call)
        if self.streaming:
            return StreamingResponse(_deltas(stream, report), report.nodes, report.metadata)
        report.update(stream.collect())
        return Response(stream.answer.text, report.nodes, report.metadata)

    async def _aquery(self, query_bundle: QueryBundle) -> Response | AsyncStreamingResponse:
        call = Call(self.options, self.retriever)
        stream, report = await call.astream(query_bundle.query_str, {}), _Report(call)
        if self.streaming:
            return AsyncStreamingResponse(_adeltas(stream, report), report.nodes, report.metadata)
        report.update(await stream.collect())
        return Response(stream.answer.text, report.nodes, report.metadata)


class _Report:
    """A response's nodes and metadata, changed in place because a stream returns them early."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.nodes: list[NodeWithScore] = []
        self.metadata = Answer().to_metadata()

    def update(self, answer: Answer) -> None:
        self.nodes[:] = self._call.source_nodes(answer)
        self.metadata.update(answer.to_metadata())


def _deltas(stream: StatementStream, report: _Report) -> Generator[str]:
    with closing(stream):
        for statement in stream:
            report.update(stream.answer)
            yield statement.delta
    report.update(stream.answer)
    yield stream.answer.suffix


async def _adeltas(stream: AsyncStatementStream, report: _Report) -> AsyncGenerator[str]:
    async with aclosing(stream):
        async for statement in stream:
            report.update(stream.answer)
            yield statement.delta
    report.update(stream.answer)
    yield stream.answer.suffix
