"""Reading rows from files. A bad row is named by file, line and field."""

import csv
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError

from lovec.errors import InputError, describe

Row = TypeVar("Row", bound=BaseModel)

Records: TypeAlias = Iterator[tuple[str, Any]]
"""Values as they stand in a file, each after the words that say where."""

_LONGEST_CELL = 2**31 - 1
_MOST_TITLE_LINES = 10


class Header(NamedTuple):
    """A table's header: its line's number, the delimiter that it shows, and the columns."""

    line: int
    delimiter: str
    names: list[str]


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
    """All of a UTF-8 file, which is gzipped if its name says so."""
    opener = gzip.open if Path(file).suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding="utf-8-sig") as opened:
            text: str = opened.read()
    except UnicodeDecodeError as error:
        raise InputError(f"Can't read {file} as UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Can't read {file}: {error}") from error
    if "\0" in text:
        raise InputError(f"{file} has NUL characters, as UTF-16 does. Save it as UTF-8 text.")
    return text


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
    found = find_header(file, lines, needs_one_of, columns)
    if found is None:
        raise InputError(f"{file} has no header with a column {' or '.join(needs_one_of)}.")
    header_line, delimiter, names = found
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
            return _list_or_table(file, needs_one_of, columns)
    raise InputError(f"{file} must end in .jsonl, .json, .csv, .tsv or .txt (one item a line).")


def _list_or_table(
    file: str | Path, needs_one_of: Collection[str], columns: Collection[str]
) -> Records:
    """A spreadsheet's "Text" export is a table named .txt."""
    records = list(text_lines(file))
    header = find_header(file, [line for _, line in records[:10]], needs_one_of, columns)
    if header and (header.line == 1 or len(header.names) > 1):
        return table_rows(file, needs_one_of, columns)
    for place, line in records:
        if "\t" in line:
            raise InputError(
                f"{place} has a tab. Remove it, or name the file .tsv and give it a header "
                f"with a column {' or '.join(needs_one_of)}."
            )
        if line.startswith(('{"', '["')) or line in ("{", "["):
            raise InputError(f"{place} looks like JSON. Name the file .jsonl or .json.")
    return iter(records)


def field_name(name: object) -> str:
    """A column's or a field's name, whatever its case and the space around it."""
    return str(name).strip("\ufeff").strip().lower()


def find_header(
    file: str | Path, lines: Sequence[str], needs_one_of: Collection[str], columns: Collection[str]
) -> Header | None:
    """The first line that names a needed column, unless one just below is more like a header."""
    csv.field_size_limit(_LONGEST_CELL)
    known = {*needs_one_of, *columns, "id"}
    delimiters = ",;\t" if ".csv" in map(str.lower, Path(file).suffixes) else "\t,;"
    found: list[Header] = []
    for number, line in enumerate(lines, start=1):
        if found and number > found[0].line + _MOST_TITLE_LINES:
            break
        for delimiter in delimiters:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [field_name(cell) for cell in cells]
            if any(name in needs_one_of for name in names):
                found.append(Header(number, delimiter, names))

    def likeness(header: Header) -> tuple[int, bool]:
        return len(known & set(header.names)), sum(map(bool, header.names)) > 1

    return max(found, key=likeness, default=None)


def _parse(place: str, text: str) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: None)  # pandas writes NaN for a gap.
    except (ValueError, RecursionError) as error:
        advice = ". A file with an object on each line must end in .jsonl."
        is_lines = "\n" in text and str(error).startswith("Extra data")
        raise InputError(f"{place}: Invalid JSON: {error}{advice if is_lines else ''}") from error
