"""`ConfidenceCheck`: scores for a chain that keeps its own model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.runnables import RunnableLambda

from langchain_lovec.messages import to_prompt, with_scores
from langchain_lovec.options import LangChainOptions
from lovec import Answer, ConfidenceLM, InputError, Passage
from lovec.model import ScorerLike
from lovec.text.prompts import Messages
from lovec.types.passage import to_passages

_QUESTION = ("question", "input", "query")
_ANSWER = ("answer", "output", "result")
_CONTEXT = ("context", "documents", "source_documents")


class ConfidenceCheck(RunnableLambda[Any, AIMessage]):
    """Scores another model's answer, and gives it back as a message like those of `ChatLoVeC`.

    It takes a dict with `question`, `answer` and, if there is any, `context` and `chat_history`.
    It also takes messages that end with the answer, alone or under `messages`. Then what the tools
    have returned counts as context. Structured output passes through, with no statements.

    Args:
        lm: The model. Without it, `model` is loaded at first use.
        model: A name, folder or Hub id. By default, `lovec-3b`.
        scorer: As in `ConfidenceLM.from_pretrained`. With `evidence`, no LLM is loaded.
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
        self.options = LangChainOptions(
            lm=lm, model=model, scorer=scorer, retriever=retriever, context=context
        )
        super().__init__(self._check, name=type(self).__name__)

    def _check(self, input: Any, context: Any = None) -> Any:
        """Return the scored message, or steps that search first. LangChain then runs those."""
        chat, reply, passages = _read(input, context)
        if passages or not chat or self.options.retriever is None:
            return self._score(chat, reply, passages)
        question = RunnableLambda[Any, str](lambda _: chat[-1]["content"])
        return question | self.options.retriever | partial(self._score, chat, reply)

    def _score(self, chat: Messages, reply: AIMessage, found: object) -> AIMessage:
        text, context = str(reply.text), (*self.options.context, *to_passages(found))
        answer = (
            self.options.load().tag(chat, text, context=context) if chat else Answer(suffix=text)
        )
        return checked(reply, answer)


def checked(reply: AIMessage, answer: Answer) -> AIMessage:
    """Return `reply` with its scores, marked as truncated if its writer ran out of tokens."""
    keys = ("finish_reason", "stop_reason", "done_reason")
    reasons = {str(reply.response_metadata.get(key)).lower() for key in keys}
    answer.truncated = bool(reasons & {"length", "max_tokens"})
    return with_scores(reply, answer)


def split_chat(messages: Sequence[BaseMessage]) -> tuple[Messages, list[Passage]]:
    """Return the text of a chat up to the user's last message, and what its tools returned."""
    chat: list[BaseMessage] = [
        AIMessage(str(m.text))
        if isinstance(m, AIMessage)
        else m.model_copy(update={"content": str(m.text)})
        for m in messages[: last_index(messages, HumanMessage) + 1]
        if not isinstance(m, ToolMessage) and (m.text or not isinstance(m, AIMessage))
    ]
    results = [
        Passage(str(m.text), id=m.tool_call_id, metadata={"source": m.name})
        for m in messages
        if isinstance(m, ToolMessage) and m.status != "error"
    ]
    return to_prompt(chat), results


def last_index(messages: Sequence[BaseMessage], kind: type[BaseMessage]) -> int:
    """Return the place of the last message of a kind, or -1."""
    return max((i for i, message in enumerate(messages) if isinstance(message, kind)), default=-1)


def _read(input: Any, context: Any) -> tuple[Messages, AIMessage, tuple[Passage, ...]]:
    """Return an input's chat, reply and passages. The chat is empty if the reply is no prose."""
    is_chat = isinstance(input, Sequence) and not isinstance(input, str)
    fields = {"messages": input} if is_chat else input if isinstance(input, Mapping) else {}
    question, answer = _first(fields, _QUESTION), _first(fields, _ANSWER)
    if all(isinstance(part, str | BaseMessage) for part in (question, answer)):
        messages = convert_to_messages([*(fields.get("chat_history") or ()), question])
        messages.append(AIMessage(str(answer)) if isinstance(answer, str) else answer)
    else:
        messages = convert_to_messages(fields.get("messages", ()))
    answered = last_index(messages, AIMessage)  # A tool's result follows structured output.
    if not 0 <= last_index(messages, HumanMessage) < answered:
        got = (
            {name: type(value).__name__ for name, value in input.items()}
            if isinstance(input, Mapping)
            else type(input).__name__
        )
        raise InputError(
            "ConfidenceCheck needs a dict with `question` and `answer` as strings or messages, "
            f"or a chat that ends with the answer. It got {got}. "
            "RunnablePassthrough.assign(answer=chain) keeps the input."
        )
    reply, (chat, results) = cast(AIMessage, messages[answered]), split_chat(messages[:answered])
    passages = [*to_passages(_first(fields, _CONTEXT)), *to_passages(context), *results]
    has_prose = is_prose(reply, fields.get("structured_response"))
    return chat if has_prose else [], reply, to_passages(passages)


def is_prose(reply: AIMessage, structured_response: object) -> bool:
    """Whether a reply has sentences to score. Structured output that no tool call holds is JSON."""
    return bool(reply.text.strip()) and (structured_response is None or bool(reply.tool_calls))


def _first(fields: Mapping[str, Any], names: Sequence[str]) -> Any:
    return next((fields[name] for name in names if name in fields), None)
