"""`ChatLoVeC`."""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Any, ClassVar, Self

from langchain_core.callbacks import CallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from langchain_lovec.messages import message_fields, to_message, to_prompt
from langchain_lovec.tools import InstanceMethod, bind_tools, with_structured_output
from lovec import AdaptiveRAG, Answer, Statement, __version__
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.retrieval.options import FrameworkOptions


class ChatLoVeC(FrameworkOptions, BaseChatModel):
    """A chat model that scores each sentence, and retrieves when one is under `threshold`.

    The scores are in `message.response_metadata["statements"]`, and in the annotations of
    `message.content_blocks`. A streamed chunk has its own in `additional_kwargs["statements"]`.
    Without a `retriever` it only scores.

    Example:
        >>> chat = ChatLoVeC(lm=lm, retriever=store.as_retriever(), threshold=0.6)
        >>> chat.invoke("Who was Marie Curie?").response_metadata["statements"]
        >>> ChatLoVeC(lm=lm, scorer="evidence").invoke("Who was she?", context=documents)
    """

    retriever_type: ClassVar[tuple[type, ...]] = (Runnable,)
    bind_tools: ClassVar[Any] = InstanceMethod(bind_tools)
    with_structured_output: ClassVar[Any] = InstanceMethod(with_structured_output)

    @property
    def _llm_type(self) -> str:
        return "lovec"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        fields = self.model_dump(include=set(FrameworkOptions.model_fields) - {"context"})
        return {**fields, "model": self.model_name}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        """The cache key. Where no key can tell what the passages will be, it never matches."""
        if self.retriever is not None or isinstance(kwargs.get("context"), Iterator):
            return uuid.uuid4().hex
        call = self.for_call({**kwargs, "stop": stop})
        if isinstance(call.fallback, AdaptiveRAG):
            return uuid.uuid4().hex
        models = [
            [lm.fingerprint, lm.settings.calibrator, getattr(lm.scorer, "fingerprint", None)]
            for lm in (call.load(), call.fallback)
            if lm is not None
        ]
        key = repr([__version__, self.output_version, models, call.model_dump_json()])
        return f"lovec-{hashlib.sha256(key.encode()).hexdigest()}"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(
            stop or list(self.stop or ()), **{"model": self.model_name, **kwargs}
        )

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        """Yield a chunk for each sentence, with its score. The last chunk has all the metadata."""
        return BaseChatModel.stream(self._tracing(config), input, config, **kwargs)

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        """`stream`, for `async for`."""
        return BaseChatModel.astream(self._tracing(config), input, config, **kwargs)

    def _tracing(self, config: RunnableConfig | None) -> Self:
        """A copy whose retriever reports to `config`, since streaming passes no run manager."""
        if not isinstance(self.retriever, Runnable):
            return self
        inherited = ensure_config(config)
        inherited.pop("run_id", None)
        inherited.pop("run_name", None)
        return self.model_copy(update={"retriever": self.retriever.with_config(inherited)})

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        stream, name = self._open(messages, run_manager, {**kwargs, "stop": stop})
        return _result(stream.collect(), name)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        stream, name = await self._aopen(messages, run_manager, {**kwargs, "stop": stop})
        return _result(await stream.collect(), name)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        stream, name = self._open(messages, run_manager, {**kwargs, "stop": stop})
        with closing(stream):
            for statement in stream:
                yield _chunk(statement)
        yield _last_chunk(stream.answer, name)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        stream, name = await self._aopen(messages, run_manager, {**kwargs, "stop": stop})
        async with aclosing(stream):
            async for statement in stream:
                yield _chunk(statement)
        yield _last_chunk(stream.answer, name)

    def _open(
        self, messages: list[BaseMessage], run: BaseRunManager | None, overrides: dict[str, Any]
    ) -> tuple[StatementStream, str]:
        retriever = self.retriever
        if isinstance(retriever, Runnable):
            retriever = partial(retriever.invoke, config=_child_config(run))
        rag, options = self.prepare(retriever, overrides)
        return rag.stream(to_prompt(messages), **options), rag.lm.name

    async def _aopen(
        self, messages: list[BaseMessage], run: BaseRunManager | None, overrides: dict[str, Any]
    ) -> tuple[AsyncStatementStream, str]:
        retriever = self.retriever
        if isinstance(retriever, Runnable):
            retriever = partial(retriever.ainvoke, config=_child_config(run))
        rag, options = await asyncio.to_thread(self.prepare, retriever, overrides)  # May load.
        return rag.astream(to_prompt(messages), **options), rag.lm.name


def _child_config(run: BaseRunManager | None) -> RunnableConfig | None:
    """What `get_child` would give, which an LLM's run manager lacks."""
    if run is None:
        return None
    callbacks = CallbackManager(handlers=[], parent_run_id=run.run_id)
    callbacks.set_handlers(run.inheritable_handlers)
    callbacks.add_tags(run.inheritable_tags)
    callbacks.add_metadata(run.inheritable_metadata)
    return RunnableConfig(callbacks=callbacks)


def _result(answer: Answer, name: str) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=to_message(answer, name))])


def _chunk(statement: Statement) -> ChatGenerationChunk:
    """A list in `additional_kwargs` is the one thing that all ways of merging chunks add up."""
    scores = {"statements": [statement.to_dict()]}
    return ChatGenerationChunk(
        message=AIMessageChunk(content=statement.delta, additional_kwargs=scores)
    )


def _last_chunk(answer: Answer, name: str) -> ChatGenerationChunk:
    """The metadata goes out once, since LangChain's ways of merging it disagree."""
    message = AIMessageChunk(
        content=answer.suffix, chunk_position="last", **message_fields(answer, name)
    )
    return ChatGenerationChunk(message=message)
