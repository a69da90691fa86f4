"""What a fact-checker is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from lovec.errors import InputError
from lovec.types.checks import check_text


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
