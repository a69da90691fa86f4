"""`ChatLoVeC`: a LangChain chat model that scores its sentences and searches when it needs to."""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from functools import partial
from typing import Any, ClassVar, Self, cast

from langchain_core.callbacks import CallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import (
    BaseChatModel,
    LangSmithParams,
    LanguageModelInput,
    ModelProfile,
)
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from langchain_lovec.messages import last_chunk, sentence_chunk, to_message, to_prompt
from langchain_lovec.redaction import may_be_redacted
from langchain_lovec.tools import InstanceMethod, bind_tools, with_structured_output
from lovec import AdaptiveRAG, ContextWindowError, __version__
from lovec.frameworks import FrameworkOptions, ModelOptions


class PromptTooLongError(ContextWindowError, ContextOverflowError):
    """A prompt over the context window, as both lovec and LangChain know it."""


class ChatLoVeC(FrameworkOptions, BaseChatModel):
    """A chat model that scores each sentence, and searches when it can't answer alone.

    The scores are in `message.response_metadata["statements"]`, and in the annotations of
    `message.content_blocks`. A streamed chunk has its own in `additional_kwargs["statements"]`.
    `response_metadata["trace"]` says why each search was or wasn't made.

    Its fields are `lm` or `model` (by default `lovec-3b`), `scorer`, `retriever`, `context`, the
    options of `AdaptiveRAG`, and those of `generate`. Without a `retriever` it only scores.

    Example:
        >>> chat = ChatLoVeC(retriever=store.as_retriever())
        >>> chat.invoke("Who was Marie Curie?").response_metadata["statements"]
        >>> ChatLoVeC(scorer="evidence").invoke("Who was she?", context=documents)
    """

    retriever_type: ClassVar[tuple[type, ...]] = (Runnable,)
    bind_tools: ClassVar[Any] = InstanceMethod(bind_tools)
    with_structured_output: ClassVar[Any] = InstanceMethod(with_structured_output)

    streaming: bool = False
    """Whether `invoke` streams too, for callbacks that want each sentence."""

    def _resolve_model_profile(self) -> ModelProfile:
        if self.lm is None:
            return cast(
                ModelProfile, _LazyProfile(ModelOptions(model=self.model, scorer=self.scorer))
            )
        window, _ = self.smallest_window()
        profile = ModelProfile(tool_calling=self.calls_tools)
        return {**profile, "max_input_tokens": window} if window else profile

    @property
    def _llm_type(self) -> str:
        return "lovec"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        fields = self.model_dump(include=set(FrameworkOptions.model_fields) - {"context"})
        return {**fields, "model": self.model_name}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        """Return the cache key. It never matches if the passages can't be known in advance."""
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
        key = repr(
            [__version__, self.output_version, may_be_redacted(), models, call.model_dump_json()]
        )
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
        """Return a copy whose retriever reports to `config`. Streaming passes no run manager."""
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
        rag, arguments = self._prepare(run_manager, {**kwargs, "stop": stop})
        with _as_overflow():
            answer = rag.generate(to_prompt(messages), **arguments)
        return ChatResult(generations=[ChatGeneration(message=to_message(answer, rag.lm.name))])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        rag, arguments = await self._aprepare(run_manager, {**kwargs, "stop": stop})
        with _as_overflow():
            answer = await rag.agenerate(to_prompt(messages), **arguments)
        return ChatResult(generations=[ChatGeneration(message=to_message(answer, rag.lm.name))])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        rag, arguments = self._prepare(run_manager, {**kwargs, "stop": stop})
        with _as_overflow(), closing(rag.stream(to_prompt(messages), **arguments)) as stream:
            yield from map(sentence_chunk, stream)
        yield last_chunk(stream.answer, rag.lm.name)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        rag, arguments = await self._aprepare(run_manager, {**kwargs, "stop": stop})
        with _as_overflow():
            async with aclosing(rag.astream(to_prompt(messages), **arguments)) as stream:
                async for statement in stream:
                    yield sentence_chunk(statement)
        yield last_chunk(stream.answer, rag.lm.name)

    def _prepare(
        self, run: BaseRunManager | None, overrides: dict[str, Any], method: str = "invoke"
    ) -> tuple[AdaptiveRAG, dict[str, Any]]:
        retriever = self.retriever
        if isinstance(retriever, Runnable):
            retriever = partial(getattr(retriever, method), config=_child_config(run))
        return self.prepare(retriever, overrides)

    async def _aprepare(
        self, run: BaseRunManager | None, overrides: dict[str, Any]
    ) -> tuple[AdaptiveRAG, dict[str, Any]]:
        return await asyncio.to_thread(self._prepare, run, overrides, "ainvoke")  # It may load.


class _LazyProfile(Mapping[str, int | None]):
    """The profile of a model that is not loaded yet. Reading its window loads it."""

    def __init__(self, options: ModelOptions) -> None:
        self._options = options

    def __getitem__(self, key: str) -> int | None:
        if key != "max_input_tokens":
            raise KeyError(key)
        return self._options.smallest_window()[0]

    def __iter__(self) -> Iterator[str]:
        return iter(["max_input_tokens"])

    def __len__(self) -> int:
        return 1


@contextmanager
def _as_overflow() -> Iterator[None]:
    """Raise a `ContextWindowError` as the error that LangChain's middleware reacts to."""
    try:
        yield
    except ContextWindowError as error:
        overflow = PromptTooLongError(*error.args)
        vars(overflow).update(vars(error))
        raise overflow from error


def _child_config(run: BaseRunManager | None) -> RunnableConfig | None:
    """Return the config for a retriever inside `run`. An LLM's run manager has no `get_child`."""
    if run is None:
        return None
    callbacks = CallbackManager(handlers=[], parent_run_id=run.run_id)
    callbacks.set_handlers(run.inheritable_handlers)
    callbacks.add_tags(run.inheritable_tags)
    callbacks.add_metadata(run.inheritable_metadata)
    return RunnableConfig(callbacks=callbacks)
