"""`LoVeCLLM`: a LlamaIndex LLM that scores its sentences and searches when it needs to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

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

from llama_index_lovec.messages import to_chat, to_completion, to_prompt
from llama_index_lovec.nodes import Nodes
from llama_index_lovec.runs import current_run, next_answers
from llama_index_lovec.synthesis import as_step
from llama_index_lovec.tools import ToolCalling
from llama_index_lovec.window import answer_tokens, context_window
from lovec import InputError, LovecError
from lovec.frameworks.call import Call
from lovec.frameworks.options import FrameworkOptions
from lovec.scorers.base import needs_passages
from lovec.types.checks import check_text

_PASSAGES = "lovec_passages"
_CONDENSING = (CondenseQuestionChatEngine, CondensePlusContextChatEngine)


@contextmanager
def _not_swallowed() -> Iterator[None]:
    """Raise bad input as no `ValueError`, which a refining synthesizer would hide."""
    try:
        yield
    except InputError as error:
        if (run := current_run.get()) is not None and isinstance(run.owner, Refine):
            raise LovecError(*error.args) from error
        raise


class LoVeCLLM(FrameworkOptions, ToolCalling):
    """An LLM that scores each sentence, and searches when it can't answer alone.

    The scores are in `response.additional_kwargs["statements"]`. Without a `retriever` it only
    scores. A stream yields a response for each sentence, and a last one that is complete.

    Its fields are `lm` or `model` (by default `lovec-3b`), `scorer`, `retriever`, `context`, the
    options of `AdaptiveRAG`, and those of `generate`.

    In LlamaIndex's own engines it scores against their nodes, and `answer_of` gives the scores.

    Example:
        >>> llm = LoVeCLLM(retriever=index.as_retriever())
        >>> llm.complete("Who was Marie Curie?").additional_kwargs["statements"]
    """

    retriever_type: ClassVar[tuple[type, ...]] = (BaseRetriever,)

    @classmethod
    def class_name(cls) -> str:
        return "LoVeCLLM"

    @property
    def metadata(self) -> LLMMetadata:
        window, _ = context_window(self)
        return LLMMetadata(
            context_window=window,
            num_output=answer_tokens(self, window),
            is_chat_model=True,
            is_function_calling_model=self.calls_tools,
            model_name=self.model_name,
        )

    def to_payload(self) -> dict[str, Any]:
        """Return what callbacks are told. Unlike the default, this does not load the model."""
        return {"class_name": self.class_name(), "model_name": self.model_name}

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return to_completion(self._call(_asking(prompt), kwargs).generate())

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return to_chat(self._call(messages, kwargs).generate())

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        return self._call(_asking(prompt), kwargs).stream(to_completion)

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return self._call(messages, kwargs).stream(to_chat)

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        return to_completion(await self._call(_asking(prompt), kwargs).agenerate())

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return to_chat(await self._call(messages, kwargs).agenerate())

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        return self._call(_asking(prompt), kwargs).astream(to_completion)

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        return self._call(messages, kwargs).astream(to_chat)

    @_not_swallowed()
    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        """Return the chat for `predict`. A synthesizer's nodes are attached to its last message."""

        def fill(**values: Any) -> list[ChatMessage]:
            return LLM._get_messages(self, prompt, **prompt_args | values)

        run = current_run.get()
        step = (
            as_step(run, self, prompt.kwargs | prompt_args, fill) if run and run.passages else None
        )
        (*chat, last), passages = step or (fill(), [])
        extras = {**last.additional_kwargs, _PASSAGES: passages}
        return [*chat, last.model_copy(update={"additional_kwargs": extras})]

    @_not_swallowed()
    def _call(self, messages: Sequence[ChatMessage], overrides: dict[str, Any]) -> Call:
        """Prepare a call. One that rewords, routes or ranks for an engine is never declined."""
        nodes = messages[-1].additional_kwargs.get(_PASSAGES) if messages else None
        options = self.for_call({"context": [*self.context, *(nodes or ())]} | overrides)
        owner = (run := current_run.get()) and run.owner
        has_passages = self.retriever is not None or options.context
        is_internal = isinstance(owner, _CONDENSING) or (
            nodes is not None
            and not (has_passages or isinstance(owner, BaseSynthesizer))
            and (self.grounded or needs_passages(self.load().scorer))
        )
        if is_internal:
            unscored = self.load().with_scorer(lambda claim: 1.0)
            return Call(FrameworkOptions(lm=unscored, **options.decoding), to_prompt(messages))
        search = Nodes(self.retriever).search
        return Call(options, to_prompt(messages), search, _not_swallowed, next_answers().append)


def _asking(prompt: str) -> list[ChatMessage]:
    return [ChatMessage(check_text(prompt, "The prompt"), role="user")]
