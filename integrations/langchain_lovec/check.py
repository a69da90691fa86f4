"""`ConfidenceCheck`: scores for a chain that keeps its own model."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from langchain_lovec.messages import to_message, to_prompt
from lovec import Answer, ConfidenceLM, InputError, Passage
from lovec.model import ScorerLike
from lovec.retrieval.models import find_reader
from lovec.retrieval.options import ModelOptions
from lovec.types.passage import to_passages

_QUESTION = ("question", "input", "query")
_ANSWER = ("answer", "output", "result")
_CONTEXT = ("context", "documents", "source_documents")


class _Options(ModelOptions):
    retriever_type: ClassVar[tuple[type, ...]] = (Runnable,)


class _Case(NamedTuple):
    chat: list[BaseMessage]
    reply: AIMessage
    passages: tuple[Passage, ...]


class ConfidenceCheck(Runnable[Any, AIMessage]):
    """Scores another model's answer, and gives it back as a message like those of `ChatLoVeC`.

    It takes a dict with `question`, `answer` and, if there is any, `context` and `chat_history`.
    It also takes messages that end with the answer, alone or under `messages`. Then what the tools
    have returned counts as context.

    Args:
        lm, model, scorer: As for `ChatLoVeC`. A scorer that needs no writer loads none.
        retriever: Searched for the question if an input has no context.
        context: Passages for every input.

    Example:
        >>> chain = rag_chain | ConfidenceCheck(scorer="evidence") | StatementParser()
    """

    def __init__(
        self,
        lm: ConfidenceLM | None = None,
        *,
        model: str | None = None,
        scorer: ScorerLike = None,
        retriever: Any = None,
        context: Any = None,
    ) -> None:
        self.options = _Options(
            lm=lm, model=model, scorer=scorer, retriever=retriever, context=context
        )

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        check: Callable[..., AIMessage] = self._check  # LangChain passes `config` by its name.
        return self._call_with_config(check, input, config, **kwargs)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        check: Callable[..., Awaitable[AIMessage]] = self._acheck
        return await self._acall_with_config(check, input, config, **kwargs)

    def _check(self, input: Any, config: RunnableConfig, context: Any = None) -> AIMessage:
        (chat, reply, passages), lm = _read(input, context), self._load()
        if not reply.text:
            return _scored(reply, Answer(), lm)
        if not passages and self.options.retriever is not None:
            passages = to_passages(self._search().invoke(str(chat[-1].text), config))
        passages = (*self.options.context, *passages)
        return _scored(reply, lm.tag(to_prompt(chat), str(reply.text), context=passages), lm)

    async def _acheck(self, input: Any, config: RunnableConfig, context: Any = None) -> AIMessage:
        (chat, reply, passages), lm = _read(input, context), await asyncio.to_thread(self._load)
        if not reply.text:
            return _scored(reply, Answer(), lm)
        if not passages and self.options.retriever is not None:
            passages = to_passages(await self._search().ainvoke(str(chat[-1].text), config))
        passages = (*self.options.context, *passages)
        return _scored(reply, await lm.atag(to_prompt(chat), str(reply.text), context=passages), lm)

    def _load(self) -> ConfidenceLM:
        return find_reader(self.options.lm, self.options.model, self.options.scorer)

    def _search(self) -> Runnable[str, Any]:
        retriever = self.options.retriever
        return retriever if isinstance(retriever, Runnable) else RunnableLambda(retriever)


def _read(input: Any, context: Any) -> _Case:
    """The chat up to the user's last message, the reply to it, and the passages."""
    is_chat = isinstance(input, Sequence) and not isinstance(input, str)
    fields = {"messages": input} if is_chat else input if isinstance(input, Mapping) else {}
    question, answer = _first(fields, _QUESTION), _first(fields, _ANSWER)
    if question is not None and answer is not None:
        if not all(isinstance(part, str | BaseMessage) for part in (question, answer)):
            raise InputError("The question and the answer must each be a string or a message.")
        messages = convert_to_messages([*(fields.get("chat_history") or ()), question])
        messages.append(AIMessage(str(answer)) if isinstance(answer, str) else answer)
    else:
        messages = convert_to_messages(fields.get("messages", ()))
    asked = max((i for i, m in enumerate(messages) if isinstance(m, HumanMessage)), default=None)
    if asked is None or not isinstance(reply := messages[-1], AIMessage):
        got = f"the keys {list(input)}" if isinstance(input, Mapping) else type(input).__name__
        raise InputError(
            "ConfidenceCheck needs a dict with `question` and `answer`, or a chat that ends with "
            f"the answer. It got {got}. RunnablePassthrough.assign(answer=chain) keeps the input."
        )
    passages = [*to_passages(_first(fields, _CONTEXT)), *to_passages(context)]
    passages += [
        Passage(str(m.text), id=m.tool_call_id, metadata={"source": m.name})
        for m in messages
        if isinstance(m, ToolMessage) and m.status != "error"
    ]
    chat: list[BaseMessage] = [
        AIMessage(str(m.text)) if isinstance(m, AIMessage) else m
        for m in messages[: asked + 1]
        if not isinstance(m, ToolMessage) and (m.text or not isinstance(m, AIMessage))
    ]
    return _Case(chat, reply, to_passages(passages))


def _first(fields: Mapping[str, Any], names: Sequence[str]) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def _scored(reply: AIMessage, answer: Answer, lm: ConfidenceLM) -> AIMessage:
    """The reply with scores. It keeps its writer's name, usage, tool calls and reason to stop."""
    own = {k: v for k, v in reply.response_metadata.items() if k != "output_version"}
    reasons = (own.get(key) for key in ("finish_reason", "stop_reason", "done_reason"))
    answer.truncated = any(reason in ("length", "max_tokens") for reason in reasons)
    kept = {name: getattr(reply, name) for name in ("id", "name", "usage_metadata", "tool_calls")}
    message = to_message(answer, own.get("model_name", lm.name), **kept)
    message.response_metadata = own | message.response_metadata
    message.response_metadata["finish_reason"] = own.get(
        "finish_reason", message.response_metadata["finish_reason"]
    )
    return message
