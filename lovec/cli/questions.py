"""A file of questions for `lovec ask`."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from lovec.errors import InputError
from lovec.types.records import (
    Records,
    field_name,
    json_items,
    json_lines,
    table_rows,
    text_lines,
    validate,
)


class Question(BaseModel):
    """A question or a chat, with the passages and the id that its row gives."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    id: int | str | None = None
    question: str = ""
    messages: list[dict[str, str]] = []
    context: str | list[str] | None = None

    @model_validator(mode="after")
    def _in_both_forms(self) -> Self:
        self.messages = self.messages or [{"role": "user", "content": self.question}]
        self.question = self.messages[-1].get("content", "")
        return self


def read_questions(file: Path) -> list[Question]:
    """Every row. One with an empty question stays, so that the answers line up with the rows."""
    questions = [validate(place, _fields(value), Question) for place, value in _records(file)]
    if not any(row.question for row in questions):
        raise InputError(f"{file} has no questions. A row needs `question` or `messages`.")
    return questions


def _records(file: Path) -> Records:
    match Path(file.name.lower().removesuffix(".gz")).suffix:
        case ".jsonl" | ".ndjson":
            return json_lines(file)
        case ".json":
            return json_items(file)
        case ".csv" | ".tsv":
            return table_rows(file, ("question",), tuple(Question.model_fields))
        case ".txt":
            return _lines(file)
    raise InputError(f"{file} must end in .txt (a question a line), .csv, .tsv, .jsonl or .json.")


def _lines(file: Path) -> Records:
    for place, line in text_lines(file):
        if "\t" in line:
            raise InputError(f"{place} has a tab. If the file is a table, name it .tsv.")
        if line.startswith(('{"', '["')) or line in ("{", "["):
            raise InputError(f"{place} looks like JSON. Name the file .jsonl or .json.")
        if line.lower() not in ("question", "questions"):
            yield place, line


def _fields(value: Any) -> Any:
    if isinstance(value, dict):
        return {field_name(key): cell for key, cell in value.items() if cell is not None}
    return {"question": value} if isinstance(value, str) else value
