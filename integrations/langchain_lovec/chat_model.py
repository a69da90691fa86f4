"""`ChatLoVeC`."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any, Self

from langchain_core.callbacks import CallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from pydantic import Field

from langchain_lovec.messages import message_fields, to_passages, to_prompt
from lovec import Answer, Passage
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.retrieval.options import FrameworkOptions


class ChatLoVeC(FrameworkOptions, BaseChatModel):
    """A chat model that scores each sentence, and retrieves when one is under `threshold`.

    The scores are in `message.response_metadata["statements"]`, and in the annotations of
    `message.content_blocks`. Without a `retriever` it only scores.

    Example:
        >>> chat = ChatLoVeC(lm=lm, retriever=store.as_retriever(), threshold=0.6)
        >>> chat.invoke("Who was Marie Curie?").response_metadata["statements"]
    """

    retriever: Runnable[str, Any] | None = Field(default=None, exclude=True)

    @property
    def _llm_type(self) -> str:
        return "lovec"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        fields = {
            name: getattr(self, name) for name in FrameworkOptions.model_fields if name != "lm"
        }
        return {**fields, "model": self.model_name}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        """The cache key. No key can tell what a retriever would find, so then it never matches."""
        key = super()._get_llm_string(stop, **kwargs)
        return key if self.retriever is None else f"{key}{uuid.uuid4()}"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop or self.stop, **{"model": self.model_name, **kwargs})

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        """Yield a chunk for each sentence. The last chunk has all the metadata."""
        return BaseChatModel.stream(self._tracing(config), input, config, **kwargs)

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        """`stream`, for `async for`."""
        return BaseChatModel.astream(self._tracing(config), input, config, **kwargs)

    def _tracing(self, config: RunnableConfig | None) -> Self:
        """A copy whose retriever reports to `config`, since streaming passes no run manager."""
        if self.retriever is None:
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
                yield ChatGenerationChunk(message=AIMessageChunk(content=statement.delta))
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
                yield ChatGenerationChunk(message=AIMessageChunk(content=statement.delta))
        yield _last_chunk(stream.answer, name)

    def _open(
        self, messages: list[BaseMessage], run: BaseRunManager | None, overrides: dict[str, Any]
    ) -> tuple[StatementStream, str]:
        def search(query: str) -> list[Passage | str]:
            assert self.retriever is not None
            return to_passages(self.retriever.invoke(query, _child_config(run)))

        rag, options = self.prepare(None if self.retriever is None else search, overrides)
        return rag.stream(to_prompt(messages), **options), rag.lm.name

    async def _aopen(
        self, messages: list[BaseMessage], run: BaseRunManager | None, overrides: dict[str, Any]
    ) -> tuple[AsyncStatementStream, str]:
        async def search(query: str) -> list[Passage | str]:
            assert self.retriever is not None
            return to_passages(await self.retriever.ainvoke(query, _child_config(run)))

        retriever = None if self.retriever is None else search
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
    message = AIMessage(answer.text, **message_fields(answer, name))
    return ChatResult(generations=[ChatGeneration(message=message)])


def _last_chunk(answer: Answer, name: str) -> ChatGenerationChunk:
    """All metadata goes out once: LangChain's ways of merging chunks disagree on the rest."""
    message = AIMessageChunk(
        content=answer.suffix, chunk_position="last", **message_fields(answer, name)
    )
    return ChatGenerationChunk(message=message)
