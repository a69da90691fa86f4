"""A sentence with its confidence, its doubtful words and its evidence."""

from numbers import Real
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from lovec.errors import InputError, as_input_error
from lovec.types.checks import UNSET, given
from lovec.types.passage import Passage

Confidence = Annotated[float, Field(ge=0, le=1, strict=True)]

Kind: TypeAlias = Literal["claim", "refusal", "no_claim"]
"""A refusal says that the answer is not known. A greeting, lead-in or question is `no_claim`."""


def check_threshold(threshold: float, name: str = "threshold") -> float:
    """Return `threshold` if it is on the scale of confidences."""
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise InputError(
            f"{name} must be a number from 0 to 1, not {threshold!r}. A score of 7 is 0.7."
        )
    return float(threshold)


class Span(BaseModel):
    """Doubtful words: `statement.text[start:end]`, and the confidence that they are right."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    start: int = Field(ge=0)
    end: int = Field(ge=0)
    confidence: Confidence

    def __init__(self, start: int = UNSET, end: int = UNSET, confidence: float = UNSET) -> None:
        super().__init__(**given(start=start, end=end, confidence=confidence))


class Evidence(BaseModel):
    """The words of a passage that bear most on a sentence. They may as well contradict it.

    Attributes:
        quote: A stretch of `passage.text`, to the letter.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    quote: str
    passage: Passage


class Statement(BaseModel):
    """One sentence of an answer.

    Attributes:
        text: The sentence, without its tag.
        confidence: From 0 to 1, the expected share of the sentence that is right.
        score: From 0 to 10: the likeliest tag, or another scorer's value before calibration.
        start: Where the sentence starts in `Answer.text`.
        end: Where it ends.
        prefix: The layout between the sentence before and this one. None stands for a space.
        truncated: Whether the token limit cut the sentence off.
        sources: The passages that were in the prompt when it was written or scored.
        kind: Whether it makes a claim. If not, its confidence means little.
        spans: Its doubtful words, worst first, if the scorer can tell them.
        evidence: The quote from `sources` that bears most on it. None without passages.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str
    confidence: Confidence
    score: int | None = Field(default=None, ge=0, le=10)
    start: int | None = Field(default=None, ge=0)
    end: int | None = Field(default=None, ge=0)
    prefix: str | None = None
    truncated: bool = False
    sources: tuple[Passage, ...] = ()
    kind: Kind = "claim"
    spans: tuple[Span, ...] = ()
    evidence: Evidence | None = None

    def __init__(self, text: str = UNSET, confidence: float = UNSET, **fields: Any) -> None:
        super().__init__(**given(text=text, confidence=confidence), **fields)

    @property
    def delta(self) -> str:
        """What a streamed statement adds to the answer's text: its prefix and itself."""
        return (self.prefix or "") + self.text

    def to_dict(self) -> dict[str, Any]:
        """The statement as JSON-ready values."""
        return self.model_dump(mode="json")

    def to_json(self) -> str:
        """The statement as JSON, which `from_json` reads."""
        return self.model_dump_json()

    @classmethod
    def from_json(cls, data: str | bytes) -> Self:
        """Read what `to_json` wrote."""
        with as_input_error("Not a readable statement:"):
            return cls.model_validate_json(data)
