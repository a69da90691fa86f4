"""One answer's searches: what to ask, and a sentence written again from what they find."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import TYPE_CHECKING

from lovec.generation.draft import Draft
from lovec.generation.writer import Writer
from lovec.retrieval.events import Search
from lovec.retrieval.passages import add_passages, is_among
from lovec.retrieval.queries import standalone_question, trusted_words
from lovec.types.answer import Step
from lovec.types.passage import Passage
from lovec.types.statement import Statement

if TYPE_CHECKING:
    from lovec.retrieval.adaptive import AdaptiveRAG

PASSAGES_OF_A_LATER_SEARCH = 2


class Lookup:
    """Its generators yield the searches that the caller is to run.

    Attributes:
        result: What `next_sentence` came to. None at the end of the answer.
    """

    def __init__(self, rag: AdaptiveRAG, draft: Draft, writer: Writer) -> None:
        self.rag, self.draft, self.writer = rag, draft, writer
        self.result: Statement | None = None
        self._given = draft.passages
        self._question: str | None = None

    async def question(self) -> str:
        """The last message, in a form that stands alone."""
        if self._question is None:
            self._question = await standalone_question(self.draft.model, self.draft.messages)
        return self._question

    async def search_first(self) -> AsyncGenerator[Search]:
        """Search for the question, before anything is written."""
        if self.may_search():
            yield (search := await self._search(""))
            self._record(search)

    async def search_again(self, words: str) -> AsyncGenerator[Search]:
        """Search for the question and some more words, and take the best that is new."""
        if words and self.may_search():
            yield (search := await self._search(words))
            new = [found for found in search.found if not is_among(found, self.draft.passages)]
            search.found = tuple(new[:PASSAGES_OF_A_LATER_SEARCH])
            self._record(search)

    async def next_sentence(self, most_passages: int | None = None) -> AsyncGenerator[Search]:
        """Write a sentence into `result`; again, if it is unsure and a search finds anything."""
        first = self.result = await self.writer.write()
        if first is None:
            return
        query: str | None = None
        added: tuple[Passage, ...] = ()
        is_last_fragment = first.truncated and bool(self.draft.prose)  # It would be cut again.
        may_search = self.may_search() and not is_last_fragment
        if may_search and self.rag.is_unsure(first, self.writer.least_logprob):
            search = await self._search(trusted_words(first))
            trace = self.draft.answer.trace
            if trusted_words(first) or not any(step.draft is None for step in trace):
                yield search  # Else it would be the first search over again.
                search.found = search.found[:most_passages]
                query, added = search.query, self._add(search)
        if added:
            await self.writer.rewind()
            self.result = await self.writer.write()
        step = Step(draft=bare(first), query=query, passages=added, result=bare(self.result))
        self.draft.answer.trace.append(step)

    def mark_kept(self, back: int = 1) -> None:
        """Record in the trace that a result, by default the last, is in the answer."""
        trace = self.draft.answer.trace
        trace[-back] = trace[-back].model_copy(update={"kept": True})

    def may_search(self) -> bool:
        """Whether there is a retriever, and a search is left."""
        return self.rag.retriever is not None and self.draft.answer.searches < self.rag.max_searches

    async def _search(self, words: str) -> Search:
        assert self.rag.retriever is not None
        question = await self.question()
        return Search(self.rag.retriever, partial(self.rag.make_query, question, words))

    def _record(self, search: Search) -> None:
        step = Step(draft=None, query=search.query, passages=self._add(search), result=None)
        self.draft.answer.trace.append(step)

    def _add(self, search: Search) -> tuple[Passage, ...]:
        budget, reserve = self.rag.max_context_tokens, self.writer.tokens_left
        return add_passages(self.draft, self._given, search.found, budget, reserve)


def bare(statement: Statement | None) -> Statement | None:
    """A statement for the trace, which has each passage once, in the step that found it."""
    return statement and statement.model_copy(update={"sources": (), "evidence": None})
