"""What LlamaIndex's own engines are doing, followed through its instrumentation.

They give an LLM one string and take one back. The spans tell which nodes the string was made of,
and which response the scores belong to.
"""

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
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
from lovec.frameworks.options import FrameworkOptions
from lovec.types.passage import to_passage

_RESPONSES = (
    Response,
    StreamingResponse,
    AsyncStreamingResponse,
    AgentChatResponse,
    StreamingAgentChatResponse,
)


class _Accumulated(list[Answer]):
    """Answers that make up one response together. Of a plain list, only the last one counts."""


class _Metadata(dict[str, Any]):
    """A response's metadata. The answers are an attribute, since each key must be a node's id."""

    answers: list[Answer]


@dataclass
class Run:
    """One call of an engine or a synthesizer.

    Attributes:
        owner: The engine or synthesizer.
        span_id: Its span in LlamaIndex's instrumentation.
        parent: The run that called it.
        passages: A synthesizer's nodes, as it shows them to the LLM.
        answers: Those written for its response, by itself or by the last run that it called.
    """

    owner: object
    span_id: str
    parent: "Run | None"
    passages: tuple[Passage, ...] = ()
    answers: list[Answer] | None = None


current_run: ContextVar[Run | None] = ContextVar("lovec_run", default=None)


def next_answers() -> list[Answer]:
    """Return the list for the next answer to be written. A synthesizer's steps share one."""
    if (run := current_run.get()) is None:
        return []
    if run.answers is None or not isinstance(run.owner, BaseSynthesizer):
        run.answers = []
    return run.answers


def answer_of(response: Any) -> Answer:
    """Return the scored sentences behind a response of an engine, a synthesizer or a `LoVeCLLM`.

    Of a stream, they are those written so far.

    Example:
        >>> response = index.as_query_engine(llm=LoVeCLLM(lm=lm)).query("Who was Marie Curie?")
        >>> answer_of(response)[0].evidence.passage.id
    """
    metadata = getattr(response, "additional_kwargs", getattr(response, "metadata", None))
    if isinstance(metadata, _Metadata):
        answers = metadata.answers
        return _joined(answers) if isinstance(answers, _Accumulated) or not answers else answers[-1]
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
        if isinstance(instance, BaseSynthesizer) and isinstance(instance._llm, FrameworkOptions):
            run.answers = _Accumulated() if isinstance(instance, Accumulate) else []
            run.passages = (
                *map(_as_shown, bound_args.arguments.get("nodes", ())),
                *map(to_passage, bound_args.arguments.get("text_chunks", ())),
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
        inside, run = copy_context(), _leave(id_)
        if run is None or run.answers is None or not isinstance(result, _RESPONSES):
            return
        own = getattr(result, "metadata", None)
        if isinstance(own, _Metadata) or "statements" in (own or {}):
            return  # An inner run or LoVeCQueryEngine has given it its scores.
        vars(result)["metadata"] = metadata = _Metadata(own or {})
        metadata.answers = run.answers
        if isinstance(result, StreamingResponse):
            result.response_gen = _read_in(inside, result.response_gen)
        elif isinstance(result, AsyncStreamingResponse):
            result.response_gen = _aread_in(inside, result.response_gen)

    def prepare_to_drop_span(self, id_: str, *_: Any, **__: Any) -> None:
        _leave(id_)


def _as_shown(node: Any) -> Passage:
    """Return a node as the synthesizer shows it, with its metadata already in the text."""
    text, hidden = node.get_content(MetadataMode.LLM), tuple(node.metadata)
    return to_passage(node).model_copy(update={"text": text, "hidden_keys": hidden})


def _leave(span_id: str) -> Run | None:
    """End the run of a span, if it has one, and hand its answers to the run that called it."""
    if (run := current_run.get()) is None or run.span_id != span_id:
        return None
    current_run.set(run.parent)
    if run.parent is not None:
        run.parent.answers = run.answers
    return run


def _read_in(context: Context, deltas: Generator[str]) -> Generator[str]:
    """Yield the deltas as if still inside their run, since only reading them may call the LLM."""
    with closing(deltas):
        yield from iter(partial(context.run, next, deltas, None), None)


async def _aread_in(context: Context, deltas: AsyncGenerator[str]) -> AsyncGenerator[str]:
    async with aclosing(deltas):
        while (
            delta := await asyncio.create_task(anext(deltas, None), context=context)
        ) is not None:
            yield delta


get_dispatcher().add_span_handler(_RunTracker())
