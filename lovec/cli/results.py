"""The file of answers: JSON lines or CSV, always written whole."""

import csv
import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from lovec.cache import Cache
from lovec.errors import InputError, printable
from lovec.files import replace_file
from lovec.types.answer import Answer

Row: TypeAlias = dict[str, Any]
"""`id` and `question`, with the fields of `Answer.to_dict` or else an `error`."""

_COLUMNS = ("id", "question", "answer", "status", "confidence", "sources", "quotes", "error")


class Results:
    """Replaces only a file that the same command wrote and nobody has changed since.

    To tell, lovec's cache has a hash of the file. It holds no question and no answer.

    Attributes:
        note: What was passed to `write` with the file as it stands. None if there is no such file.
    """

    def __init__(self, file: Path, command: object) -> None:
        if file.suffix.lower() not in (".jsonl", ".csv"):
            raise InputError(f"{file} must end in .jsonl or .csv.")
        self.file, self._command = file.resolve(), command
        self.note = self._check()

    def write(self, rows: Sequence[Row], note: bytes) -> None:
        """Replace the file with these rows."""
        is_csv = self.file.suffix.lower() == ".csv"
        text = _to_csv(rows) if is_csv else "".join(f"{json.dumps(row)}\n" for row in rows)
        content = text.encode(errors="backslashreplace")
        self._check()
        Cache().put(self._key(content), note)
        try:
            replace_file(self.file, content)
        except OSError as error:
            raise InputError(f"Can't write {self.file}: {error.strerror}.") from error

    def _check(self) -> bytes | None:
        if not self.file.exists():
            return None
        if self.file.is_file():
            content = self.file.read_bytes()
            if (note := Cache().get(self._key(content))) or not content:
                return note
        raise InputError(
            f"{self.file} exists, and is not as this same command left it. "
            "Choose another --output, or delete that file."
        )

    def _key(self, content: bytes) -> object:
        return ["results", str(self.file), self._command, hashlib.sha256(content).hexdigest()]


def status(row: Row) -> str:
    """One of `failed`, `declined`, `cut off` and `answered`."""
    marks = {"error": "failed", "declined": "declined", "truncated": "cut off"}
    return next((word for key, word in marks.items() if row.get(key)), "answered")


def _to_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel does not read UTF-8.
    table = csv.writer(text)
    table.writerow(_COLUMNS)
    for row in rows:
        answer = Answer() if "error" in row else Answer.from_dict(row)
        lowest = min((s.confidence for s in answer if s.kind == "claim"), default=None)
        evidence = list(dict.fromkeys(s.evidence for s in answer if s.evidence))
        cells = [
            row["id"],
            row["question"],
            answer.text,
            status(row),
            None if lowest is None else round(lowest, 3),
            "\n".join(dict.fromkeys(e.passage.name for e in evidence if e.passage.name)),
            "\n".join(e.quote for e in evidence),
            row.get("error"),
        ]
        table.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
