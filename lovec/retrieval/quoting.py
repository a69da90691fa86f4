"""A small model's grounded answer: the documents' own sentences, as far as they will do.

In its own words, such a model turns a yes into a no, or speaks as the asker.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

from lovec.generation.draft import Draft
from lovec.generation.writer import Writer
from lovec.retrieval.events import Events
from lovec.retrieval.excerpts import Excerpt, find_excerpts, narrow
from lovec.retrieval.lookup import Lookup, bare
from lovec.retrieval.queries import keywords_for
from lovec.text.kinds import asks_broadly, asks_what_next, asks_yes_or_no
from lovec.text.quotes import plain
from lovec.text.segments import Segment, cut_text
from lovec.types.answer import Step
from lovec.types.decoding import Decoding
from lovec.types.statement import Statement

if TYPE_CHECKING:
    from lovec.scorers.finder import Finder

FROM_EXCERPT = "Reply to the customer in one short sentence, in the words of the context."

_SURE_OF_YES_OR_NO = 0.75


async def answer_from_facts(
    lookup: Lookup, finder: Finder, decoding: Decoding, from_passages: Callable[[], Events]
) -> Events:
    """Find the facts that answer, with one more search if need be, and show them.

    Args:
        from_passages: The way for a broad or open question that no single fact answers.
    """
    whole, question = lookup.draft, await lookup.question()
    whole.reword(question)
    excerpts = await find_excerpts(finder, whole, whole.passages)
    is_too_broad = asks_broadly(question) and not (excerpts and excerpts[0].is_clear)
    if is_too_broad or (asks_what_next(question) and not excerpts):
        async with aclosing(from_passages()) as events:
            async for event in events:
                yield event
        return
    if not excerpts and lookup.may_search():
        read = whole.passages
        async for search in lookup.search_again(await keywords_for(whole.model, question)):
            yield search
        excerpts = await find_excerpts(finder, whole, [p for p in whole.passages if p not in read])
    if not excerpts:
        return
    reply, decides = _Reply(whole, lookup.rag.threshold, decoding), asks_yes_or_no(question)
    if not decides and (excerpts[0].fact.cells or whole.messages[0]["role"] == "system"):
        for statement in await reply.write(excerpts):
            yield statement
        if whole.answer:
            return
    for excerpt in excerpts[:1] if decides else excerpts:
        narrowed = await narrow(finder, question, excerpt)
        for statement in await reply.quote(narrowed, with_verdict=decides):
            yield statement


class _Reply:
    """Adds statements to an answer. The writer and the scorer see only excerpts."""

    def __init__(self, whole: Draft, threshold: float, decoding: Decoding) -> None:
        self._whole, self._threshold, self._decoding = whole, threshold, decoding
        self._chat = [*(m for m in whole.messages if m["role"] == "system"), whole.messages[-1]]
        self._ended = False

    async def write(self, excerpts: list[Excerpt]) -> list[Statement]:
        """The model's own sentences, if all are supported. It can pick a row's cell."""
        draft, written = self._draft(excerpts, FROM_EXCERPT), []
        async with aclosing(Writer(draft, self._decoding)) as writer:
            while (statement := await writer.write()) is not None:
                draft.accept(statement)
                if statement.text not in self._chat[-1]["content"]:  # It may echo the asker first.
                    written.append(statement)
        passes = all(s.confidence >= self._threshold and s.kind != "refusal" for s in written)
        if passes and any(statement.kind == "claim" for statement in written):
            return [self._show(_source(statement, excerpts), statement) for statement in written]
        self._whole.answer.trace += (Step(draft=s, result=s) for s in map(bare, written))
        self._whole.answer.truncated = False
        return []

    async def quote(self, excerpt: Excerpt, *, with_verdict: bool = False) -> list[Statement]:
        """A fact's sentences that are not yet said; after a yes or no, if the finder is sure."""
        answer, draft, quoted = self._whole.answer, self._draft([excerpt]), []
        said = {plain(statement.text) for statement in answer}
        for segment in self._allowed(excerpt.fact.body):
            draft.accept(statement := await draft.score(segment))
            if statement.confidence >= self._threshold and plain(segment.text) not in said:
                quoted.append(statement)
        sure = max(excerpt.yes, 1 - excerpt.yes)
        if with_verdict and quoted and sure >= max(self._threshold, _SURE_OF_YES_OR_NO):
            quoted.insert(0, Statement("Yes." if excerpt.yes > 0.5 else "No.", sure))
        return [self._show(excerpt, statement) for statement in quoted]

    def _allowed(self, text: str) -> list[Segment]:
        """Its sentences, up to a stop string, and up to the one that reaches the token limit."""
        answer, count = self._whole.answer, self._whole.model.prompter.count_tokens
        end = min([text.find(stop) for stop in self._decoding.stop if stop in text] or [len(text)])
        segments: list[Segment] = []
        left = self._decoding.max_new_tokens - count(answer.text)
        for segment in [] if self._ended else cut_text(text[:end])[0]:
            if left <= 0:
                answer.truncated = True
                break
            left -= count(segment.prefix + segment.text)
            segments.append(segment)
        self._ended |= end < len(text)
        return segments

    def _draft(self, excerpts: list[Excerpt], instruction: str = "") -> Draft:
        whole = self._whole
        draft = Draft(
            whole.model, whole.scorer, self._chat, instruction=instruction, answer=whole.answer
        )
        draft.set_passages([excerpt.passage for excerpt in excerpts])
        return draft

    def _show(self, excerpt: Excerpt, statement: Statement) -> Statement:
        answer = self._whole.answer
        answer.trace.append(Step(draft=bare(statement), result=bare(statement), kept=True))
        prefix = (statement.prefix or " ") if answer else ""
        return answer.add(excerpt.credit(statement).model_copy(update={"prefix": prefix}))


def _source(statement: Statement, excerpts: list[Excerpt]) -> Excerpt:
    cited = statement.evidence and statement.evidence.passage
    return next((excerpt for excerpt in excerpts if excerpt.passage == cited), excerpts[0])
