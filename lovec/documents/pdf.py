"""Reading a PDF as Markdown. Type larger than the body's is a heading; a gap ends a paragraph."""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pypdfium2 as pdfium

from lovec.errors import InputError

_PDFIUM = threading.Lock()  # It allows one call at a time, even on different documents.
_LARGER = 1.12
_LONGEST_HEADING = 120
_PARAGRAPH_GAP = 1.3
_CELL_GAP = 1.5
_LINE = re.compile(r"\S[^\r\n]*")


class _Line(NamedTuple):
    cells: list[str]
    size: float
    bottom: float


def read_pdf(file: Path) -> dict[int | None, str]:
    """The Markdown of each page, from 1."""
    with _PDFIUM, closing(pdfium.PdfDocument(file)) as document:
        pages = [list(_lines(page)) for page in document]
    sizes: Counter[float] = Counter()
    for line in (line for lines in pages for line in lines):
        sizes[line.size] += sum(map(len, line.cells))
    if not sizes:
        raise InputError(f"{file} has no text. If it is a scan, run OCR on it.")
    body = sizes.most_common(1)[0][0]
    larger = sorted((size for size in sizes if size > body * _LARGER), reverse=True)
    levels = {size: min(level, 6) for level, size in enumerate(larger, start=1)}
    return {number: "".join(_markdown(lines, levels)) for number, lines in enumerate(pages, 1)}


def _lines(page: pdfium.PdfPage) -> Iterator[_Line]:
    """A page's lines, each cut into cells where there is a wide gap."""
    with closing(page), closing(page.get_textpage()) as characters:
        text = characters.get_text_range()

        def box(offset: int) -> tuple[float, float, float, float]:
            units = offset if text.isascii() else len(text[:offset].encode("utf-16-le")) // 2
            index = pdfium.raw.FPDFText_GetCharIndexFromTextIndex(characters, units)
            return characters.get_charbox(max(index, 0), loose=True)  # type: ignore[no-any-return]

        for found in _LINE.finditer(text):
            start, end = found.start(), found.start() + len(found[0].rstrip())
            left, bottom, _, top = box(start)
            size, cuts = top - bottom, []
            if box(end - 1)[2] - left > 0.45 * size * (end - start):  # Too wide for mere prose.
                spaces = re.finditer(" +", text[start:end])
                gaps = ((start + space.start(), start + space.end()) for space in spaces)
                cuts = [b for a, b in gaps if box(b)[0] - box(a - 1)[2] > _CELL_GAP * size]
            cells = [text[a:b].strip() for a, b in pairwise([start, *cuts, end])]
            yield _Line([cell.replace("\ufffe", "") for cell in cells], round(size * 2) / 2, bottom)


def _markdown(lines: list[_Line], levels: dict[float, int]) -> Iterator[str]:
    steps = [a.bottom - b.bottom for a, b in pairwise(lines) if a.bottom - b.bottom > b.size / 2]
    usual = min(steps, default=0)
    previous, columns = None, 0
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        text, count = " ".join(line.cells), len(line.cells)
        near = previous and abs(previous.bottom - line.bottom) <= _PARAGRAPH_GAP * usual
        continues = bool(previous and near and (previous.size in levels) == (line.size in levels))
        if 1 < count <= columns:
            yield f"\n| {' | '.join(line.cells)} |"
        elif count > 1 and following and len(following.cells) == count:
            yield f"\n\n| {' | '.join(line.cells)} |\n{'|---' * count}|"
            columns = count
        elif line.size in levels and len(text) <= _LONGEST_HEADING and not text.endswith("."):
            same = continues and previous and previous.size == line.size
            yield f" {text}" if same else f"\n\n{'#' * levels[line.size]} {text}"
            columns = 0
        else:
            in_paragraph = continues and not columns and previous and previous.size not in levels
            starts_item = re.match(r"[-•*]\s|\d+[.)]\s", text)
            yield ("\n" if starts_item else " ") + text if in_paragraph else f"\n\n{text}"
            columns = 0
        previous = line
