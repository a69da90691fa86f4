"""Citation marks in a sentence, such as `[1]` or `(Passage 2)`, and the passages that they name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lovec.types.passage import Passage

_WORD = r"(?:passage|source|document|doc|context|ref)s?[ _]?"
_NUMBERS = rf"\d{{1,2}}(?: ?(?:[,;&\u2013-]|,? ?and) ?(?:{_WORD})?\d{{1,2}}){{0,20}}"
_MARK = re.compile(
    rf"`[^`]*`| ?(?P<mark>[\[【](?P<word>\^|{_WORD})?{_NUMBERS}[\]】](?P<link>\(\S{{1,300}}\))?"
    rf"|\((?P<aside>(?:see |from )?{_WORD}){_NUMBERS}\))",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[\s*]*(?:[.,;:!?。，\[【]|$)")
_VALUE_FOLLOWS = re.compile(r"(?:[=:_]|\b(?:is|are|be|of|to|in|returns?|gives?|prints?)|\.\w+)$")
_RANGE = re.compile(r"(\d+)(?: ?[\u2013-] ?(\d+))?")
_LABEL = re.compile(rf"^(?:\[(?:{_WORD})?(\d{{1,2}})\]|{_WORD}(\d{{1,2}}):)", re.I | re.MULTILINE)


class Cited(NamedTuple):
    """A sentence without its citations.

    Attributes:
        places: Where each character of `text` stands in the whole sentence.
        marks: The (start, end) of each citation in the whole sentence.
        passages: The passages, or numbered parts of them, that the citations name.
    """

    text: str
    places: Sequence[int]
    marks: Sequence[tuple[int, int]] = ()
    passages: tuple[Passage, ...] = ()


def split_citations(sentence: str, passages: Sequence[Passage]) -> Cited:
    """Take the citations out of a sentence. Code, lists of numbers and quoted marks stay."""
    found = [m for m in _MARK.finditer(sentence) if m["mark"] and _is_citation(m, passages)]
    removed = {index for match in found for index in range(*match.span())}
    places = [index for index in range(len(sentence)) if index not in removed]
    text = "".join(sentence[index] for index in places)
    if not found or not any(map(str.isalnum, text)):
        return Cited(sentence, range(len(sentence)))
    numbers = {
        number
        for match in found
        for first, last in _RANGE.findall(match["mark"].removesuffix(match["link"] or ""))
        for number in range(int(first), int(last or first) + 1)
    }
    named = tuple(_named(numbers, passages))
    return Cited(text, places, [match.span("mark") for match in found], named)


def _is_citation(match: re.Match[str], passages: Sequence[Passage]) -> bool:
    if match["word"] or match["aside"] or match["link"]:
        return True
    before, mark = match.string[: match.start()], match["mark"]
    quoted = before[-8:] + match[0]
    if before and any(quoted in passage.text for passage in passages):
        return False
    is_index = match[0] == mark and before[-1:].isalnum()
    if is_index and not _CLAUSE_END.match(match.string, match.end()):
        return False
    is_single = mark[1:-1].isdigit() and not is_index
    return not mark.startswith("[0") and (is_single or not _VALUE_FOLLOWS.search(before[-20:]))


def _named(numbers: set[int], passages: Sequence[Passage]) -> list[Passage]:
    """The parts that start with these labels, such as `[2]`. Without labels, places count."""
    parts = []
    for passage in passages:
        labels = list(_LABEL.finditer(passage.text))
        for label, end in zip(labels, [*(m.start() for m in labels[1:]), None], strict=False):
            part = passage.model_copy(update={"text": passage.text[label.start() : end]})
            parts.append((int(label[1] or label[2]), part))
    if any(_LABEL.match(passage.text) for passage in passages):
        return [part for number, part in parts if number in numbers]
    # A single passage may hold several sources, numbered in some other way.
    return [p for number, p in enumerate(passages, 1) if number in numbers or len(passages) == 1]
