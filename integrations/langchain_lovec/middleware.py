"""`ConfidenceMiddleware`: searches and scores for an agent that keeps its own model."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import Runnable

from langchain_lovec.check import checked, is_prose, last_index, split_chat
from langchain_lovec.options import LangChainOptions
from lovec import AdaptiveRAG, Answer, ConfidenceLM, Passage, Settings
from lovec.model import ScorerLike
from lovec.retrieval import Found
from lovec.retrieval.settings import DEFAULT_CONTEXT_TOKENS, DEFAULT_THRESHOLD
from lovec.scorers.base import needs_passages
from lovec.text.prompts import with_context
from lovec.types.answer import Step


class ConfidenceMiddleware(AgentMiddleware[Any, Any]):
    """Gives the model of `create_agent` passages when it needs them, and scores its replies.

    It decides before the model's first call of a turn whether to search. If it made no search and
    the reply has an unsure sentence, it searches then, and has the model answer again. Each reply
    gets the scores and the trace of a `ChatLoVeC` message, and keeps its own content.

    Args:
        retriever: A runnable or a function from a query to documents. Without one, it only scores.
        lm: lovec's own model, which decides and scores. By default, `model` is loaded.
        model: A name, folder or Hub id. By default, `lovec-3b`.
        scorer: As in `ConfidenceLM.from_pretrained`.
        threshold: A sentence with less confidence than this is unsure.
        search_first: Whether to search before the model writes. By default, if the question needs.
        max_context_tokens: The most tokens of passages to give the model.

    Example:
        >>> agent = create_agent(model, middleware=[ConfidenceMiddleware(store.as_retriever())])
        >>> reply = agent.invoke({"messages": ["How long do refunds take?"]})["messages"][-1]
        >>> reply.response_metadata["statements"]
    """

    def __init__(
        self,
        retriever: Runnable[str, Any] | Callable[[str], Any] | None = None,
        *,
        lm: ConfidenceLM | None = None,
        model: str | None = None,
        scorer: ScorerLike = None,
        threshold: float = DEFAULT_THRESHOLD,
        search_first: bool | None = None,
        max_context_tokens: int = DEFAULT_CONTEXT_TOKENS,
    ) -> None:
        self.options = LangChainOptions(
            retriever=retriever,
            lm=lm,
            model=model,
            scorer=scorer,
            threshold=threshold,
            search_first=search_first,
            max_context_tokens=max_context_tokens,
        )

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        try:  # With a plain handler nothing in it waits, so one step runs it to its end.
            _ModelCall(self.options, request, handler, is_async=False).run().send(None)
        except StopIteration as end:
            return cast("ModelResponse[Any]", end.value)
        raise TypeError("The handler of a plain call must not be async.")

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        call = await asyncio.to_thread(_ModelCall, self.options, request, handler, is_async=True)
        return await call.run()


class _ModelCall:
    """One step of an agent's model, with its searches. Making it may load lovec's own model."""

    def __init__(
        self,
        options: LangChainOptions,
        request: ModelRequest[Any],
        handler: Callable[[Any], Any],
        *,
        is_async: bool,
    ) -> None:
        self.options, self.request, self.handler = options, request, handler
        self.is_async, self.lm, self.search = is_async, options.load(), options.search(is_async)
        self.rag = None if self.search is None else options.rag(self.search)
        system = [request.system_message] if request.system_message else []
        self.chat, self.results = split_chat([*system, *request.messages])

    async def run(self) -> ModelResponse[Any]:
        """Return the model's response, with scores and a trace on its reply."""
        if not any(turn["role"] == "user" and turn["content"].strip() for turn in self.chat[-1:]):
            return cast("ModelResponse[Any]", await _result(self.handler(self.request)))
        trace, has_answer = _trace_of_turn(self.request.messages), True
        if self.rag and not trace:
            found = await self._look_up(self.rag)
            trace, has_answer = found.trace, found.is_answered or bool(self.results)
        response, reply, answer = await self._write([p for step in trace for p in step.passages])

        unsure = next((s for s in answer if self.rag and self.rag.is_unsure(s, 0.0)), None)
        if unsure and not reply.tool_calls and all(step.query is None for step in trace):
            found = await self._look_up(
                self.options.for_call({"search_first": True}).rag(self.search)
            )
            why = {"draft": unsure, "reason": "The sentence was unsure."}
            trace += [found.trace[0].model_copy(update=why), *found.trace[1:]]
            if found.is_answered:
                spent = reply.usage_metadata
                response, reply, answer = await self._write(found.passages)
                usage = spent and add_usage(spent, reply.usage_metadata)
                reply = reply.model_copy(update={"usage_metadata": usage})
        if not has_answer:
            answer[:] = [
                s.model_copy(update={"confidence": min(s.confidence, self.options.threshold / 2)})
                if s.kind == "claim"
                else s
                for s in answer
            ]
        answer.trace = trace
        return replace(response, result=[checked(reply, answer), *response.result[1:]])

    async def _look_up(self, rag: AdaptiveRAG) -> Found:
        return await rag.alook_up(self.chat) if self.is_async else rag.look_up(self.chat)

    async def _write(
        self, passages: Sequence[Passage]
    ) -> tuple[ModelResponse[Any], AIMessage, Answer]:
        """Return the model's response given these passages, its reply, and the reply's scores."""
        messages = list(self.request.messages)
        if passages:  # The state keeps the user's message as it was.
            place, settings = last_index(messages, HumanMessage), Settings()
            text = settings.passage_separator.join(passage.full_text for passage in passages)
            content = with_context(messages[place].content, text, settings.context_template)
            messages[place] = messages[place].model_copy(update={"content": content})
        response = await _result(self.handler(self.request.override(messages=messages)))
        reply, context = response.result[0], [*passages, *self.results]
        if not is_prose(reply, response.structured_response):
            return response, reply, Answer(suffix=str(reply.text))
        if not context and needs_passages(self.lm.scorer):  # Then only the user has said anything.
            context = [Passage(self.chat[-1]["content"], id="question")]
        tag = self.lm.atag if self.is_async else self.lm.tag
        return response, reply, await _result(tag(self.chat, str(reply.text), context=context))


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _trace_of_turn(messages: Sequence[AnyMessage]) -> list[Step]:
    """Return the searches since the user's last message, so that a turn makes them only once.

    A redaction leaves an empty query and no passages. Such a search has to be made again.
    """
    replies = messages[last_index(messages, HumanMessage) + 1 :]
    stored = next((m.response_metadata.get("trace", ()) for m in replies if m.type == "ai"), ())
    trace = [Step.model_validate(step) for step in stored]
    return [] if any(step.query == "" for step in trace) else trace
