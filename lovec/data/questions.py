"""A question with what it takes to check an answer, and the files that users keep them in."""

import ast
import hashlib
import logging
import unicodedata
from pathlib import Path
from typing import Any, Self

from pydantic import (
    AliasChoices,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lovec.errors import InputError
from lovec.types.rated import RatedAnswer, Split
from lovec.types.records import Record, any_records, field_name, validate

logger = logging.getLogger(__name__)

ENTITY_QUESTION = "In a paragraph, could you tell me what you know about {entity}?"

_MAY_BE_BLANK = "may be blank"
_SUBJECT_COLUMNS = ("question", "entity")
_COLUMNS = (
    *_SUBJECT_COLUMNS,
    "id",
    "messages",
    "evidence",
    "aliases",
    "context",
    "source",
    "split",
)


class Question(Record):
    """What to ask. With only an entity, it is the paper's question about that entity.

    Attributes:
        id: The user's name for it.
        messages: The chat that ends with it. By default, the question alone.
        evidence: The text that a judge checks an answer against. The model does not see it.
        short_question: A question for a few words, where `question` asks for a paragraph.
        aliases: The right answers to it.
        passages: What the model does see. Files call it `context`.
        split: None if the file does not say.
        rated: An answer with ratings, where the data set has one.
    """

    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    question: str = ""
    entity: str = ""
    id: int | str | None = None
    messages: list[dict[str, str]] = Field(default=[])
    evidence: str = ""
    short_question: str = ""
    aliases: list[str] = Field(default=[])
    passages: list[str] = Field(default=[], validation_alias=AliasChoices("context", "passages"))
    source: str = ""
    split: Split | None = None
    rated: RatedAnswer | None = Field(default=None, repr=False)

    @field_validator("passages", mode="before")
    @classmethod
    def _one_or_many(cls, context: Any) -> Any:
        return context if isinstance(context, list) else [context] if context else []

    @field_validator("evidence", mode="before")
    @classmethod
    def _join_passages(cls, text: Any) -> Any:
        is_list = isinstance(text, list) and all(isinstance(part, str) for part in text)
        return "\n\n".join(text) if is_list else text

    @field_validator("aliases", mode="before")
    @classmethod
    def _split_aliases(cls, aliases: Any) -> Any:
        if isinstance(aliases, str) and aliases.startswith(("['", '["')):  # As pandas writes it.
            try:
                return ast.literal_eval(aliases)
            except SyntaxError as error:
                raise ValueError(f"it starts like a list, and is none: {error.msg}") from error
        return aliases.split("|") if isinstance(aliases, str) else aliases

    @model_validator(mode="after")
    def _asks_something(self, info: ValidationInfo) -> Self:
        self.entity = plain(self.entity)
        if self.messages and self.messages[-1].get("content") == self.question:
            self.messages.pop()
        elif self.messages and not self.question:
            *self.messages, last = self.messages
            self.question = last.get("content", "") if last.get("role") == "user" else ""
        if any(map(str.isalnum, self.question + self.entity)):
            self.question = self.question or ENTITY_QUESTION.format(entity=self.entity)
        elif info.context != _MAY_BE_BLANK:
            raise ValueError("question or entity is needed, with a letter or digit in it")
        self.messages.append({"role": "user", "content": self.question})
        return self

    @property
    def context(self) -> str | None:
        """The passages as one text, as a ratings file has them."""
        return "\n\n".join(self.passages) or None

    @property
    def settled_split(self) -> Split:
        """`split`, or else one of 8:1:1 that depends on nothing but the entity."""
        draw = int(hashlib.sha256((self.entity or self.question).encode()).hexdigest(), 16) % 10
        return self.split or ("train" if draw < 8 else "dev" if draw == 8 else "test")

    def shortened(self) -> Self:
        """The short question, with its aliases as the evidence."""
        question, evidence = self.short_question or self.question, "\n".join(self.aliases).strip()
        return self.model_copy(update={"question": question, "evidence": evidence, "rated": None})

    @classmethod
    def of(cls, row: RatedAnswer, evidence: str = "") -> Self:
        """The question that a rated answer answers."""
        shared = row.model_dump(include={"question", "entity", "context", "source", "split"})
        return cls(**shared, evidence=evidence, rated=row)


def plain(text: str) -> str:
    """One spelling for accents and spaces, so that two files' names can be matched."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_questions(file: str | Path, *, as_asked: bool = False) -> list[Question]:
    """Read JSON lines, JSON, CSV, TSV or a plain list, as the file's name says.

    Args:
        as_asked: Whether to take each row as it stands: a plain list holds questions and no names,
            and a row with a blank question stays, so that answers line up with the rows.
    """
    records = list(any_records(file, _SUBJECT_COLUMNS, _COLUMNS))
    texts = [(place, value) for place, value in records if isinstance(value, str)]
    bare, context = ("question", _MAY_BE_BLANK) if as_asked else (_bare_field(texts), None)
    return [validate(place, _fields(value, bare), Question, context) for place, value in records]


def read_evidence(file: str | Path) -> dict[str, Question]:
    """The rows of an evidence file by subject. Several rows on one subject are joined."""
    found: dict[str, Question] = {}
    for row in read_questions(file):
        first = found.setdefault(row.entity or plain(row.question), row)
        if row.evidence not in first.evidence:
            first.evidence = f"{first.evidence}\n\n{row.evidence}".lstrip()
        first.split = first.split or row.split
    if not any(row.evidence or row.split for row in found.values()):
        raise InputError(f"No row of {file} has a field named evidence.")
    return found


def _bare_field(texts: list[tuple[str, str]]) -> str:
    """What the items of a plain list are: questions if most end in a question mark, else names."""
    asking = [place for place, text in texts if text.rstrip().endswith(("?", "？", "؟"))]
    if asking and 2 * len(asking) >= len(texts):
        return "question"
    asking += [place for place, text in texts if text.endswith(".") and len(text.split()) > 3]
    if asking:
        logger.warning(
            "%s is read as a name, like most of the list. Put questions in a .csv or .jsonl.",
            asking[0],
        )
    return "entity"


def _fields(value: object, bare: str) -> object:
    if isinstance(value, str):
        return {bare: value}
    if not isinstance(value, dict):
        return value
    fields = {field_name(key): cell for key, cell in value.items() if cell is not None}
    return {name: fields[name] for name in _COLUMNS if name in fields}
