"""What every fact-checker does: sentences and evidence in, ratings out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lovec.errors import InputError
from lovec.types.statement import check_text

Rating: TypeAlias = float | None
"""From 0 (all wrong) to 10 (all right). None if there is no claim, or no readable verdict."""


@dataclass(frozen=True)
class Case:
    """The sentences of one answer, in order.

    Attributes:
        evidence: A text or several passages; for `AliasJudge`, the right answers.
        question: What was asked, which tells who "she" or "it" is.
    """

    sentences: Sequence[str]
    evidence: str | Sequence[str] = ""
    question: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.sentences, str) or not isinstance(self.sentences, Sequence):
            raise InputError(f"sentences must be a list, not {type(self.sentences).__name__}.")
        for sentence in self.sentences:
            check_text(sentence, "A sentence")
        for passage in self.passages:
            check_text(passage, "The evidence")
        check_text(self.question, "The question")

    @property
    def passages(self) -> list[str]:
        """The evidence as a list."""
        many = isinstance(self.evidence, Sequence) and not isinstance(self.evidence, str)
        return list(self.evidence) if many else [self.evidence]  # type: ignore[list-item]

    @property
    def text(self) -> str:
        """The evidence as one text."""
        return "\n\n".join(self.passages).strip()


class Judge(ABC):
    """A fact-checker. A new one needs only `rate_batch`.

    Attributes:
        name: Says which judge this is, in labelled rows and reports.
        needs_evidence: Whether a case without evidence is an error.
    """

    name = "judge"
    needs_evidence = True

    def rate(
        self, sentences: Sequence[str], evidence: str | Sequence[str] = "", *, question: str = ""
    ) -> list[Rating]:
        """One rating for each sentence of an answer."""
        return self.rate_batch([Case(sentences, evidence, question)])[0]

    @abstractmethod
    def rate_batch(self, cases: Sequence[Case]) -> list[list[Rating]]:
        """`rate` for many answers, which is faster than one at a time."""

    def check(self, cases: Sequence[Case]) -> None:
        """Raise if this judge can't rate the cases."""
        if self.needs_evidence and not all(case.text for case in cases if case.sentences):
            raise InputError(f"The judge '{self.name}' needs evidence, and was given none.")
