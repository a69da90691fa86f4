"""`LoVeCLLM`."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from typing import Any, ClassVar, TypeVar

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    LLMMetadata,
)
from llama_index.core.chat_engine import CondensePlusContextChatEngine, CondenseQuestionChatEngine
from llama_index.core.llms import LLM
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.response_synthesizers import BaseSynthesizer, Refine
from llama_index.core.retrievers import BaseRetriever

from llama_index_lovec.call import Call
from llama_index_lovec.messages import to_chat, to_completion, to_prompt
from llama_index_lovec.runs import current_run
from llama_index_lovec.synthesis import as_step
from llama_index_lovec.tools import ToolCalling
from llama_index_lovec.window import answer_tokens, narrowest
from lovec import Answer, Claim, InputError, LovecError
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.retrieval.models import with_scorer
from lovec.retrieval.options import FrameworkOptions
from lovec.scorers.base import needs_passages
from lovec.types.checks import check_text

Response = TypeVar("Response")

_PASSAGES = "lovec_passages"
_CONDENSING = (CondenseQuestionChatEngine, CondensePlusContextChatEngine)


class LoVeCLLM(FrameworkOptions, ToolCalling):
    """An LLM that scores each sentence, and retrieves when one is under `threshold`.

    The scores are in `response.additional_kwargs["statements"]`. Without a `retriever` it only
    scores. A stream yields a response for each sentence, and a last one that is complete.

    In LlamaIndex's own engines it scores against their nodes, and `answer_of` gives the scores.

    Example:
        >>> llm = LoVeCLLM(lm=lm, retriever=index.as_retriever(), threshold=0.6)
        >>> llm.complete("Who was Marie Curie?").additional_kwargs["statements"]
    """

    retriever_type: ClassVar[tuple[type, ...]] = (BaseRetriever,)

    @classmethod
    def class_name(cls) -> str:
        return "LoVeCLLM"

    @property
    def metadata(self) -> LLMMetadata:
        window, _ = narrowest(self.load())
        return LLMMetadata(
            context_window=window,
            num_output=answer_tokens(self, window),
            is_chat_model=True,
            is_function_calling_model=self.calls_tools,
            model_name=self.model_name,
        )

    def to_payload(self) -> dict[str, Any]:
        """What callbacks are told. Unlike the default, it does not load the model."""
        return {"class_name": self.class_name(), "model_name": self.model_name}

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return to_completion(self._open(_asking(prompt), kwargs).collect())

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        with _not_swallowed():
            return to_chat(self._open(messages, kwargs).collect())

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        return _responses(self._open(_asking(prompt), kwargs), to_completion)

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return _responses(self._open(messages, kwargs), to_chat)

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        stream = await self._aopen(_asking(prompt), kwargs)
        return to_completion(await stream.collect())

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        with _not_swallowed():
            stream = await self._aopen(messages, kwargs)
            return to_chat(await stream.collect())

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        return _aresponses(await self._aopen(_asking(prompt), kwargs), to_completion)

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        return _aresponses(await self._aopen(messages, kwargs), to_chat)

    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        """What `predict` and `stream` ask. A synthesizer's nodes ride on the last message."""

        def fill(**values: Any) -> list[ChatMessage]:
            return LLM._get_messages(self, prompt, **prompt_args | values)

        run, step = current_run.get(), None
        if run is not None and run.passages:
            with _not_swallowed():
                step = as_step(run, self, prompt.kwargs | prompt_args, fill)
        (*chat, last), passages = step or (fill(), [])
        extras = {**last.additional_kwargs, _PASSAGES: passages}
        return [*chat, last.model_copy(update={"additional_kwargs": extras})]

    def _open(self, messages: Sequence[ChatMessage], overrides: dict[str, Any]) -> StatementStream:
        call, overrides = self._call(messages, overrides)
        return call.stream(to_prompt(messages), overrides)

    async def _aopen(
        self, messages: Sequence[ChatMessage], overrides: dict[str, Any]
    ) -> AsyncStatementStream:
        call, overrides = await asyncio.to_thread(self._call, messages, overrides)  # May load.
        return await call.astream(to_prompt(messages), overrides)

    def _call(
        self, messages: Sequence[ChatMessage], overrides: dict[str, Any]
    ) -> tuple[Call, dict[str, Any]]:
        """Engines also have an LLM reword, route and rank. That must not be declined or dropped."""
        nodes = messages[-1].additional_kwargs.get(_PASSAGES) if messages else None
        if nodes:
            return Call(self, self.retriever), {"context": [*self.context, *nodes], **overrides}
        owner = (run := current_run.get()) and run.owner
        has_passages = self.retriever is not None or self.context or "context" in overrides
        is_chore = isinstance(owner, _CONDENSING) or (
            nodes is not None
            and not (has_passages or isinstance(owner, BaseSynthesizer))
            and (self.grounded or needs_passages(self.load().scorer))
        )
        if not is_chore:
            return Call(self, self.retriever), overrides
        lm = self.load()
        lm = with_scorer(lm, _unscored) if needs_passages(lm.scorer) else lm
        return Call(FrameworkOptions(lm=lm, **self.decoding), None, reports=False), overrides


def _asking(prompt: str) -> list[ChatMessage]:
    return [ChatMessage(check_text(prompt, "The prompt"), role="user")]


def _unscored(claim: Claim) -> float:
    return 1.0


@contextmanager
def _not_swallowed() -> Iterator[None]:
    """The refining synthesizers take any `ValueError` for an empty response."""
    try:
        yield
    except InputError as error:
        if (run := current_run.get()) is not None and isinstance(run.owner, Refine):
            raise LovecError(*error.args) from error
        raise


def _responses(
    stream: StatementStream, respond: Callable[[Answer, str], Response]
) -> Generator[Response]:
    with closing(stream):
        for statement in stream:
            yield respond(stream.answer, statement.delta)
    yield respond(stream.answer, stream.answer.suffix)


async def _aresponses(
    stream: AsyncStatementStream, respond: Callable[[Answer, str], Response]
) -> AsyncGenerator[Response]:
    async with aclosing(stream):
        async for statement in stream:
            yield respond(stream.answer, statement.delta)
    yield respond(stream.answer, stream.answer.suffix)
