"""The blocks of a Markdown text.

Each is known by its own lines, so that a text is read alike while it is written and afterwards.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MARKER = re.compile(
    r"[ \t]*+(?:> ?){0,8}(?:(?P<heading>#{1,6})"
    r"|(?:[-*•⁃] ?|\*\*)?(?:\d{1,3}|[a-z])[.)]\)?(?:\*\*)?|[-*+>•◦⁃])[ \t]+"
)
"""What starts a heading, a list item or a block quote."""

_FENCED = re.compile(
    r"^[ \t]*+(?:(?P<fence>`{3,}+(?![^\n`]*`)|~{3,}+).*?(?:(?P<closed>\n[ \t]*(?P=fence)[`~]*)|\Z)"
    r"|(?:\$\$(?![^\n]*\$\$)|\\\[(?![^\n]*\\\])|\\begin\{(?P<name>[\w*]+)\})"
    r".*?(?:\$\$|\\\]|\\end\{(?P=name)\}|(?=\n\r?\n)|\Z))",
    re.DOTALL | re.MULTILINE,
)
_LINE = re.compile(r"[^\r\n]+")
_TABLE_ROW = re.compile(r"[ \t>]*+\|(?!(?![^\W\d]{3})[^\s|]{1,9}\|\s)")  # But |x| is a formula.
_FORMULA = re.compile(r"[ \t]*+(?:\$\$|\\\[)")
_OWN_LINE = re.compile(r"\s*(?:[a-z_]+: |[a-z]+[A-Z])")  # A field, or a name such as iPhone.
_WRAPPED_LINE = 60


class Block(NamedTuple):
    """A paragraph or list item, or else what is never cut: code, formula, heading or table row."""

    start: int
    end: int
    is_prose: bool


def blocks(text: str) -> Iterator[Block]:
    """The blocks, in order."""
    done = 0
    for fenced in _FENCED.finditer(text):
        yield from _lines(text, done, fenced.start())
        yield Block(*fenced.span(), is_prose=False)
        done = fenced.end()
    yield from _lines(text, done, len(text))


def ends_in_code(text: str) -> bool:
    """Whether the last fenced code block is still open."""
    return any(block["fence"] and not block["closed"] for block in _FENCED.finditer(text))


def stand_in(sentences: str) -> str:
    """One short sentence after which a line goes on just as it does after these sentences."""
    line = sentences.rpartition("\n")[2]
    return ("- " if MARKER.match(line) else "") + "x" * min(len(line) - 1, _WRAPPED_LINE) + "。"


def _lines(text: str, start: int, end: int) -> list[Block]:
    """The lines, with those joined that were only wrapped."""
    found: list[Block] = []
    previous = ""
    for line in _LINE.finditer(text, start, end):
        marker = MARKER.match(line[0])
        is_prose = not (_TABLE_ROW.match(line[0]) or (marker and marker["heading"]))
        adjacent = found and text[found[-1].end : line.start()] in ("\n", "\r\n")
        if adjacent and is_prose and found[-1].is_prose and _continues(previous, line[0]):
            found[-1] = found[-1]._replace(end=line.end())
        else:
            found.append(Block(*line.span(), is_prose))
        previous = line[0].rstrip()
    return found


def _continues(previous: str, line: str) -> bool:
    if not previous or not line.strip() or MARKER.match(line) or _FORMULA.match(line):
        return False
    if " | " in previous:  # A table's row without the outer bars.
        return False
    is_full = len(previous) >= _WRAPPED_LINE and previous[-1].isalnum()
    ran_out_of_room = is_full and not MARKER.match(previous) and not _is_unspaced(previous[-1])
    goes_on = line.lstrip()[0].islower() and not _OWN_LINE.match(line)
    return ran_out_of_room or previous.endswith(",") or goes_on


def _is_unspaced(character: str) -> bool:
    """Thai and Lao end a sentence with no mark, so a full line is no sign of wrapping."""
    return "\u0e00" <= character <= "\u0eff"
