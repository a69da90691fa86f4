"""Leaving sentences out of an answer, so that what remains is well-formed Markdown.

The statements form an outline: a heading, a lead-in, a table's header or a list item is the parent
of what stands under it. A parent is shown if something under it is.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lovec.types.statement import Statement

GAP = "[…]"
"""What stands in for a step of a procedure, or for a parent, that was left out."""

_MARKER = re.compile(
    r"(?:(?P<heading>#{1,6}) +|> *|[-*+•] +)?"
    r"(?P<number>(?:\*\*)?(?:\d{1,3}[.)]|[a-z]\)|[^\W\d]+ \d{1,2}:)(?:\*\*)? +)?"
)
_BOLD_HEADING = re.compile(r"\*\*[^*]*[^*.!?]\*\*:?")
_GAP_LINE = re.compile(rf".*{re.escape(GAP)}")
_PARAGRAPH, _BLOCK = 10, 11
"""Depths in the outline. Headings lie above paragraphs; lists, tables and code lie below."""


@dataclass
class _Node:
    """A statement's place in the outline."""

    statement: Statement
    prefix: str
    parent: "_Node | None" = None
    depth: float = 0
    marker: str = ""
    introduces: bool = False  # It is a heading, a lead-in or a table's header.
    is_row: bool = False
    is_step: bool = False
    has_children: bool = False
    shows_children: bool = False
    is_shown: bool = False


def keep_confident(
    statements: Sequence[Statement], prefixes: Sequence[str], threshold: float, suffix: str | None
) -> tuple[list[Statement], str]:
    """The statements that remain, each with its new prefix, and the layout after the last.

    Args:
        suffix: The layout that ends the answer. None if more statements may follow: the result
            is then the start of the final one.
    """
    nodes = _outline(statements, prefixes)
    for node in reversed(nodes):
        node.is_shown = node.statement.confidence >= threshold
        if node.introduces and (node.has_children or (suffix is None and node is nodes[-1])):
            is_layout = node.is_row or node.statement.kind == "no_claim"
            node.is_shown = node.shows_children and (node.is_shown or is_layout)
        if node.parent and (node.is_shown or node.shows_children):
            node.parent.shows_children = True

    kept: list[Statement] = []
    gaps, skipped = "", list[_Node]()
    for node in nodes:
        if node.is_shown or _leaves_gap(node):
            layout = _layout_before(node, skipped) if kept or gaps or not skipped else ""
            if node.is_shown:
                kept.append(node.statement.model_copy(update={"prefix": gaps + layout}))
            gaps, skipped = "" if node.is_shown else gaps + layout + node.marker + GAP, []
        else:
            skipped.append(node)
    ending = "" if skipped or suffix is None or _has_words(suffix) else suffix
    return kept, gaps + ending if kept else ""


def _outline(statements: Sequence[Statement], prefixes: Sequence[str]) -> list[_Node]:
    nodes: list[_Node] = []
    line = before = _Node(Statement("", 0), "")
    for statement, prefix in zip(statements, prefixes, strict=True):
        text = statement.text
        node = _Node(statement, prefix, introduces=text.rstrip("*_").endswith((":", "：")))
        if nodes and "\n" not in prefix:
            node.depth = line.depth + 0.5
        else:
            _place_line(node, line, before)
            line = node
        node.parent = before if nodes else None
        while node.parent and node.parent.depth >= node.depth:
            node.parent = node.parent.parent
        if parent := node.parent:
            parent.has_children = True
            parent.is_step |= text.startswith(("```", "~~~")) and parent.depth >= _PARAGRAPH
            node.is_step |= parent.is_step and parent.depth >= _PARAGRAPH
        nodes.append(before := node)
    return nodes


def _place_line(node: _Node, line: _Node, before: _Node) -> None:
    """Work out what a line is from its first statement, `node`.

    Args:
        line: The first statement of the line above.
        before: The last one of that line.
    """
    text, indent = node.statement.text, len(node.prefix.rpartition("\n")[2].expandtabs(4))
    marker = _MARKER.match(text)
    assert marker  # All of its parts are optional.
    is_code = text.startswith(("```", "~~~"))
    node.marker, node.is_step = marker[0].replace("**", ""), is_code or bool(marker["number"])
    node.is_row = not is_code and (text.startswith("|") or " | " in text)
    if marker["heading"] or _BOLD_HEADING.fullmatch(text):
        node.depth, node.introduces = len(marker["heading"] or "#######"), True
    elif node.is_row and line.is_row and node.prefix.count("\n") <= 1 + line.introduces:
        node.depth = line.depth + line.introduces
    else:
        node.introduces |= node.is_row
        node.depth = (
            _BLOCK + indent if marker[0] or node.is_row or is_code or indent else _PARAGRAPH
        )
        if before.introduces and not before.is_row and not (marker[0] and line.marker):
            node.depth = max(node.depth, before.depth + 0.25)


def _leaves_gap(node: _Node) -> bool:
    """Whether the reader must see that something is missing here."""
    if node.shows_children:
        return node.introduces or bool(node.marker)
    parent = node.parent
    return node.is_step and (parent is None or parent.is_shown or parent.shows_children)


def _layout_before(node: _Node, skipped: Sequence[_Node]) -> str:
    """The widest break among those before a statement and before the ones just left out."""
    own = node.prefix
    if _has_words(own):
        own = "" if node.statement.start == len(own) else " "
    others = [
        other.prefix
        if other.prefix.isspace() or (node.is_row and other.parent is node.parent)
        else "\n\n" * ("\n" in other.prefix)
        for other in skipped
    ]
    widest = max([own, *others], key=lambda layout: layout.count("\n"))
    return widest.rstrip(" \t") + own.rpartition("\n")[2] if "\n" in own else widest


def _has_words(layout: str) -> bool:
    """Whether layout holds unscored text (a `<think>` block), which no filter may let through."""
    return any(map(str.isalnum, _GAP_LINE.sub("", layout) if GAP in layout else layout))
