"""What LlamaIndex's own engines are doing, followed through its instrumentation.

They give an LLM one string and take one back. The spans tell which nodes the string was made of,
and which response the scores belong to.
"""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from inspect import BoundArguments
from typing import Any

from llama_index.core.base.response.schema import (
    AsyncStreamingResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.chat_engine.types import (
    AgentChatResponse,
    BaseChatEngine,
    StreamingAgentChatResponse,
)
from llama_index.core.instrumentation.span_handlers import BaseSpanHandler
from llama_index.core.query_engine import BaseQueryEngine
from llama_index.core.response_synthesizers import Accumulate, BaseSynthesizer
from llama_index.core.schema import MetadataMode
from llama_index_instrumentation import get_dispatcher

from llama_index_lovec.window import fit_chunks
from lovec import Answer, InputError, Passage, Usage
from lovec.frameworks import FrameworkOptions
from lovec.types.passage import to_passage

_RESPONSES = (
    Response,
    StreamingResponse,
    AsyncStreamingResponse,
    AgentChatResponse,
    StreamingAgentChatResponse,
)


@dataclass
class Record:
    """The answers written for one response. Its text is the last, or all of them if `add_up`."""

    answers: list[Answer] = field(default_factory=list)
    add_up: bool = False


@dataclass
class Run:
    """One call of an engine or a synthesizer.

    Attributes:
        owner: The engine or synthesizer.
        span_id: Its span in LlamaIndex's instrumentation.
        parent: The run that called it.
        passages: A synthesizer's nodes, as it shows them to the LLM.
        record: Its answers, or those of the last run that it called.
    """

    owner: object
    span_id: str
    parent: "Run | None"
    passages: tuple[Passage, ...] = ()
    record: Record | None = None

    def report(self, record: Record | None) -> None:
        """Have this run and those around it answer with `record`."""
        self.record = record
        if self.parent is not None:
            self.parent.report(record)

    def add(self, answer: Answer) -> None:
        """Note an answer that may still be under way."""
        record = self.record or Record()
        record.answers.append(answer)
        self.report(record)


current_run: ContextVar[Run | None] = ContextVar("lovec_run", default=None)


class _Metadata(dict[str, Any]):
    """A response's metadata. The record is an attribute, since each key must be a node's id."""

    record: Record


def answer_of(response: Any) -> Answer:
    """Return the scored sentences behind a response of an engine, a synthesizer or a `LoVeCLLM`.

    Of a stream, they are those written so far.

    Example:
        >>> response = index.as_query_engine(llm=LoVeCLLM(lm=lm)).query("Who was Marie Curie?")
        >>> answer_of(response)[0].evidence.passage.id
    """
    metadata = getattr(response, "metadata", None) or getattr(response, "additional_kwargs", None)
    if isinstance(kept := getattr(response, "metadata", None), _Metadata):
        answers = kept.record.answers
        return _joined(answers) if kept.record.add_up or not answers else answers[-1]
    if not isinstance(metadata, dict) or "statements" not in metadata:
        raise InputError(
            f"This {type(response).__name__} has no scores, since no LoVeCLLM wrote it. "
            "LoVeCEvaluator scores another model's responses."
        )
    usage = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}
    return Answer.from_dict(
        {**metadata, "usage": {k: metadata.get(v, 0) for k, v in usage.items()}}
    )


def _joined(answers: list[Answer]) -> Answer:
    whole = Answer(
        truncated=any(answer.truncated for answer in answers),
        usage=sum((answer.usage for answer in answers), Usage()),
        declined=bool(answers) and all(answer.declined for answer in answers),
    )
    for answer in answers:
        for i, statement in enumerate(answer):
            whole.add(
                statement.model_copy(update={"prefix": "\n\n"}) if whole and not i else statement
            )
    return whole


class _RunTracker(BaseSpanHandler[Any]):
    """Sets `current_run` as engines start and end, and attaches scores to lovec's responses."""

    def new_span(
        self, id_: str, bound_args: BoundArguments, instance: Any = None, *_: Any, **__: Any
    ) -> None:
        parent = current_run.get()
        if not isinstance(instance, BaseSynthesizer | BaseQueryEngine | BaseChatEngine) or (
            parent is not None and parent.owner is instance
        ):
            return
        current_run.set(run := Run(instance, id_, parent))
        if not isinstance(instance, BaseSynthesizer):
            return
        if not isinstance(instance._llm, FrameworkOptions):
            return run.report(None)
        run.report(Record(add_up=isinstance(instance, Accumulate)))
        given = bound_args.arguments
        run.passages = (
            *map(_as_shown, given.get("nodes", ())),
            *map(to_passage, given.get("text_chunks", ())),
        )
        fit_chunks(instance, instance._llm)

    def prepare_to_exit_span(
        self,
        id_: str,
        bound_args: BoundArguments,
        instance: Any = None,
        result: Any = None,
        **_: Any,
    ) -> None:
        run = _leave(id_)
        if run is None or run.record is None or not isinstance(result, _RESPONSES):
            return
        if "statements" in (own := getattr(result, "metadata", None) or {}):
            return  # That of LoVeCQueryEngine, which fills it in place.
        vars(result)["metadata"] = metadata = _Metadata(own)
        metadata.record = run.record
        if isinstance(instance, BaseSynthesizer):  # Some call the LLM only when their text is read.
            if isinstance(result, StreamingResponse):
                result.response_gen = _read_within(run, result.response_gen)
            elif isinstance(result, AsyncStreamingResponse):
                result.response_gen = _aread_within(run, result.response_gen)

    def prepare_to_drop_span(self, id_: str, *_: Any, **__: Any) -> None:
        _leave(id_)


def _as_shown(node: Any) -> Passage:
    """Return a node as the synthesizer shows it, with its metadata already in the text."""
    text, hidden = node.get_content(MetadataMode.LLM), tuple(node.metadata)
    return to_passage(node).model_copy(update={"text": text, "hidden_keys": hidden})


def _leave(span_id: str) -> Run | None:
    if (run := current_run.get()) is None or run.span_id != span_id:
        return None
    current_run.set(run.parent)
    return run


@contextmanager
def _within(run: Run) -> Iterator[None]:
    token = current_run.set(run)
    try:
        yield
    finally:
        current_run.reset(token)


def _read_within(run: Run, deltas: Generator[str]) -> Generator[str]:
    """Yield the deltas. The first is read inside `run`, since reading it calls the LLM."""
    with closing(deltas):
        with _within(run):
            first = next(deltas, None)
        if first is not None:
            yield first
            yield from deltas


async def _aread_within(run: Run, deltas: AsyncGenerator[str]) -> AsyncGenerator[str]:
    async with aclosing(deltas):
        with _within(run):
            first = await anext(deltas, None)
        if first is not None:
            yield first
            async for delta in deltas:
                yield delta


get_dispatcher().add_span_handler(_RunTracker())
