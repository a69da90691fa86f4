"""Cutting Markdown into chunks of about a section, each under its headings."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from markdown_it import MarkdownIt

Pages: TypeAlias = dict[int | None, str]
"""Markdown by page or slide number, which is None in a file without pages."""

CHUNK_CHARACTERS = 900
LONGEST_BLOCK = 2000
"""A list, table or listing stays whole up to this length, so that a how-to keeps its steps."""

_LONGEST_HEADING = 200
_LONGEST_LEAD = 400
_PARSER = MarkdownIt("commonmark").enable("table").disable(["inline", "html_block"])
_BREAKS = (r"\n\n(?=\S)", r"\n(?=[-*+|]|\d+[.)] )", r"\n\n", r"[.!?]\s|。", r"\n", r"\s", "")
"""Where to cut a long block, best first."""

_PART = re.compile(
    "|".join(
        [
            rf".{{1,{CHUNK_CHARACTERS}}}\Z",
            *(rf".{{200,{CHUNK_CHARACTERS - 2}}}(?:{end})" for end in _BREAKS),
        ]
    ),
    re.DOTALL,
)
_LABEL = re.compile(r"[^\n]{0,80}(?<![.!])|.*[:：]\W{0,3}", re.DOTALL)
"""A paragraph that introduces the next block: a short line that is no sentence, or a lead-in."""


class Chunk(NamedTuple):
    """One section of a document, or some of its paragraphs, lists and tables.

    Attributes:
        heading: The path of headings, as `Billing > Refunds`.
        body: Its Markdown.
        page: Its page or slide, if the file has any.
    """

    heading: str
    body: str
    page: int | None

    @property
    def text(self) -> str:
        return f"# {self.heading}\n{self.body}" if self.heading else self.body


class _Block(NamedTuple):
    kind: str  # An HTML tag's name, such as h2, p, ul or table; or "indented".
    text: str
    lead: str = ""  # The paragraph that introduces it, such as "Not allowed:".


def chunk(pages: Pages) -> list[Chunk]:
    """Return a document's chunks in order. Headings hold across pages."""
    chunks: list[Chunk] = []
    headings: dict[str, str] = {}
    for page, markdown in pages.items():
        for block in _blocks(markdown):
            if is_heading := bool(re.fullmatch(r"h\d", block.kind)):
                if headings and not chunks[-1].body and block.kind > max(headings):
                    chunks.pop()  # An empty section, whose heading is in this one's path.
                headings = {h: text for h, text in headings.items() if h < block.kind}
                headings[block.kind] = block.text
            path = " > ".join(filter(None, headings.values()))
            for piece in [""] if is_heading else _pieces(block):
                last = chunks[-1] if chunks and chunks[-1].heading == path else None
                fits = last and last.page == page and len(last.body + piece) <= CHUNK_CHARACTERS
                before = chunks.pop().body if last and (fits or not last.body) else ""
                chunks.append(Chunk(path, f"{before}\n\n{piece}".strip("\n"), page))
    return [found for found in chunks if found.text]


def _blocks(markdown: str) -> list[_Block]:
    """The top-level blocks, each with the label or lead-in that comes before it."""
    lines, tokens = markdown.split("\n"), _PARSER.parse(markdown)
    blocks: list[_Block] = []
    for index, token in enumerate(tokens):
        if token.level or not token.map or token.type == "hr":
            continue
        kind, text = token.tag, "\n".join(lines[slice(*token.map)]).strip("\n")
        if text.startswith(("  ", "\t")) and kind != "table":
            kind = "indented"
        elif token.type == "heading_open":
            words = " ".join(tokens[index + 1].content.split()).strip("*")
            if len(words) <= _LONGEST_HEADING:
                blocks.append(_Block(kind, words))
                continue
            kind = "p"
        last = blocks[-1] if blocks else _Block("", "")
        lead = f"{last.lead}\n\n{last.text}".strip("\n")
        governs = kind == "indented" or _LABEL.fullmatch(last.text)
        if kind == last.kind == "indented" and len(last.text) < LONGEST_BLOCK:
            blocks[-1] = last._replace(text=f"{last.text}\n\n{text}")
        elif last.kind == "p" and len(lead) <= _LONGEST_LEAD and governs:
            blocks[-1] = _Block(kind, text, lead)
        else:
            blocks.append(_Block(kind, text))
    return blocks


def _pieces(block: _Block) -> Iterator[str]:
    """A block whole, or else in parts that each repeat its lead-in and its table's header."""
    lead, text = f"{block.lead}\n\n", block.text
    if len(text) <= (CHUNK_CHARACTERS if block.kind == "p" else LONGEST_BLOCK):
        yield (lead + text).strip("\n")
        return
    if block.kind == "table" and len(header := "".join(text.splitlines(True)[:2])) < LONGEST_BLOCK:
        lead, text = lead + header, text.removeprefix(header)
    yield from ((lead + part).strip("\n").rstrip() for part in _PART.findall(text))
