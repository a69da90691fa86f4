"""`LoVeCLLM`."""

from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import aclosing, closing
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
    TextBlock,
)
from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW
from llama_index.core.llms import LLM
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.retrievers import BaseRetriever

from llama_index_lovec.call import Call
from lovec import Answer, InputError
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.retrieval.options import FrameworkOptions
from lovec.text.prompts import Messages

Response = TypeVar("Response")

_ROLES = {"developer": "system", "model": "assistant", "chatbot": "assistant"}


class LoVeCLLM(FrameworkOptions, LLM):
    """An LLM that scores each sentence, and retrieves when one is under `threshold`.

    The scores are in `response.additional_kwargs["statements"]`. Without a `retriever` it only
    scores. A stream yields a response for each sentence, and a last one that is complete.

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
        return LLMMetadata(
            context_window=self.load().backend.context_window or DEFAULT_CONTEXT_WINDOW,
            num_output=2 * self.max_tokens,  # The tags need room too.
            is_chat_model=True,
            model_name=self.model_name,
        )

    def to_payload(self) -> dict[str, Any]:
        """What callbacks are told. Unlike the default, it does not load the model."""
        return {"class_name": self.class_name(), "model_name": self.model_name}

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return _completion(self._call().stream(prompt, kwargs).collect())

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return _chat(self._call().stream(_prompt(messages), kwargs).collect())

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        return _responses(self._call().stream(prompt, kwargs), _completion)

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return _responses(self._call().stream(_prompt(messages), kwargs), _chat)

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        stream = await self._call().astream(prompt, kwargs)
        return _completion(await stream.collect())

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        stream = await self._call().astream(_prompt(messages), kwargs)
        return _chat(await stream.collect())

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        return _aresponses(await self._call().astream(prompt, kwargs), _completion)

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        return _aresponses(await self._call().astream(_prompt(messages), kwargs), _chat)

    def _call(self) -> Call:
        return Call(self, self.retriever)


def _prompt(messages: Sequence[ChatMessage]) -> Messages:
    if not all(isinstance(block, TextBlock) for message in messages for block in message.blocks):
        raise InputError("LoVeCLLM reads only text.")
    return [
        {"role": _ROLES.get(m.role.value, m.role.value), "content": m.content or ""}
        for m in messages
    ]


def _extras(answer: Answer) -> dict[str, Any]:
    """The scores, and the usage under the names that LlamaIndex's token counter reads."""
    return {
        **answer.to_metadata(),
        "prompt_tokens": answer.usage.input_tokens,
        "completion_tokens": answer.usage.output_tokens,
    }


def _completion(answer: Answer, delta: str | None = None) -> CompletionResponse:
    return CompletionResponse(text=answer.text, delta=delta, additional_kwargs=_extras(answer))


def _chat(answer: Answer, delta: str | None = None) -> ChatResponse:
    message = ChatMessage(role="assistant", content=answer.text)
    return ChatResponse(message=message, delta=delta, additional_kwargs=_extras(answer))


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
