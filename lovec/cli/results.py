"""The file of answers: JSON lines or CSV, always written whole."""

import csv
import hashlib
import io
import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from lovec.cache import Cache
from lovec.errors import InputError, printable
from lovec.types.answer import Answer

Row: TypeAlias = dict[str, Any]
"""`id` and `question`, with the fields of `Answer.to_dict` or else an `error`."""

_COLUMNS = ("id", "question", "answer", "status", "confidence", "sources", "quotes", "error")


class Results:
    """Replaces only a file that the same command wrote and nobody has changed since.

    Attributes:
        run: Names the answers in the cache. It lasts as long as the file does.
    """

    def __init__(self, file: Path, command: object, cache: Cache) -> None:
        if file.suffix.lower() not in (".jsonl", ".csv"):
            raise InputError(f"{file} must end in .jsonl or .csv.")
        self.file, self._cache, self._scope = file.resolve(), cache, ["results", 1, command]
        self.run = self._run_of_file() or uuid.uuid4().hex

    def write(self, rows: Sequence[Row]) -> None:
        is_csv = self.file.suffix.lower() == ".csv"
        text = _to_csv(rows) if is_csv else "".join(f"{json.dumps(row)}\n" for row in rows)
        draft = self.file.with_name(f".{self.file.name}.{uuid.uuid4().hex}")
        self._run_of_file()
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(text.encode(errors="backslashreplace"))
            self._remembered(draft, self.run)
            draft.replace(self.file)
        except OSError as error:
            raise InputError(f"Can't write {self.file}: {error.strerror}.") from error
        finally:
            if draft.exists():
                draft.unlink()

    def _run_of_file(self) -> str | None:
        if not self.file.exists():
            return None
        if self.file.is_file():
            run = self._remembered(self.file, None)
            if run or not self.file.stat().st_size:
                return run
        raise InputError(
            f"{self.file} exists, and is not as this same command left it. "
            "Choose another --output, or delete that file."
        )

    def _remembered(self, file: Path, run: str | None) -> str | None:
        with file.open("rb") as opened:
            mark = [hashlib.file_digest(opened, "sha256").hexdigest(), file.stat().st_mtime_ns]
        found: str | None = self._cache.map(lambda _: [run], [mark], scope=self._scope, chunk=1)[0]
        return found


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
