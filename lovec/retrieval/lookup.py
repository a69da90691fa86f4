"""The searches for one answer: whether to make one, what to ask, and whether it helped."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from functools import partial

from lovec.generation.draft import Draft
from lovec.retrieval.events import Retriever, Search, takes_earlier
from lovec.retrieval.passages import add_passages, foremost, is_among
from lovec.retrieval.queries import (
    guessed_answer,
    last_questions,
    recent_chat,
    recent_messages,
    standalone_question,
)
from lovec.retrieval.settings import RetrievalOptions
from lovec.scorers.base import Claim, needs_passages
from lovec.text.prompts import to_messages
from lovec.types.answer import Step
from lovec.types.passage import Passage
from lovec.types.statement import Statement

LIKELY = 0.5
"""A head says yes from this chance on."""

_CLEAR = 0.8
"""Under this chance that the first results answer, a second search is worth its time."""

_MOST_KEPT = 3
_RUNNER_UP = 0.25
"""Beside the passage that gets most attention, others stay if they get this share of as much."""


def joint_chance(one: float, other: float, *, caution: float, power: float = 1) -> float:
    """Return the chance whose odds are the product of both odds, to a power, over `caution`."""
    right, wrong = (one * other) ** power, caution * ((1 - one) * (1 - other)) ** power
    return float(right and right / (right + wrong))


@dataclass(frozen=True)
class Found:
    """What `AdaptiveRAG.look_up` decided and found.

    Attributes:
        trace: Why there was or wasn't a search, and how it went.
        passages: The passages to write from.
        is_answered: False if a search was made, and it failed or found nothing that answers.
    """

    trace: list[Step]
    passages: tuple[Passage, ...]
    is_answered: bool


class Lookup:
    """Puts passages in a draft's prompt, and says why in its trace.

    Args:
        draft: The answer under way.
        given: The caller's own passages, which always stay in the prompt.
        make_query: Gives a query from the question and the words of an unsure sentence.

    Attributes:
        is_small_talk: Whether `search_first` took the message for a greeting or thanks.
        chance: That the passages found before writing answer the question. 1 until a search.
        shares: Those passages with their shares of the writer's attention, if it can tell them.
        ranked: All passages that have had a share, those of the last ranking first.
    """

    def __init__(
        self,
        draft: Draft,
        given: tuple[Passage, ...],
        retriever: Retriever | None,
        options: RetrievalOptions,
        make_query: Callable[[str, str], str],
    ) -> None:
        self.draft, self.given, self.retriever, self.options = draft, given, retriever, options
        self.is_small_talk, self._make_query = False, make_query
        self.chance = 1.0
        self.shares: dict[Passage, float] = {}
        self.ranked: list[Passage] = []

    @property
    def found(self) -> Found:
        """The searches so far, and their outcome."""
        return Found(self.draft.answer.trace, self.draft.passages, self.chance >= LIKELY)

    @property
    def _best(self) -> tuple[Passage, ...]:
        return foremost(self.shares, _RUNNER_UP)[:_MOST_KEPT]

    def may_search(self) -> bool:
        """Whether there is a retriever, and a search is left."""
        return self.retriever is not None and self.draft.answer.searches < self.options.max_searches

    async def search_first(self, reserve: int | None, *, may_fail: bool) -> AsyncGenerator[Search]:
        """Yield a search for the caller to run if the question needs one, and weigh its results.

        Args:
            reserve: The tokens to leave free for the answer. None for a writer outside lovec.
            may_fail: Whether the answer can go on if the retriever fails.
        """
        is_needed, reason = await self._decide()
        if not (is_needed and self.may_search()):
            self.record(f"{reason} No search is allowed." if is_needed else reason)
            return
        yield (search := await self.request(may_fail=may_fail))
        await self._use(search, reason, reserve)
        if search.failure:
            self.retriever = None

    async def search_again(self, reserve: int) -> AsyncGenerator[Search]:
        """Yield a search for a guessed answer, unless the first results clearly answer.

        Users often don't know the documents' words. It takes a writer that can rank the new
        results against those that it has kept.
        """
        draft, read, retriever = self.draft, [*self.shares], self.retriever
        if retriever is None or not (read and self.chance < _CLEAR and self.may_search()):
            return
        if not (guess := await guessed_answer(draft, read)):
            return
        retriever = partial(retriever, earlier="") if takes_earlier(retriever) else retriever
        yield (search := Search(retriever, partial(self._make_query, guess, ""), may_fail=True))
        reason = "The passages may not answer, so a guess at the answer is searched for."
        if new := [passage for passage in search.found if not is_among(passage, read)]:
            best, *others = self._best
            search.found = (best, *new, *others)  # Long ones must not leave the new ones unread.
            draft.set_passages(self.given, is_read=False)
            await self._use(search, reason, reserve)
        else:
            self.record(f"{reason} {search.failure}".strip(), search.query)

    async def request(self, words: str = "", *, may_fail: bool = False) -> Search:
        """Return a search for the question, and for some more words if they are given."""
        assert self.retriever is not None
        retriever, messages = self.retriever, self.draft.claim.messages
        if takes_earlier(retriever):
            earlier, question = last_questions(messages)
            retriever = partial(retriever, earlier=earlier)
        else:
            question = await standalone_question(self.draft)
        return Search(retriever, partial(self._make_query, question, words), may_fail=may_fail)

    def add(self, search: Search, reserve: int) -> tuple[Passage, ...]:
        """Put what a search found in the prompt, and return the passages that are new there."""
        budget = self.options.max_context_tokens
        return add_passages(self.draft, self.given, search.found, budget, reserve)

    async def chance_of_answer(self, *by: Passage, what: str = "passages") -> float:
        """Return the chance that the prompt's passages answer the question, or that `by` do.

        Args:
            what: Their name in the trace.
        """
        claim = self.draft.claim
        if by:
            claim = Claim("", recent_messages(claim.messages), by)
        (chance,) = await self._weigh(claim, "answers") if claim.passages else (0.0,)
        self.record(f"The chance that the {what} answer the question is {chance:.2f}.")
        return chance

    def record(
        self,
        reason: str,
        query: str | None = None,
        passages: tuple[Passage, ...] = (),
        draft: Statement | None = None,
        result: Statement | None = None,
    ) -> None:
        """Add a step to the trace. Only the step that found a passage holds it."""
        draft, result = (
            sentence and sentence.model_copy(update={"sources": (), "evidence": None})
            for sentence in (draft, result)
        )
        step = Step(draft=draft, query=query, passages=passages, result=result, reason=reason)
        self.draft.answer.trace.append(step)

    def mark_kept(self) -> None:
        """Note in the trace which of its sentences the answer has."""
        answer, shown = self.draft.answer, {statement.text for statement in self.draft.answer}
        for place, step in enumerate(answer.trace):
            kept = step.result is not None and step.result.text in shown
            answer.trace[place] = step.model_copy(update={"kept": kept})

    async def _decide(self) -> tuple[bool, str]:
        """Return whether the question needs a search, and the reason."""
        if (wanted := self.options.search_first) is not None:
            return wanted, f"search_first is {wanted}."
        claim = Claim("", to_messages(recent_chat(self.draft.claim.messages)))
        need, small_talk = await self._weigh(claim, "needs_search", "small_talk")
        self.is_small_talk = small_talk >= LIKELY
        if self.is_small_talk:
            return False, f"The chance that this is small talk is {small_talk:.2f}."
        if self.options.grounded or needs_passages(self.draft.scorer):
            return True, "The answer has to come from passages."
        return need >= LIKELY, f"The chance that the model needs a search is {need:.2f}."

    async def _use(self, search: Search, reason: str, reserve: int | None) -> None:
        """Put the best results in the prompt, and weigh whether they answer."""
        if reserve is not None:
            reason += await self._narrow(search)
        known = [passage for step in self.draft.answer.trace for passage in step.passages]
        added = tuple(passage for passage in self.add(search, reserve or 0) if passage not in known)
        self.record(f"{reason} {search.failure}".strip(), search.query, added)
        self.chance = await self.chance_of_answer()

    async def _narrow(self, search: Search) -> str:
        """Keep the results that the writer attends to, if it can tell. Return a note on that."""
        from lovec.retrieval.attention import attention_shares  # It loads numpy.

        budget = 2 * self.options.max_context_tokens
        self.shares = await attention_shares(self.draft, search.found, budget)
        self.ranked = list(dict.fromkeys([*self.shares, *self.ranked]))
        if len(self.shares) < 2:
            return ""
        search.found = self._best
        listed = ", ".join(f"{share:.2f}" for share in self.shares.values())
        return f" The passages' shares of the model's attention are {listed}."

    async def _weigh(self, claim: Claim, *names: str) -> list[float]:
        from lovec.retrieval import heads  # `import lovec` must not load numpy.

        return await heads.weigh(self.draft.scorer, claim, *names)
