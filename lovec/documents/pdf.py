"""Mending xberg's reading of a PDF with the positions of its characters, which PDFium gives."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import pypdfium2 as pdfium

from lovec.documents.chunks import Pages
from lovec.text.tables import TABLE

_PDFIUM = threading.Lock()  # It allows one call at a time, even on different documents.
_CONTEXT = 16
_MOST_CHARACTERS_ON_A_SCAN = 100
"""A scanner may stamp a date or a page number on its picture."""

_RUNNING_HEAD = re.compile(r"[^#:]{0,100}")


class Layout(NamedTuple):
    """How a page looks.

    Attributes:
        letters: Its letters and digits, in the order in which they are drawn.
        superscripts: For each, the characters of its line before it, and those from it on.
        is_picture: Whether it is a scan or a drawing, with hardly any text.
    """

    letters: str
    superscripts: list[tuple[str, str]]
    is_picture: bool


def inspect(data: bytes) -> tuple[bytes | None, dict[int, Layout]]:
    """Return a copy of a PDF with its form's values as plain text, and each page's layout.

    The copy is None if the PDF has no form.
    """
    layouts, flat = {}, io.BytesIO()
    with _PDFIUM, closing(pdfium.PdfDocument(data)) as document:
        document.init_forms()
        for number, page in enumerate(document, start=1):
            with closing(page), closing(page.get_textpage()) as text:
                codes = (pdfium.raw.FPDFText_GetUnicode(text, n) for n in range(text.count_chars()))
                drawn = "".join(map(chr, codes))
                objects = page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE] if drawn else None)
                is_picture = len(drawn) < _MOST_CHARACTERS_ON_A_SCAN and any(objects)
                layouts[number] = Layout(_letters(drawn), [*_superscripts(text, drawn)], is_picture)
                if document.formenv:
                    page.flatten()
        if document.formenv:
            document.save(flat)
    return flat.getvalue() or None, layouts


def repair(pages: Pages, layouts: dict[int, Layout]) -> Pages:
    """Put `^` before superscripts, tables in their places, and a header on a continued table."""
    repaired: Pages = {}
    above = ""
    for number, layout in layouts.items():
        text = _place_tables(pages.get(number, "").strip(), layout.letters)
        for before, after in layout.superscripts:
            start, end = (r"[\s*^]*".join(map(re.escape, part)) for part in (before, after))
            text = re.sub(rf"({start})[ *]*(?={end})", r"\1^", text)
        parts = TABLE.split(text)  # Text and tables, in turn.
        if above and parts[1:] and _RUNNING_HEAD.fullmatch(parts[0]):
            parts[1] = _continued(above, parts[1])
        above = parts[-2] if parts[1:] and "#" not in parts[-1] else ""
        repaired[number] = "".join(parts)
    return repaired


def _continued(above: str, table: str) -> str:
    """A page's first table, under the header of the table `above` unless it has one of its own."""
    (header, *_, last), (first, rule, rest) = above.split("\n"), table.split("\n", 2)
    figures = [[bool(re.search(r"\d", cell)) for cell in row.split("|")] for row in (first, last)]
    is_header = first == header or (any(figures[1]) and not any(figures[0]))
    goes_on = len(figures[0]) == len(figures[1]) and not is_header
    return "\n".join([header, rule, first, rest]) if goes_on else table


def _place_tables(markdown: str, drawn: str) -> str:
    """Move each table next to the words drawn around it: xberg puts a centred table last."""
    blocks = markdown.split("\n\n")
    for table in list(filter(TABLE.match, blocks)):
        before, found, after = drawn.partition(_letters(table) or "|")
        others = [block for block in blocks if block is not table]
        letters = list(map(_letters, others))
        for index in range(len(blocks) if found else 0):
            follows = before and "".join(letters[:index]).endswith(before[-2 * _CONTEXT :])
            if follows or (after and "".join(letters[index:]).startswith(after[: 2 * _CONTEXT])):
                blocks = [*others[:index], table, *others[index:]]
                break
    return "\n\n".join(blocks)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _superscripts(text: pdfium.PdfTextPage, drawn: str) -> Iterator[tuple[str, str]]:
    """Find the figures that are smaller than the character before them, and raised above it."""
    for pair in re.finditer(r"\S(?=(?:\r\n| )?([-−]?\d))", drawn):  # noqa: RUF001
        _, bottom, right, top = text.get_charbox(pair.start(), loose=True)
        left, low, _, high = text.get_charbox(pair.start(1), loose=True)
        size = top - bottom
        is_raised = 0.15 * size < low - bottom < size and abs(left - right) < size / 2
        if is_raised and high - low < 0.9 * size:
            before = drawn[max(pair.end() - _CONTEXT, 0) : pair.end()].splitlines()[-1]
            after = drawn[pair.start(1) :][:_CONTEXT].splitlines()[0]
            yield "".join(before.split()), "".join(after.split())
