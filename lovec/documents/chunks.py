"""Cutting Markdown into chunks of about a section, each under its headings."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt
from semantic_text_splitter import TextSplitter

CHUNK_CHARACTERS = 700
LONGEST_TABLE = 4000
"""No prompt would hold a longer table or listing. Each part of such a table repeats its header."""

_LONGEST_HEADING = 200
_PARSER = MarkdownIt("commonmark").enable("table").disable("inline")
_SPLITTER = TextSplitter(CHUNK_CHARACTERS)
_COMMENT = re.compile(r"<!--(?:(?!-->).)*-->", re.DOTALL)


class Chunk(NamedTuple):
    """Whole blocks of one section. `heading` is its path of headings, as `Billing > Refunds`."""

    heading: str
    body: str
    page: int | None

    @property
    def text(self) -> str:
        return f"# {self.heading}\n{self.body}" if self.heading else self.body


def chunk(pages: dict[int | None, str]) -> list[Chunk]:
    """The chunks of a document, given its Markdown by page number. Headings hold across pages."""
    chunks: list[Chunk] = []
    headings: dict[int, str] = {}
    unused = 0  # The level of a heading that has had no text yet.

    def add(body: str, page: int | None) -> None:
        path = " > ".join(filter(None, headings.values()))
        if chunks and (last := chunks[-1]).heading == path and last.page == page:
            fits = len(last.body) + len(body) <= CHUNK_CHARACTERS
            if fits or (last.body.endswith(":") and len(last.body) < _LONGEST_HEADING):
                chunks[-1] = last._replace(body=f"{last.body}\n\n{body}".strip())
                return
        chunks.append(Chunk(path, body, page))

    page = None
    for page, markdown in pages.items():
        for level, text in _blocks(markdown):
            if not level:
                add(text, page)
            else:
                if level <= unused:
                    add("", page)
                headings = {n: title for n, title in headings.items() if n < level} | {level: text}
            unused = level
    if unused:
        add("", page)
    return [found for found in chunks if found.text]


def _blocks(markdown: str) -> Iterator[tuple[int, str]]:
    """Each heading with its level, and each piece of text with level 0."""
    lines = markdown.split("\n")
    tokens = _PARSER.parse(markdown)
    for index, token in enumerate(tokens):
        if token.level or not token.map:
            continue
        block = lines[slice(*token.map)]
        text = "\n".join(block).strip()
        if token.type == "heading_open" and len(tokens[index + 1].content) <= _LONGEST_HEADING:
            yield int(token.tag[1]), " ".join(tokens[index + 1].content.split()).strip("*")
        elif token.type == "hr" or _COMMENT.fullmatch(text):
            continue
        elif token.type in ("table_open", "fence", "html_block") and len(text) <= LONGEST_TABLE:
            yield 0, text
        elif token.type == "table_open":
            for rows in _SPLITTER.chunks("\n".join(block[2:])):
                yield 0, "\n".join([*block[:2], rows])
        else:
            pieces = [text] if len(text) <= CHUNK_CHARACTERS else _SPLITTER.chunks(text)
            yield from ((0, piece) for piece in pieces)
