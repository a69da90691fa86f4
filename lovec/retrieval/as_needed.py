"""The default mode: search before writing if the model needs to, and when a sentence is unsure."""

from collections.abc import Callable
from contextlib import aclosing
from typing import TypeAlias

from lovec.generation.writer import Writer
from lovec.retrieval.events import Events, Search
from lovec.retrieval.lookup import LIKELY, Lookup
from lovec.retrieval.queries import trusted_words
from lovec.scorers.base import needs_passages
from lovec.text.segments import Segment
from lovec.types.answer import LiveFilter
from lovec.types.passage import Passage
from lovec.types.statement import Statement

Trigger: TypeAlias = Callable[[Statement, float], bool]
"""Whether a sentence calls for a search, given the log-probability of its least likely token."""


class AsNeeded:
    """The loop for one answer. A model that writes tags goes by them alone, and uses no heads."""

    def __init__(self, lookup: Lookup, is_unsure: Trigger) -> None:
        self.lookup, self.draft, self.options = lookup, lookup.draft, lookup.options
        self.is_unsure = is_unsure
        self._filter = LiveFilter(self.options.threshold, self.draft.answer)

    async def run(self) -> Events:
        """Fill the draft's answer. Each round accepts a sentence, so the token limit ends it."""
        lookup, draft = self.lookup, self.draft
        draft.set_passages(lookup.given)
        decides = not (draft.model.tagged or draft.passages)
        if lookup.may_search() and (decides or self.options.search_first):
            may_fail = not needs_passages(draft.scorer)
            async for search in lookup.search_first(
                lookup.decoding.max_new_tokens, may_fail=may_fail
            ):
                yield search

        async with aclosing(Writer(draft, lookup.decoding)) as writer:
            while (first := await writer.write()) is not None:
                result: Statement | None = first
                if reason := self._why_no_search(first, writer):
                    lookup.record(f"No search: {reason}.", draft=first, result=first)
                else:
                    yield (search := await lookup.request(trusted_words(first)))
                    if added := await self._use(search, writer):
                        await self._check_earlier()
                        await writer.rewind()
                        result = await writer.write()
                    lookup.record("The sentence was unsure.", search.query, added, first, result)
                if result is None:
                    break
                # A dropped sentence is accepted too: else the model would write it again.
                draft.accept(result := self._marked(result))
                for statement in self._show(result):
                    yield statement

        if self.options.drop_unsure and draft.accepted:
            for statement in self._filter.finish(draft.answer):
                yield statement
        lookup.mark_kept()

    def _why_no_search(self, sentence: Statement, writer: Writer) -> str:
        """Return why a sentence gets no search, or "" if it does."""
        lookup = self.lookup
        reasons = {
            "the sentence is not unsure": not self.is_unsure(sentence, writer.least_logprob),
            "none is allowed": not lookup.may_search(),
            "this is small talk": lookup.is_small_talk,
            "one has been made": self.draft.answer.searches and not self.draft.model.tagged,
            "the token limit would cut it off again": sentence.truncated and self.draft.prose,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    async def _use(self, search: Search, writer: Writer) -> tuple[Passage, ...]:
        """Put new passages in the prompt and return them, unless they are beside the point.

        Sentences are judged by the passages in the prompt, so those would condemn true ones.
        """
        before, added = self.draft.passages, self.lookup.add(search.found, writer.tokens_left)
        if added and not self.draft.model.tagged and await self.lookup.chance_of_answer() < LIKELY:
            self.draft.set_passages(before)
            return ()
        return added

    async def _check_earlier(self) -> None:
        """Score the accepted sentences again, now that there are new passages.

        The answer is written again from the first that has become unsure. A stream has shown that
        one already, so there it stays, with its new confidence.
        """
        draft = self.draft
        for old in draft.take_back():
            new = await draft.score(Segment(old.prefix or "", old.text))
            if has_failed := self.is_unsure(new, 0.0) and not self.is_unsure(old, 0.0):
                result = new if draft.is_live else None
                self.lookup.record("The new passages don't support it.", draft=old, result=result)
                if result is None:
                    break
            draft.accept(new if has_failed else old)
        draft.answer.clear()
        self._filter = LiveFilter(self.options.threshold, draft.answer)
        for statement in draft.accepted:
            self._show(statement)

    def _marked(self, statement: Statement) -> Statement:
        """Return a statement, made unsure if the passages that it needed were not found."""
        if self.lookup.chance >= LIKELY or statement.kind == "no_claim":
            return statement
        confidence = min(statement.confidence, self.options.threshold / 2)
        return statement.model_copy(update={"confidence": confidence})

    def _show(self, statement: Statement) -> list[Statement]:
        """Offer a statement to the answer, and return those that this adds to it."""
        if self.options.drop_unsure:
            return self._filter.offer(statement)
        return [self.draft.answer.add(statement)]
