"""Reading a document as Markdown."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import html_to_markdown

from lovec.documents.pdf import read_pdf
from lovec.errors import InputError
from lovec.types.records import read_text

Pages: TypeAlias = dict[int | None, str]
"""Markdown by page number, which is None in a document without pages."""

LARGEST_TEXT_FILE = 20_000_000

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n([\w-]+:.*?)\n---[ \t]*$", re.M | re.S)
_TITLE = re.compile(r"^title:[ \t]*(.+)", re.M)
_UNSEEN = re.compile(r"\xad|\x1b\[[\d;]*m|data:image/[\w+]+;base64,[\w+/=]+")
"""Soft hyphens, a terminal's colour codes, and pictures that are written out in the text."""

_HTML_OPTIONS = html_to_markdown.ConversionOptions(
    compact_tables=True,
    skip_images=True,
    exclude_selectors=["nav", "[role=navigation]", "a.headerlink"],
    preprocessing=html_to_markdown.PreprocessingOptions(enabled=False),  # It drops real text.
)


def read_document(file: Path) -> Pages:
    """The text of a file whose suffix is in `READERS`."""
    if not file.is_file():
        raise InputError(f"Can't read {file}: it is not a file, or it links to none.")
    try:
        pages = READERS[file.suffix.lower()](file)
    except InputError:
        raise
    except Exception as error:  # Each parser has errors of its own.
        raise InputError(f"Can't read {file}: {error}") from error
    if not any(map(str.strip, pages.values())):
        raise InputError(f"{file} has no text.")
    return {number: _plain(text) for number, text in pages.items()}


def _plain(text: str) -> str:
    """One spelling for accents and spaces, and nothing that a reader would not see."""
    text = _UNSEEN.sub("", unicodedata.normalize("NFC", text).replace("\xa0", " "))
    return "\n".join(line.rstrip() for line in text.split("\n"))


def _text(file: Path) -> str:
    if file.stat().st_size > LARGEST_TEXT_FILE:
        raise InputError(f"{file} has over {LARGEST_TEXT_FILE:,} bytes. Split it.")
    return read_text(file)


def _markdown(file: Path) -> Pages:
    return {None: _titled(_text(file))}


def _html(file: Path) -> Pages:
    return {None: _titled(html_to_markdown.convert(_text(file), _HTML_OPTIONS).content or "")}


def _titled(markdown: str) -> str:
    """Of front matter only the title stays, as a heading. One in the text replaces it."""
    if not (front := _FRONT_MATTER.match(markdown)):
        return markdown
    title, body = _TITLE.search(front[1]), markdown[front.end() :]
    if not title or body.lstrip().startswith("# "):
        return body
    return "# " + title[1].strip("\"' ") + "\n" + body


def _refuse(file: Path) -> Pages:
    raise InputError(f"{file} is not Markdown, text, HTML or PDF. Export it as one of those.")


READERS: dict[str, Callable[[Path], Pages]] = {
    **dict.fromkeys([".md", ".markdown", ".mdx", ".txt", ".text", ".rst"], _markdown),
    **dict.fromkeys([".html", ".htm", ".xhtml"], _html),
    ".pdf": read_pdf,
    **dict.fromkeys([".doc", ".docx", ".odt", ".rtf", ".pages", ".epub"], _refuse),
    **dict.fromkeys([".ppt", ".pptx", ".xls", ".xlsx", ".ods", ".csv", ".tsv"], _refuse),
}
"""By suffix. Other kinds of document are listed so that none is left out in silence."""
