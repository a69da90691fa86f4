"""`AdaptiveRAG`: look things up when a sentence's confidence is low."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from lovec import runtime
from lovec.errors import InputError, RetrievalError
from lovec.generation.draft import Turn
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.generation.writer import Writer
from lovec.model import ConfidenceLM, Context
from lovec.retrieval.passages import add_passages
from lovec.text.prompts import Prompt, to_messages
from lovec.types.answer import Answer, Sieve, Step
from lovec.types.decoding import Decoding
from lovec.types.statement import Passage, Statement, check_threshold, to_passages

_Found: TypeAlias = Iterable[str | Passage]
Retriever: TypeAlias = Callable[[str], _Found | Awaitable[_Found]]
"""A function, plain or async, from a query to passages, best first."""

DEFAULT_THRESHOLD = 0.6
DEFAULT_MAX_SEARCHES = 3
DEFAULT_CONTEXT_TOKENS = 1024


@dataclass
class _Search:
    """The loop's request for passages. The caller's thread or event loop fills in the rest."""

    question: str
    draft: str
    query: str = ""
    found: tuple[Passage, ...] = ()


_Events: TypeAlias = AsyncGenerator[Statement | _Search]


class AdaptiveRAG:
    """Drafts a sentence at a time; searches and writes it again if its confidence is low.

    Args:
        lm: The model that writes and scores.
        retriever: Called with the question and the draft. Without one, sentences are only scored.
        threshold: A draft with less confidence than this leads to a search.
        max_searches: The most searches for one answer.
        max_context_tokens: The most tokens of passages in the prompt. Older ones make way.
        drop_unsure: Whether to leave out a sentence that stays under the threshold.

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
    ) -> None:
        if not isinstance(lm, ConfidenceLM):
            raise InputError(f"lm must be a ConfidenceLM, not {type(lm).__name__}.")
        if retriever is not None and not callable(retriever):
            raise InputError(
                f"The retriever must be a function of a query, not {type(retriever).__name__}."
            )
        if not isinstance(max_searches, int) or max_searches < 0:
            raise InputError(f"max_searches must be 0 or more, not {max_searches!r}.")
        if not isinstance(max_context_tokens, int) or max_context_tokens < 1:
            raise InputError(f"max_context_tokens must be 1 or more, not {max_context_tokens!r}.")
        self.lm = lm
        self.retriever = retriever
        self.threshold = check_threshold(threshold)
        self.max_searches = max_searches
        self.max_context_tokens = max_context_tokens
        self.drop_unsure = drop_unsure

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
        return StatementStream(self._serve(events), answer)

    def astream(
        self, prompt: Prompt, *, context: Context = None, **options: Any
    ) -> AsyncStatementStream:
        """`stream`, for `async for`."""
        events, answer = self._start(prompt, context, options)
        return AsyncStatementStream(self._aserve(events), answer)

    def is_unsure(self, draft: Statement, least_logprob: float) -> bool:
        """Whether a draft calls for a search. Override it to try another trigger.

        Args:
            draft: The sentence with its confidence.
            least_logprob: That of its least likely token; 0 where the backend does not tell.
        """
        return draft.confidence < self.threshold

    def make_query(self, question: str, draft: str) -> str:
        """What to search for. The question counts twice, since the draft is probably wrong."""
        return f"{question} {draft} {question}"

    def _start(
        self, prompt: Prompt, context: Context, options: dict[str, Any]
    ) -> tuple[_Events, Answer]:
        turn = Turn(self.lm.backend, self.lm.prompter, to_messages(prompt))
        return self._write(turn, to_passages(context), Decoding.parse(options)), turn.answer

    async def _write(self, turn: Turn, given: tuple[Passage, ...], decoding: Decoding) -> _Events:
        """The loop. It ends because each round accepts a sentence, which uses up tokens."""
        turn.set_passages(given)
        answer = turn.answer
        sieve = Sieve(self.threshold if self.drop_unsure else 0, into=answer)
        async with aclosing(Writer(turn, decoding)) as writer:
            while (draft := await writer.draft()) is not None:
                result: Statement | None = draft
                query: str | None = None
                added: tuple[Passage, ...] = ()
                if self._may_search(turn, draft) and self.is_unsure(draft, writer.least_logprob):
                    yield (search := _Search(turn.messages[-1]["content"], draft.text))
                    query = search.query
                    added = add_passages(
                        turn, given, search.found, self.max_context_tokens, writer.tokens_left
                    )
                if added:
                    await writer.rewind()
                    result = await writer.draft()
                kept = None
                if result is not None:
                    turn.accept(result)  # Even if dropped: else the model would write it again.
                    kept = sieve.offer(result)
                answer.trace.append(
                    Step(
                        draft=_bare(draft),
                        query=query,
                        passages=added,
                        result=result and _bare(result),
                        kept=bool(kept),
                    )
                )
                if kept is not None:
                    yield kept
        if self.drop_unsure:
            sieve.finish(answer)

    def _may_search(self, turn: Turn, draft: Statement) -> bool:
        last_fragment = draft.truncated and bool(turn.prose)  # A rewrite would be cut off too.
        in_budget = turn.answer.searches < self.max_searches
        return self.retriever is not None and in_budget and not last_fragment

    def _serve(self, events: _Events) -> Generator[Statement]:
        with closing(runtime.iterate(events)) as steps:
            for event in steps:
                if isinstance(event, Statement):
                    yield event
                elif self.retriever is not None:
                    event.query = self.make_query(event.question, event.draft)
                    with _reporting(event):
                        found = self.retriever(event.query)
                        event.found = to_passages(
                            runtime.run(found) if inspect.isawaitable(found) else found
                        )

    async def _aserve(self, events: _Events) -> AsyncGenerator[Statement]:
        async with aclosing(runtime.aiterate(events)) as steps:
            async for event in steps:
                if isinstance(event, Statement):
                    yield event
                elif self.retriever is not None:
                    event.query = await asyncio.to_thread(
                        self.make_query, event.question, event.draft
                    )
                    with _reporting(event):
                        found = await asyncio.to_thread(self.retriever, event.query)
                        found = await found if inspect.isawaitable(found) else found
                        event.found = await asyncio.to_thread(to_passages, found)  # May be lazy.


def _bare(statement: Statement) -> Statement:
    """A statement for the trace, which has each passage once, in the step that found it."""
    return statement.model_copy(update={"sources": ()})


@contextmanager
def _reporting(search: _Search) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RetrievalError(
            f"The retriever failed on {search.query[:80]!r}: {type(error).__name__}: {error}"
        ) from error
