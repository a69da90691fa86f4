"""Rated answers as a probe learns from them: with their chat, kinds and wrong words."""

import zlib
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from lovec.scorers.base import Claim
from lovec.text.prompts import Messages, to_messages
from lovec.types.passage import to_passages
from lovec.types.rated import Factuality, RatedAnswer, RatedSentence
from lovec.types.statement import Kind, Statement


class Sentence(RatedSentence):
    """A rated sentence.

    Attributes:
        kind: `claim`, `refusal` or `no_claim`; `any` if it was rated whatever its kind; or, in the
            twins, `twin`, `plain` or `unsupported`.
        spans: The offsets in `text` of its wrong words; in a true twin, of the words that differ.
            A single one may be given as `span`.
    """

    factuality: Factuality | None = None
    kind: Kind | Literal["any", "twin", "plain", "unsupported"] | None = None
    spans: list[tuple[int, int]] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _single_span(cls, row: Any) -> Any:
        return {"spans": [row["span"]], **row} if isinstance(row, dict) and row.get("span") else row

    @model_validator(mode="after")
    def _spans_are_in_the_text(self) -> Self:
        if any(not 0 <= start <= end <= len(self.text) for start, end in self.spans):
            raise ValueError("a span is not inside the sentence's text")
        return self

    @property
    def known_kind(self) -> Kind | None:
        """Its kind as a statement. A sentence with neither kind nor rating may be of any."""
        if self.kind == "refusal" or self.kind == "no_claim":
            return self.kind
        if self.kind == "any" or (self.kind is None and self.factuality is None):
            return None
        return "claim"


class Example(RatedAnswer):
    """A row of a ratings file, with the fields that only fitting reads.

    Attributes:
        system: The system message, if any.
        history: The chat before the question.
        instruction: What the writer was told after the question.
    """

    sentences: list[Sentence]  # type: ignore[assignment]
    system: str | None = None
    history: Messages = Field(default_factory=list)
    instruction: str = ""

    @model_validator(mode="after")
    def _is_a_chat(self) -> Self:
        to_messages(self.messages)
        return self

    @property
    def messages(self) -> Messages:
        """The chat that was answered."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, *self.history, {"role": "user", "content": self.question}]

    @property
    def group(self) -> int:
        """A number shared by answers that give each other away, and so are held out together."""
        return zlib.crc32((self.context or self.entity or self.question).encode())

    def claims(self) -> list[Claim]:
        """Each sentence, as a scorer would be given it."""
        ends = [0, *(sentence.end for sentence in self.sentences)]
        said = [
            Statement(sentence.text, 0.0, prefix=self.answer[end : sentence.start])
            for sentence, end in zip(self.sentences, ends, strict=False)
        ]
        blank = Claim("", self.messages, to_passages(self.passages), instruction=self.instruction)
        return [
            replace(blank, text=one.text, prefix=one.prefix or "", earlier=said[:index])
            for index, one in enumerate(said)
        ]
