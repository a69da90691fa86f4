"""Reading rows from files. A bad row is named by file, line and field."""

import csv
import gzip
import json
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError

from lovec.errors import InputError, describe

Row = TypeVar("Row", bound=BaseModel)

Records: TypeAlias = Iterator[tuple[str, Any]]
"""Values as they stand in a file, each after the words that say where."""

_DELIMITERS = ",;\t"
_LONGEST_CELL = 2**31 - 1


def validate(place: str, value: object, row_type: type[Row]) -> Row:
    """`value` as a `row_type`."""
    try:
        return row_type.model_validate(value)
    except ValidationError as error:
        raise InputError(f"{place}: {describe(error)}") from error


def read_lines(file: str | Path, row_type: type[Row]) -> list[Row]:
    """The rows of a file of JSON lines."""
    return [validate(*record, row_type) for record in json_lines(file)]


def read_text(file: str | Path) -> str:
    """All of a user's text file."""
    with _opened(file) as opened:
        return opened.read()


def text_lines(file: str | Path) -> Records:
    """The lines that are not blank, stripped."""
    with _opened(file) as lines:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                yield f"{file}, line {number}", line.strip()


def json_lines(file: str | Path) -> Records:
    """One JSON value for each line."""
    for place, line in text_lines(file):
        yield place, _parse(place, line)


def json_items(file: str | Path) -> Records:
    """The items of a JSON list, which is the whole file or its field `data`, in any case."""
    items = _parse(str(file), read_text(file))
    if isinstance(items, dict):
        items = next((value for key, value in items.items() if key.lower() == "data"), None)
    if not isinstance(items, list):
        raise InputError(f"{file} must hold a JSON list, alone or under 'data'.")
    for number, item in enumerate(items, start=1):
        yield f"{file}, item {number}", item


def table_rows(file: str | Path, needs_one_of: Collection[str]) -> Records:
    """The filled cells of each CSV or TSV row, by lower-case column name.

    The header is the first line that names one of the needed columns. It shows the delimiter.
    """
    csv.field_size_limit(_LONGEST_CELL)
    with _opened(file) as lines:
        found = next(_headers(lines, needs_one_of), None)
        if found is None:
            raise InputError(f"{file} has no header with a column {' or '.join(needs_one_of)}.")
        header_line, delimiter, names = found
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise InputError(f"{file}, line {header_line}: two columns are named '{twice}'.")
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        while True:
            place = f"{file}, line {header_line + rows.line_num + 1}"
            try:
                cells = [cell.strip() for cell in next(rows)]
            except StopIteration:
                return
            except csv.Error as error:
                raise InputError(f"{place}: {error}. Check its quotation marks.") from error
            if any(cells[len(names) :]):
                raise InputError(
                    f"{place}: more cells than columns. Quote cells with {delimiter!r}."
                )
            if any(cells) and [cell.lower() for cell in cells] != names:
                yield place, {name: cell for name, cell in zip(names, cells, strict=False) if cell}


def _headers(lines: IO[str], wanted: Collection[str]) -> Iterator[tuple[int, str, list[str]]]:
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if any(name in wanted for name in names):
                yield number, delimiter, names


def _parse(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: Invalid JSON: {error}") from error


@contextmanager
def _opened(file: str | Path) -> Iterator[IO[str]]:
    """A UTF-8 file, gzipped if the name says so."""
    opener = gzip.open if Path(file).suffix == ".gz" else open
    try:
        with opener(file, "rt", encoding="utf-8-sig") as opened:
            yield opened
    except UnicodeDecodeError as error:
        raise InputError(f"Can't read {file} as UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Can't read {file}: {error}") from error
