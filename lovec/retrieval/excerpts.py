"""The few facts of the passages that answer a question, as a probe's finder picks them."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from lovec.generation.draft import Draft
from lovec.text.facts import Fact, facts_in
from lovec.text.quotes import find_evidence, quotes_in
from lovec.types.passage import Passage
from lovec.types.statement import Evidence, Statement

if TYPE_CHECKING:
    from lovec.scorers.finder import Finder

_LEAST_CHANCE = 0.2
"""Under a half: of some thirty facts, the best is usually right from here on."""

_ODDS_OF_THE_FIRST_PASSAGE = 1.5

_WORTH_ITS_CELLS = 0.1
"""Any row of yeses and noes looks half like an answer. Its single cells tell more."""

_CLEAR = 0.7
_MOST_FACTS = 3
_NEAR_THE_BEST = 0.85


class Excerpt(NamedTuple):
    """A fact, its passage, and the chances that it answers and that its answer is yes."""

    fact: Fact
    source: Passage
    answers: float
    yes: float

    @property
    def is_clear(self) -> bool:
        """Whether there is little doubt that it answers."""
        return self.answers >= _CLEAR

    @property
    def passage(self) -> Passage:
        """The fact alone, under its heading."""
        return Passage(f"# {self.fact.heading}\n{self.fact.body}".removeprefix("# \n"))

    def credit(self, statement: Statement) -> Statement:
        """A statement that was made from this fact, with the fact's passage as its source."""
        evidence = Evidence(quote=self.fact.quote, passage=self.source)
        if len(quotes_in(self.fact.body)) > 1 and statement.text in self.fact.body:
            evidence = find_evidence(statement.text, "", [self.source])
        return statement.model_copy(update={"sources": (self.source,), "evidence": evidence})


async def find_excerpts(finder: Finder, draft: Draft, passages: Sequence[Passage]) -> list[Excerpt]:
    """The best fact, if any answers, and then other sentences that clearly do."""
    found = [(fact, passage) for passage in passages for fact in facts_in(passage.text)]
    texts = [fact.text for fact, _ in found]
    draft.count(read=" ".join(texts))
    chances = await finder.weigh(question := draft.messages[-1]["content"], texts)
    excerpts = [Excerpt(*place, *pair) for place, pair in zip(found, chances, strict=True)]
    for index, excerpt in enumerate(excerpts):
        if excerpt.fact.has_ticks and excerpt.answers >= _WORTH_ITS_CELLS:
            excerpts[index] = await narrow(finder, question, excerpt)
    excerpts = [_with_rank(excerpt, draft.passages) for excerpt in excerpts]
    excerpts.sort(key=lambda excerpt: -excerpt.answers)
    if not excerpts or excerpts[0].answers < _LEAST_CHANCE:
        return []
    best, *others = excerpts
    more = [e for e in others if e.is_clear and not e.fact.cells]
    return [best] if best.fact.cells else [best, *more][:_MOST_FACTS]


def _with_rank(excerpt: Excerpt, passages: Sequence[Passage]) -> Excerpt:
    """Its chance, given its passage's place in the search. One without a score may be unranked."""
    if excerpt.source.score is None:
        return excerpt
    place = 1 + sum(p.score is not None for p in passages[: passages.index(excerpt.source)])
    weighted = excerpt.answers * _ODDS_OF_THE_FIRST_PASSAGE / place**0.5
    return excerpt._replace(answers=weighted / (weighted + 1 - excerpt.answers))


async def narrow(finder: Finder, question: str, excerpt: Excerpt) -> Excerpt:
    """A row with just its first cell and those that answer. Any other fact stays as it is."""
    fact, cells = excerpt.fact, excerpt.fact.cells[1:]
    if len(cells) < 2:
        return excerpt
    chances = await finder.weigh(question, [fact.with_cells(cell).text for cell in cells])
    best = max(answers for answers, _ in chances)
    weighed = zip(cells, chances, strict=True)
    kept = {cell: yes for cell, (answers, yes) in weighed if answers >= _NEAR_THE_BEST * best}
    return excerpt._replace(fact=fact.with_cells(*kept), answers=best, yes=fmean(kept.values()))
