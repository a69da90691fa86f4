"""What every fact-checker does: sentences and evidence in, ratings out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

from lovec.errors import InputError
from lovec.types.case import Case

__all__ = ["Case", "Judge", "Rating"]

Rating: TypeAlias = float | None
"""From 0 (all wrong) to 10 (all right). None if there is no claim, or no readable verdict."""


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
