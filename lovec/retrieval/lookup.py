"""The searches for one answer: whether to make one, what to ask, and whether it helped."""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lovec.generation.draft import Draft
from lovec.retrieval.events import Retriever, Search, takes_earlier
from lovec.retrieval.passages import add_passages, foremost, is_among, merged
from lovec.retrieval.queries import (
    guessed_answer,
    last_questions,
    recent_chat,
    recent_messages,
    shortened,
    standalone_question,
)
from lovec.retrieval.settings import RetrievalOptions
from lovec.scorers.base import Claim, needs_passages
from lovec.text.prompts import to_messages
from lovec.types.answer import Step
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage
from lovec.types.statement import Statement

LIKELY = 0.5
"""A head says yes from this chance on."""

_WHY_GUESS = "The documents may use other words, so a guess at the answer is searched for."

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
        decoding: The caller's options for it.
        given: The caller's own passages, which always stay in the prompt.
        make_query: Gives a query from the question and the words of an unsure sentence.

    Attributes:
        is_small_talk: Whether `search_first` took the message for a greeting or thanks.
        chance: That the passages found before writing answer the question. 1 until a search.
        results: What the search for the question gave, best first.
        shares: The results that the writer read, with their shares of its attention, largest
            first. There are none if it can't tell them.
    """

    def __init__(
        self,
        draft: Draft,
        decoding: Decoding,
        given: tuple[Passage, ...],
        retriever: Retriever | None,
        options: RetrievalOptions,
        make_query: Callable[[str, str], str],
    ) -> None:
        self.draft, self.given, self.retriever, self.options = draft, given, retriever, options
        self.is_small_talk, self._make_query = False, make_query
        self.chance, self.decoding = 1.0, decoding
        self.results: tuple[Passage, ...] = ()
        self.shares: dict[Passage, float] = {}

    @property
    def found(self) -> Found:
        """The searches so far, and their outcome."""
        return Found(self.draft.answer.trace, self.draft.passages, self.chance >= LIKELY)

    def may_search(self) -> bool:
        """Whether there is a retriever, and a search is left."""
        return self.retriever is not None and self.draft.answer.searches < self.options.max_searches

    async def search_first(self, reserve: int | None, *, may_fail: bool) -> AsyncGenerator[Search]:
        """Yield searches for the caller to run if the question needs any, and weigh their results.

        Args:
            reserve: The tokens to leave free for the answer. None for a writer outside lovec.
            may_fail: Whether the answer can go on if the retriever fails.
        """
        is_needed, reason = await self._decide()
        if not (is_needed and self.may_search()):
            self.record(f"{reason} No search is allowed." if is_needed else reason)
            return
        yield (first := await self.request(may_fail=may_fail))
        self.results = first.found
        second, guess = None, ""
        if reserve and self.options.grounded and self.options.max_searches > 1:
            guess = await guessed_answer(self.draft, first.found, self.decoding)
        if guess:
            _, question = last_questions(self.draft.claim.messages)
            yield (second := self._search(guess, shortened(question), may_fail=True))
        found = await self._narrow(first, second, guess) if reserve else first.found
        self._record_searches(reason, first, second, self.add(found, reserve or 0))
        self.chance = await self.chance_of_answer()
        if first.failure:
            self.retriever = None

    async def request(self, words: str = "", *, may_fail: bool = False) -> Search:
        """Return a search for the question, and for some more words if they are given."""
        earlier, question = last_questions(self.draft.claim.messages)
        if self.retriever is not None and not takes_earlier(self.retriever):
            question = await standalone_question(self.draft, self.decoding)
        return self._search(question, earlier, words, may_fail=may_fail)

    def add(self, found: Sequence[Passage], reserve: int) -> tuple[Passage, ...]:
        """Put what was found in the prompt, and return the passages that are new there."""
        budget = self.options.max_context_tokens
        return add_passages(self.draft, self.given, found, budget, reserve)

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

    def _search(self, text: str, earlier: str, words: str = "", *, may_fail: bool) -> Search:
        retriever = self.retriever
        assert retriever is not None
        retriever = partial(retriever, earlier=earlier) if takes_earlier(retriever) else retriever
        return Search(retriever, partial(self._make_query, text, words), may_fail=may_fail)

    async def _narrow(self, first: Search, second: Search | None, guess: str) -> Sequence[Passage]:
        """Return the results that the writer attends to, or all if it can't tell."""
        from lovec.retrieval.attention import attention_shares, head_matrices  # They load numpy.

        more, tokens = second.found if second else (), self.options.max_context_tokens
        longest = tokens // 2 if head_matrices(self.draft) is None else tokens
        found = merged(first.found, more, self.draft.model.prompter, tokens, longest)
        self.shares = await attention_shares(self.draft, found, (3 if more else 2) * tokens, guess)
        return foremost(self.shares, _RUNNER_UP)[:_MOST_KEPT] if len(self.shares) > 1 else found

    def _record_searches(
        self, reason: str, first: Search, second: Search | None, added: tuple[Passage, ...]
    ) -> None:
        """Add a step for each search, with the prompt's passages that it was the first to find."""
        asked = tuple(passage for passage in added if is_among(passage, first.found))
        self.record(f"{reason} {first.failure}".strip(), first.query, asked)
        if second:
            guessed = tuple(passage for passage in added if passage not in asked)
            self.record(f"{_WHY_GUESS} {second.failure}".strip(), second.query, guessed)
        if len(self.shares) > 1:
            listed = ", ".join(f"{share:.2f}" for share in self.shares.values())
            self.record(f"The passages' shares of the model's attention are {listed}.")

    async def _weigh(self, claim: Claim, *names: str) -> list[float]:
        from lovec.retrieval import heads  # `import lovec` must not load numpy.

        return await heads.weigh(self.draft.scorer, claim, *names)
