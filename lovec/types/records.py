"""Reading rows from files. A bad row is named by file, line and field."""

import csv
import gzip
import io
import json
import logging
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, model_validator

from lovec.errors import InputError, as_input_error

logger = logging.getLogger(__name__)

Row = TypeVar("Row", bound=BaseModel)

Records: TypeAlias = Iterator[tuple[str, Any]]
"""Values as they stand in a file, each after the words that say where."""

_LONGEST_CELL = 2**31 - 1
_MOST_TITLE_LINES = 10


class Record(BaseModel):
    """A row of a user's file. Its fields' names, and the name of its split, may be in any case."""

    @model_validator(mode="before")
    @classmethod
    def _in_lower_case(cls, row: Any) -> Any:
        if not isinstance(row, dict):
            return row
        fields = {field_name(name): value for name, value in row.items()}
        if isinstance(split := fields.get("split"), str):
            fields["split"] = field_name(split) or None
        return fields


def validate(place: str, value: object, row_type: type[Row], context: object = None) -> Row:
    """`value` as a `row_type`, whose validators get `context`. An error names `place`."""
    with as_input_error(f"{place}:"):
        return row_type.model_validate(value, context=context)


def read_lines(file: str | Path, row_type: type[Row]) -> list[Row]:
    """The rows of a file of JSON lines."""
    return [validate(*record, row_type) for record in json_lines(file)]


def decode(content: bytes, name: object) -> str:
    """Text in UTF-8, in UTF-16 with its mark, or in Windows-1252, as Notepad and Excel save it.

    Args:
        name: What to call the content in an error.
    """
    from bs4 import UnicodeDammit

    text = content and UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in str(text):
        raise InputError(f"{name} is no text that can be read. Save it as UTF-8.")
    return io.StringIO(str(text or ""), newline=None).read()


def read_text(file: str | Path) -> str:
    """All of a text file, which is gzipped if its name says so."""
    try:
        content = Path(file).read_bytes()
        is_packed = Path(file).suffix.lower() == ".gz"
        return decode(gzip.decompress(content) if is_packed else content, file)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Can't read {file}: {error}") from error


def text_lines(file: str | Path) -> Records:
    """The lines that are not blank, stripped."""
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        if stripped := line.lstrip("\ufeff").strip():  # Files joined by `cat` keep their marks.
            yield f"{file}, line {number}", stripped


def json_lines(file: str | Path) -> Records:
    """One JSON value for each line."""
    for place, line in text_lines(file):
        if line == "[" or line.startswith("[{"):
            raise InputError(f"{place} starts a list. Put one JSON object on each line.")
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


def table_rows(
    file: str | Path, needs_one_of: Collection[str], columns: Collection[str] = ()
) -> Records:
    """The filled cells of each CSV or TSV row, by lower-case column name.

    Args:
        needs_one_of: The header names one of these. Lines above it are titles.
        columns: Other names that tell a header from a title.
    """
    lines = list(io.StringIO(read_text(file)))
    header_line, delimiter, names = _header(file, lines, needs_one_of, columns)
    if twice := next((n for n, count in Counter(names).items() if n and count > 1), None):
        raise InputError(f"{file}, line {header_line}: two columns are named '{twice}'.")
    named = max(i for i, name in enumerate(names, start=1) if name)
    rows = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"{file}, line {header_line + rows.line_num + 1}"
        try:
            cells = [cell.strip() for cell in next(rows)]
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"{place}: {error}. Check its quotation marks.") from error
        if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
            raise InputError(f"{place}: a cell takes in the next rows. Check its quotation marks.")
        if any(cells[named:]):
            raise InputError(f"{place}: more cells than columns. Quote cells with {delimiter!r}.")
        if any(cells) and [field_name(cell) for cell in cells] != names:
            yield place, {name: cell for name, cell in zip(names, cells, strict=False) if cell}


def any_records(
    file: str | Path, needs_one_of: Collection[str], columns: Collection[str]
) -> Records:
    """JSON lines, JSON, CSV, TSV or a plain list, as the file's name says. See `table_rows`."""
    match Path(str(file).lower().removesuffix(".gz")).suffix:
        case ".jsonl" | ".ndjson":
            return json_lines(file)
        case ".json":
            return json_items(file)
        case ".csv" | ".tsv":
            return table_rows(file, needs_one_of, columns)
        case ".txt":
            return text_lines(file)
    raise InputError(f"{file} must end in .jsonl, .json, .csv, .tsv or .txt (one item a line).")


def field_name(name: object) -> str:
    """A column's or a field's name, whatever its case and the space around it."""
    return str(name).strip("\ufeff").strip().lower()


def _header(
    file: str | Path, lines: list[str], needs_one_of: Collection[str], columns: Collection[str]
) -> tuple[int, str, list[str]]:
    """A table's header: its line's number, the delimiter that parts it, and the columns' names."""
    csv.field_size_limit(_LONGEST_CELL)
    delimiters = ",;\t" if ".csv" in map(str.lower, Path(file).suffixes) else "\t,;"
    headers = [
        (number, delimiter, list(map(field_name, cells)))
        for number, line in enumerate(lines[:_MOST_TITLE_LINES], start=1)
        for delimiter in delimiters
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if set(map(field_name, cells)) & set(needs_one_of)
    ]
    if not headers:
        raise InputError(f"{file} has no header with a column {' or '.join(needs_one_of)}.")
    header = max(headers, key=lambda found: len({*needs_one_of, *columns} & set(found[2])))
    if titles := [
        line.strip() for line in lines[: header[0] - 1] if line.strip(delimiters + " \n")
    ]:
        logger.warning("%s: the lines above the header are left out: %r", file, titles)
    return header


def _parse(place: str, text: str) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: None)  # pandas writes NaN for a gap.
    except (ValueError, RecursionError) as error:
        advice = ". A file with an object on each line must end in .jsonl."
        is_lines = "\n" in text and str(error).startswith("Extra data")
        raise InputError(f"{place}: Invalid JSON: {error}{advice if is_lines else ''}") from error
