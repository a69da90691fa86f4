"""What xberg misses in a PDF: superscripts, filled forms, scans, and tables that span pages."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import pypdfium2 as pdfium

from lovec.text.tables import TABLE

_PDFIUM = threading.Lock()  # It allows one call at a time, even on different documents.
_CONTEXT = 12
_MOST_CHARACTERS_ON_A_SCAN = 100
"""A scanner may stamp a date or a page number on its picture."""


class Layout(NamedTuple):
    """How a page looks.

    Attributes:
        superscripts: For each, the characters of its line before it, and those from it on.
        is_picture: Whether it is a scan or a drawing, with hardly any text.
    """

    superscripts: list[tuple[str, str]]
    is_picture: bool


def inspect(data: bytes) -> tuple[bytes, dict[int, Layout]]:
    """Return the PDF with its form's values printed on its pages, and each page's layout."""
    layouts, flat = {}, io.BytesIO()
    with _PDFIUM, closing(pdfium.PdfDocument(data)) as document:
        document.init_forms()
        for number, page in enumerate(document, start=1):
            with closing(page), closing(page.get_textpage()) as text:
                pictures = page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE])
                is_bare = text.count_chars() < _MOST_CHARACTERS_ON_A_SCAN
                is_picture = is_bare and any(pictures if text.count_chars() else page.get_objects())
                layouts[number] = Layout(list(_superscripts(text)), is_picture)
                if document.formenv:
                    page.flatten()
        if document.formenv:
            document.save(flat)
    return flat.getvalue() or data, layouts


def repair(pages: dict[int | None, str], layouts: dict[int, Layout]) -> dict[int | None, str]:
    """Put `^` before each superscript, and give a continued table the header that it began with."""
    repaired: dict[int | None, str] = {}
    header = ""
    for number, layout in layouts.items():
        text = pages.get(number, "").strip()
        for before, after in layout.superscripts:
            start, end = (r"[\s*^]*".join(map(re.escape, part)) for part in (before, after))
            text = re.sub(rf"({start})[ *]*(?={end})", r"\1^", text)
        if TABLE.match(text) and not text.startswith(header):
            first, rule, rest = text.split("\n", 2)
            if first.count("|") == header.count("|"):
                text = "\n".join([header, rule, first, rest])
        last = [table for table in TABLE.finditer(text) if table.end() == len(text)]
        header = last[0][0].partition("\n")[0] if last else ""
        repaired[number] = text
    return repaired


def _superscripts(text: pdfium.PdfTextPage) -> Iterator[tuple[str, str]]:
    """Find the figures that are smaller than the character before them, and raised above it."""
    codes = (pdfium.raw.FPDFText_GetUnicode(text, index) for index in range(text.count_chars()))
    page = "".join(map(chr, codes))
    for pair in re.finditer(r"\S(?=(?:\r\n| )?([-−]?\d))", page):  # noqa: RUF001
        _, bottom, right, top = text.get_charbox(pair.start(), loose=True)
        left, low, _, high = text.get_charbox(pair.start(1), loose=True)
        size = top - bottom
        is_raised = 0.15 * size < low - bottom < size and abs(left - right) < size / 2
        if is_raised and high - low < 0.9 * size:
            before = page[max(pair.end() - _CONTEXT, 0) : pair.end()].splitlines()[-1]
            after = page[pair.start(1) :][:_CONTEXT].splitlines()[0]
            yield "".join(before.split()), "".join(after.split())
