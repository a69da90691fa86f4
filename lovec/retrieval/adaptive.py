"""`AdaptiveRAG`: answers that search when they need to, or that come from documents alone."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from lovec.errors import InputError, as_input_error
from lovec.generation.draft import Draft
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.model import ConfidenceLM, Context
from lovec.retrieval.as_needed import AsNeeded
from lovec.retrieval.events import Events, Fallback, Retriever, aserve, serve
from lovec.retrieval.grounded import answer_or_decline
from lovec.retrieval.lookup import Found, Lookup
from lovec.retrieval.settings import (
    DECLINE_MESSAGE,
    DEFAULT_CONTEXT_TOKENS,
    DEFAULT_MAX_SEARCHES,
    DEFAULT_THRESHOLD,
    RetrievalOptions,
)
from lovec.scorers.base import needs_passages
from lovec.text.prompts import Prompt, to_messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.passage import to_passages
from lovec.types.statement import Statement


class AdaptiveRAG:
    """Searches before writing if the model can't answer alone, and again when it is unsure.

    Args:
        lm: The model that writes and scores.
        retriever: A function from a query to passages. Without one, sentences are only scored.
        threshold: A sentence with less confidence than this is unsure.
        max_searches: The most searches for one answer.
        max_context_tokens: The most tokens of passages in the prompt. Older ones make way.
        drop_unsure: Whether to leave out a sentence that stays under the threshold.
        grounded: Whether to always search, show only what the passages support, and else decline.
        decline_message: The text of a declined answer.
        search_first: Whether to search before writing. By default, it depends on the question.
        fallback: A `ConfidenceLM` or `AdaptiveRAG` that answers in place of a decline.

    Example:
        >>> rag = AdaptiveRAG(lm, lambda query: index.search(query, k=2))
        >>> rag.generate("How much leave can I carry over?").sources
    """

    def __init__(
        self,
        lm: ConfidenceLM,
        retriever: Retriever | None,
        threshold: float = DEFAULT_THRESHOLD,
        *,
        max_searches: int = DEFAULT_MAX_SEARCHES,
        max_context_tokens: int = DEFAULT_CONTEXT_TOKENS,
        drop_unsure: bool = False,
        grounded: bool = False,
        decline_message: str = DECLINE_MESSAGE,
        search_first: bool | None = None,
        fallback: Fallback | None = None,
    ) -> None:
        if not isinstance(lm, ConfidenceLM):
            raise InputError(f"lm must be a ConfidenceLM, not {type(lm).__name__}.")
        if retriever is not None and not callable(retriever):
            raise InputError(
                f"The retriever must be a function of a query, not {type(retriever).__name__}."
            )
        with as_input_error("Bad option."):
            self.options = RetrievalOptions(
                threshold=threshold,
                max_searches=max_searches,
                max_context_tokens=max_context_tokens,
                drop_unsure=drop_unsure,
                grounded=grounded,
                decline_message=decline_message,
                search_first=search_first,
            )
        if fallback is not None and not isinstance(fallback, ConfidenceLM | AdaptiveRAG):
            raise InputError(
                f"fallback must be a ConfidenceLM or an AdaptiveRAG, not {type(fallback).__name__}."
            )
        if fallback is not None and not grounded:
            raise InputError("A fallback answers in place of a decline, so it needs grounded=True.")
        self.lm, self.retriever, self.fallback = lm, retriever, fallback

    @classmethod
    def from_options(
        cls,
        lm: ConfidenceLM,
        retriever: Retriever | None,
        options: RetrievalOptions,
        fallback: Fallback | None = None,
    ) -> Self:
        """Build one from a `RetrievalOptions`, or from a subclass with more fields."""
        rag = cls(lm, retriever, grounded=options.grounded, fallback=fallback)
        rag.options = options
        return rag

    def generate(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Answer:
        """Return an answer with sources and a trace, given the arguments of `lm.generate`.

        Raises:
            RetrievalError: If the retriever fails and the answer can't go on. Its `partial` has
                the statements so far.
        """
        events, answer = self._start(locals(), is_live=False)
        return StatementStream(serve(events), answer).collect()

    async def agenerate(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Answer:
        """`generate`, without blocking the event loop. A plain retriever runs in a thread."""
        events, answer = self._start(locals(), is_live=False)
        return await AsyncStatementStream(aserve(events), answer).collect()

    def stream(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> StatementStream:
        """Return the statements one by one, as they are written.

        If later passages don't support one, it gets its new confidence in the stream's `answer`.
        """
        events, answer = self._start(locals(), is_live=True)
        return StatementStream(serve(events), answer)

    def astream(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> AsyncStatementStream:
        """`stream`, for `async for`."""
        events, answer = self._start(locals(), is_live=True)
        return AsyncStatementStream(aserve(events), answer)

    def look_up(self, prompt: Prompt) -> Found:
        """Search if the question needs it, and write nothing: for a writer outside lovec."""
        lookup = self._lookup(prompt, None, Decoding())
        list(serve(lookup.search_first(None, may_fail=not self.options.grounded)))
        return lookup.found

    async def alook_up(self, prompt: Prompt) -> Found:
        """`look_up`, without blocking the event loop."""
        lookup = self._lookup(prompt, None, Decoding())
        await anext(aserve(lookup.search_first(None, may_fail=not self.options.grounded)), None)
        return lookup.found

    def is_unsure(self, draft: Statement, least_logprob: float) -> bool:
        """Whether a draft calls for a search. Override it to try another trigger.

        Args:
            draft: The sentence with its confidence.
            least_logprob: That of its least likely token; 0 where the backend does not tell.
        """
        confidence = 0 if draft.kind == "refusal" else draft.confidence
        return draft.kind != "no_claim" and confidence < self.options.threshold

    def make_query(self, question: str, draft: str) -> str:
        """What to search for. The question counts twice, since the draft is probably wrong.

        Args:
            question: The last message, in a form that stands alone. For the second search of a
                grounded answer, the writer's guess at the answer.
            draft: The unsure sentence without its doubtful words. Empty if there is none to use.
        """
        return f"{question} {draft} {question}" if draft else question

    def _lookup(self, prompt: Prompt, context: Context, decoding: Decoding) -> Lookup:
        draft = Draft(self.lm.model, self.lm.scorer, to_messages(prompt))
        given = to_passages(context)
        return Lookup(draft, decoding, given, self.retriever, self.options, self.make_query)

    def _start(self, arguments: Mapping[str, Any], *, is_live: bool) -> tuple[Events, Answer]:
        """Check the arguments of `generate`. Return the loop, and the answer that it fills."""
        decoding = Decoding.among(arguments)
        lookup = self._lookup(arguments["prompt"], arguments["context"], decoding)
        draft, is_scored = lookup.draft, not (decoding.tools or decoding.wants_json)
        has_source = self.retriever is not None or lookup.given or draft.passages
        if is_scored and needs_passages(self.lm.scorer) and not has_source:
            raise InputError("This scorer checks against passages: pass a retriever or context=.")
        draft.is_live = is_live and not self.options.grounded
        if self.options.grounded:
            messages = to_messages(arguments["prompt"])
            return answer_or_decline(lookup, self.fallback, messages), draft.answer
        return AsNeeded(lookup, self.is_unsure).run(), draft.answer
