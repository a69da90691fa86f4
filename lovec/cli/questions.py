"""A file of questions for `lovec ask`."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from lovec.errors import InputError
from lovec.types.records import any_records, field_name, validate


class Question(BaseModel):
    """A question or a chat, with the passages and the id that its row gives."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    id: int | str | None = None
    question: str = ""
    messages: list[dict[str, str]] = []
    context: str | list[str] | None = None

    @model_validator(mode="after")
    def _in_both_forms(self) -> Self:
        asked = {"role": "user", "content": self.question}
        if not self.messages or (self.question and self.messages[-1] != asked):
            self.messages = [*self.messages, asked]
        self.question = self.messages[-1].get("content", "")
        return self


def read_questions(file: Path) -> list[Question]:
    """Every row. One with an empty question stays, so that the answers line up with the rows."""
    records = any_records(file, ("question",), tuple(Question.model_fields))
    questions = [
        validate(place, _fields(value), Question)
        for place, value in records
        if field_name(value) != "questions"  # A title.
    ]
    if not any(row.question for row in questions):
        raise InputError(f"{file} has no questions. A row needs `question` or `messages`.")
    return questions


def _fields(value: Any) -> Any:
    if isinstance(value, dict):
        return {field_name(key): cell for key, cell in value.items() if cell is not None}
    return {"question": value} if isinstance(value, str) else value
