"""`AdaptiveRAG`: look things up when a sentence's confidence is low."""

from contextlib import aclosing
from typing import Any, Self

from pydantic import ValidationError

from lovec.errors import InputError, describe
from lovec.generation.draft import Draft
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.generation.writer import Writer
from lovec.model import ConfidenceLM, Context
from lovec.retrieval.events import Events, Retriever, Streamer, aserve, serve
from lovec.retrieval.grounded import answer_or_decline
from lovec.retrieval.lookup import Lookup
from lovec.retrieval.settings import (
    DECLINE_MESSAGE,
    DEFAULT_CONTEXT_TOKENS,
    DEFAULT_MAX_SEARCHES,
    DEFAULT_THRESHOLD,
    RetrievalOptions,
)
from lovec.scorers.base import needs_passages
from lovec.text.kinds import ends_in_small_talk
from lovec.text.prompts import Prompt, to_messages
from lovec.types.answer import Answer, Sieve
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage, to_passages
from lovec.types.statement import Statement, check_threshold


class AdaptiveRAG:
    """Drafts a sentence at a time; searches and writes it again if its confidence is low.

    Args:
        lm: The model that writes and scores.
        retriever: Called with the question and the draft. Without one, sentences are only scored.
        threshold: A draft with less confidence than this leads to a search.
        max_searches: The most searches for one answer.
        max_context_tokens: The most tokens of passages in the prompt. Older ones make way.
        drop_unsure: Whether to leave out a sentence that stays under the threshold.
        grounded: Whether to search first, and show only what the passages support.
        decline_message: The text of a grounded answer that has nothing to show.
        fallback: A `ConfidenceLM` or `AdaptiveRAG` that answers then instead, with the passages.

    Example:
        >>> rag = AdaptiveRAG(lm, lambda query: index.search(query, k=2))
        >>> rag.generate("Who was Marie Curie?")[1].sources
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
        fallback: Streamer | None = None,
    ) -> None:
        if not isinstance(lm, ConfidenceLM):
            raise InputError(f"lm must be a ConfidenceLM, not {type(lm).__name__}.")
        if retriever is not None and not callable(retriever):
            raise InputError(
                f"The retriever must be a function of a query, not {type(retriever).__name__}."
            )
        try:
            self.options = RetrievalOptions(
                threshold=threshold,
                max_searches=max_searches,
                max_context_tokens=max_context_tokens,
                drop_unsure=drop_unsure,
                grounded=grounded,
                decline_message=decline_message,
                search_first=search_first,
            )
        except ValidationError as error:
            raise InputError(f"Bad option. {describe(error)}") from error
        if fallback is not None and not isinstance(fallback, ConfidenceLM | AdaptiveRAG):
            raise InputError(
                f"fallback must be a ConfidenceLM or an AdaptiveRAG, not {type(fallback).__name__}."
            )
        if fallback is not None and not grounded:
            raise InputError("A fallback answers in place of a decline, so it needs grounded=True.")
        self.lm = lm
        self.retriever = retriever
        self.threshold = check_threshold(threshold)
        self.max_searches = max_searches
        self.max_context_tokens = max_context_tokens
        self.drop_unsure = drop_unsure
        self.grounded = grounded
        self.decline_message = decline_message
        self.fallback = fallback

    @classmethod
    def from_options(
        cls,
        lm: ConfidenceLM,
        retriever: Retriever | None,
        options: RetrievalOptions,
        fallback: Streamer | None = None,
    ) -> Self:
        """Build one from a `RetrievalOptions`, or from a subclass with more fields."""
        values = {name: getattr(options, name) for name in RetrievalOptions.model_fields}
        return cls(lm, retriever, fallback=fallback, **values)

    def generate(self, prompt: Prompt, *, context: Context = None, **options: Any) -> Answer:
        """Answer with sources and a trace. The arguments are those of `ConfidenceLM.generate`.

        Raises:
            RetrievalError: If the retriever fails. Its `partial` has the statements so far.
        """
        return self.stream(prompt, context=context, **options).collect()

    async def agenerate(self, prompt: Prompt, *, context: Context = None, **options: Any) -> Answer:
        """`generate`, without blocking the event loop. A plain retriever runs in a thread."""
        return await self.astream(prompt, context=context, **options).collect()

    def stream(self, prompt: Prompt, *, context: Context = None, **options: Any) -> StatementStream:
        """The statements of `generate`, each as soon as it is final."""
        events, answer = self._start(prompt, context, options)
        return StatementStream(serve(events), answer)

    def astream(
        self, prompt: Prompt, *, context: Context = None, **options: Any
    ) -> AsyncStatementStream:
        """`stream`, for `async for`."""
        events, answer = self._start(prompt, context, options)
        return AsyncStatementStream(aserve(events), answer)

    def is_unsure(self, draft: Statement, least_logprob: float) -> bool:
        """Whether a draft calls for a search. Override it to try another trigger.

        Args:
            draft: The sentence with its confidence.
            least_logprob: That of its least likely token; 0 where the backend does not tell.
        """
        confidence = 0 if draft.kind == "refusal" else draft.confidence
        return draft.kind != "no_claim" and confidence < self.threshold

    def make_query(self, question: str, draft: str) -> str:
        """What to search for. The question counts twice, since the draft is probably wrong.

        Args:
            question: The last message, in a form that stands alone.
            draft: The unsure sentence without its doubtful words. Empty if there is none to use.
        """
        return f"{question} {draft} {question}" if draft else question

    def _start(
        self, prompt: Prompt, context: Context, options: dict[str, Any]
    ) -> tuple[Events, Answer]:
        messages, given = to_messages(prompt), to_passages(context)
        if self.retriever is None and not given and needs_passages(self.lm.scorer):
            raise InputError("This scorer checks against passages: pass a retriever or context=.")
        if self.grounded:
            return answer_or_decline(self, messages, given, Decoding.parse(options))
        draft = Draft(self.lm.model, self.lm.scorer, messages)
        return self._write(draft, given, Decoding.parse(options)), draft.answer

    async def _write(self, draft: Draft, given: tuple[Passage, ...], decoding: Decoding) -> Events:
        """The loop. It ends because each round accepts a sentence, which uses up tokens."""
        draft.set_passages(given)
        sieve = Sieve(self.threshold if self.drop_unsure else 0, into=draft.answer)
        async with aclosing(Writer(draft, decoding)) as writer:
            lookup = Lookup(self, draft, writer)
            if self.options.search_first or (
                not given
                and needs_passages(draft.scorer)
                and not ends_in_small_talk(draft.messages)
            ):
                async for search in lookup.search_first():
                    yield search
            while True:
                async for search in lookup.next_sentence():
                    yield search
                if lookup.result is None:
                    break
                draft.accept(lookup.result)  # Even if dropped: else the model would write it again.
                if (kept := sieve.offer(lookup.result)) is not None:
                    lookup.mark_kept()
                    yield kept
        if self.drop_unsure:
            sieve.finish(draft.answer)
