"""`ChatLoVeC`: a LangChain chat model that scores its sentences and searches when it needs to."""

import hashlib
import uuid
from collections import UserDict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Self, cast

from langchain_core.callbacks.manager import BaseRunManager, ParentRunManager
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import (
    BaseChatModel,
    LangSmithParams,
    LanguageModelInput,
    ModelProfile,
)
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from langchain_lovec.messages import to_chunk, to_prompt, to_result
from langchain_lovec.options import LangChainOptions
from langchain_lovec.redaction import may_be_redacted
from langchain_lovec.tools import InstanceMethod, bind_tools, with_structured_output
from lovec import AdaptiveRAG, ConfidenceLM, ContextWindowError, __version__
from lovec.frameworks.call import Call
from lovec.frameworks.options import FrameworkOptions


class PromptTooLongError(ContextWindowError, ContextOverflowError):
    """A prompt over the context window, as both lovec and LangChain know it."""


class ChatLoVeC(LangChainOptions, BaseChatModel):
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

    bind_tools: ClassVar[Any] = InstanceMethod(bind_tools)
    with_structured_output: ClassVar[Any] = InstanceMethod(with_structured_output)

    streaming: bool = False
    """Whether `invoke` streams too, for callbacks that want each sentence."""

    def _resolve_model_profile(self) -> ModelProfile:
        if self.lm is None:
            options = FrameworkOptions(model=self.model, scorer=self.scorer)
            return cast(ModelProfile, _LazyProfile(max_input_tokens=options))
        window, _ = self.smallest_window()
        return {
            "tool_calling": self.calls_tools,
            **({"max_input_tokens": window} if window else {}),
        }

    @property
    def _llm_type(self) -> str:
        return "lovec"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        fields = self.model_dump(include=set(FrameworkOptions.model_fields) - {"context"})
        return {**fields, "model": self.model_name}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        """Return the cache key. It never matches if the passages can't be known in advance."""
        if (
            self.retriever is not None
            or isinstance(kwargs.get("context"), Iterator)
            or isinstance(kwargs.get("fallback") or self.fallback, AdaptiveRAG)
        ):
            return uuid.uuid4().hex
        call = self.for_call({**kwargs, "stop": stop})
        models = [
            [lm.fingerprint, lm.settings.calibrator, getattr(lm.scorer, "fingerprint", None)]
            for lm in (call.load(), call.fallback)
            if isinstance(lm, ConfidenceLM)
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
        inherited: Any = {
            k: v for k, v in ensure_config(config).items() if not k.startswith("run_")
        }
        return self.model_copy(update={"retriever": self.retriever.with_config(inherited)})

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call = self._call(messages, stop, run_manager, kwargs)
        return to_result(call.options, call.generate())

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call = self._call(messages, stop, run_manager, kwargs)
        return to_result(call.options, await call.agenerate())

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        call = self._call(messages, stop, run_manager, kwargs)
        return call.stream(partial(to_chunk, call.options))

    def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: BaseRunManager | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        call = self._call(messages, stop, run_manager, kwargs)
        return call.astream(partial(to_chunk, call.options))

    def _call(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        run: Any,
        overrides: dict[str, Any],
    ) -> Call:
        """Return a call whose searches are children of `run`. An LLM's run has no `get_child`."""
        traced = self._tracing({"callbacks": ParentRunManager.get_child(run)}) if run else self
        options = self.for_call({**overrides, "stop": stop})
        return Call(options, to_prompt(messages), traced.search, _as_overflow)


class _LazyProfile(UserDict[str, Any]):
    """The profile of a model that is not loaded yet. Reading its window loads it."""

    def __getitem__(self, key: str) -> Any:
        value = self.data[key]
        return value.smallest_window()[0] if isinstance(value, FrameworkOptions) else value


@contextmanager
def _as_overflow() -> Iterator[None]:
    """Raise a `ContextWindowError` as the error that LangChain's middleware reacts to."""
    try:
        yield
    except ContextWindowError as error:
        overflow = PromptTooLongError(*error.args)
        vars(overflow).update(vars(error))
        raise overflow from error
