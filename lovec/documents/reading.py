"""Reading a file as Markdown. xberg converts it; Markdown and text are read as they are."""

import re
import unicodedata
from pathlib import Path

import xberg

from lovec import runtime
from lovec.documents import markup, office, pdf
from lovec.documents.chunks import Pages, chunk
from lovec.documents.files import HTML, PACKED, PLAIN, TEXT
from lovec.errors import InputError
from lovec.text.tables import mend_tables
from lovec.types.passage import Passage
from lovec.types.records import decode

LARGEST_TEXT_FILE = 20_000_000

_MIME_TYPES = {".html": "text/html", ".csv": "text/csv", ".tsv": "text/tab-separated-values"}
"""xberg would guess these from the first characters."""

_WITH_PAGES = {".pdf", ".pptx", ".odp"}
_UNSEEN = re.compile(r"\xad|\x1b\[[\d;]*m|data:image/[\w+]+;base64,[\w+/=]+")
"""Soft hyphens, a terminal's colour codes, and pictures that are written out in the text."""

_ESCAPE = re.compile(r"(^```.*?^```)|\\([^\w\s|])", re.M | re.S)
"""Outside code, xberg writes `R&D` as `R\\&D`."""

_RAISED_FIGURE = re.compile(r"(?<=\d)[⁺⁻]?[⁰¹²³⁴-⁹]+")

_CONFIG = xberg.ExtractionConfig(
    output_format="markdown",
    escape_markdown=False,
    use_cache=False,  # It would keep the text of private files on disk.
    disable_ocr=True,
    pages=xberg.PageConfig(extract_pages=True),
    content_filter=xberg.ContentFilterConfig(include_footnotes=True),
    security_limits=xberg.SecurityLimits(max_table_cells=5_000_000),
    html_options=xberg.ConversionOptions(
        sup_symbol="^",
        compact_tables=True,
        extract_metadata=False,
        preprocessing=xberg.PreprocessingOptions(enabled=False),  # It drops real text.
    ),
)


def read_passages(root: Path, name: str) -> tuple[list[Passage], str | None]:
    """Return the passages of a folder's file, and why it, or a part of it, could not be read."""
    try:
        pages, problem = read_document(root / name)
    except InputError as error:
        return [], str(error)
    source, passages = name.encode(errors="replace").decode(), []
    for number, found in enumerate(chunk(pages), start=1):
        known = {"source": source, "heading": found.heading, "page": found.page}
        metadata = {key: value for key, value in known.items() if value}
        passages.append(Passage(found.text, id=f"{source}#{number}", metadata=metadata))
    return passages, problem


def read_document(file: Path) -> tuple[Pages, str | None]:
    """Return a file's Markdown, and what part of it could not be read, if any.

    The file's suffix must be in `SUFFIXES`. Raises `InputError` if it gives no text.
    """
    if not file.is_file():
        raise InputError(f"Can't read {file}: it is not a file, or it links to none.")
    try:
        texts, scans = _read(file, file.suffix.lower())
    except InputError:
        raise
    except Exception as error:  # Each parser has errors of its own.
        raise InputError(f"Can't read {file}: {error}") from error
    numbers = ", ".join(map(str, scans))
    problem = (
        f"Can't read page {numbers} of {file}: it is a picture. Run OCR on it." if scans else None
    )
    if not any(map(str.strip, texts.values())):
        raise InputError(problem or f"{file} has no text.")
    return {number: _normalized(text) for number, text in texts.items()}, problem


def _read(file: Path, suffix: str) -> tuple[Pages, list[int]]:
    """The Markdown of each page, and the numbers of the pages that are pictures."""
    if suffix not in PACKED and file.stat().st_size > LARGEST_TEXT_FILE:
        raise ValueError(f"it has over {LARGEST_TEXT_FILE:,} bytes. Split it.")
    data = file.read_bytes()
    if suffix in HTML:
        return {None: _html(data)}, []
    if suffix in TEXT:
        return {None: markup.visible_text(decode(data, file), suffix, _html)}, []
    flat, layouts = pdf.inspect(data) if suffix == ".pdf" else (None, {})
    data = (
        office.composed(decode(data, file).encode())
        if suffix in PLAIN
        else office.prepare(data, suffix)
    )
    found = _convert(flat or data, suffix)
    texts: Pages = {
        page.page_number: f"{page.content}\n\n{page.speaker_notes or ''}"
        for page in (found.pages or () if suffix in _WITH_PAGES else ())
    }
    texts = pdf.repair(texts, layouts) if layouts else texts or {None: found.content}
    if flat:  # A tick is a drawing, so the printed form lacks it.
        fields = (f for f in _convert(data, suffix).form_fields if str(f.field_type) != "text")
        texts[None] = "\n".join(f"- {f.tooltip or f.name}: {f.value}" for f in fields if f.value)
    scans = [number for number, layout in layouts.items() if layout.is_picture]
    texts = {number: _ESCAPE.sub(r"\1\2", text) for number, text in texts.items()}
    return {n: mend_tables(text, fill=suffix not in PLAIN) for n, text in texts.items()}, scans


def _html(page: bytes | str) -> str:
    return _convert(office.composed(markup.visible_html(page).encode()), ".html").content


def _convert(data: bytes, suffix: str) -> xberg.ExtractedDocument:
    # Bytes, and never a path, which xberg would take for a URL to fetch if it looked like one.
    source = xberg.ExtractInput(
        kind="bytes", bytes=data, filename=f"document{suffix}", mime_type=_MIME_TYPES.get(suffix)
    )
    result = runtime.run(xberg.extract(source, _CONFIG))
    if not result.results:
        raise ValueError(result.errors[0].message)
    return result.results[0]


def _normalized(text: str) -> str:
    """One spelling for accents, spaces and superscripts, and nothing that a reader can't see."""
    text = _UNSEEN.sub("", unicodedata.normalize("NFC", text).replace("\xa0", " "))
    # Tokenizers turn 10⁵ into 105.
    text = _RAISED_FIGURE.sub(lambda raised: "^" + unicodedata.normalize("NFKC", raised[0]), text)
    return "\n".join(line.rstrip() for line in text.split("\n"))
