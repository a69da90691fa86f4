"""A piece of text to answer from, and making one from what retrievers return."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from numbers import Real
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_serializer
from pydantic_core import to_jsonable_python

from lovec.types.checks import UNSET, check_text, given

NAME_KEYS = ("source", "file_name", "title")
"""The keys of metadata that may name a passage, best first."""

_LONGEST_SHOWN_VALUE = 200
_BOOKKEEPING_KEY = re.compile(
    r"(_|lovec_).*|(.*[_ -])?(ids?|uuid|pk|hash|index|score|distance|embedding|vector)|.*(?-i:Id)"
    r"|producer|creator|creationdate|moddate|trapped|total_pages|file_?(type|size|directory)",
    re.IGNORECASE,
)
"""Keys that vector stores and file loaders add for their own use."""

_GENERATED_ID = re.compile(r"[\da-f]{16}|[\da-f]{8}-[\da-f]{4}-", re.IGNORECASE)
_ABSOLUTE_FOLDER = re.compile(r"^(?:file:|~|[A-Za-z]:)?[/\\].*[/\\]")


class Passage(BaseModel):
    """A piece of text to answer from.

    Attributes:
        text: Its own words. Quotes are taken from these.
        id: The retriever's name for it.
        score: The retriever's relevance score.
        metadata: Anything else, such as a title or a year. Writers and scorers see it in
            `full_text`. Views name a passage by its `source`, `file_name` or `title`, or by `id`.
        hidden_keys: The keys of `metadata` that no model may see.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str
    id: str | None = None
    score: float | None = None
    metadata: dict[str, Any] = {}
    hidden_keys: tuple[str, ...] = Field(default=(), exclude_if=lambda keys: not keys)

    def __init__(self, text: str = UNSET, **fields: Any) -> None:
        super().__init__(**given(text=text), **fields)

    @property
    def name(self) -> str | None:
        """Where it is from, such as its file."""
        names = (self.metadata.get(key) for key in NAME_KEYS)
        return next((str(name) for name in names if name), self.id)

    @property
    def full_text(self) -> str:
        """What writers and scorers read: the lines of `labels`, then `text`."""
        return "\n".join([*self.labels, self.text])

    @property
    def labels(self) -> list[str]:
        """A `key: value` line for each item of the metadata that models see.

        It leaves out hidden keys, ids, a store's bookkeeping, long or nested values, the folders
        of an absolute path, and what the text's opening heading already says.
        """
        heading = opening_heading(self.text)
        seen, lines = {"", heading[2:], *heading[2:].split(" > ")}, []
        for key, value in sorted(self.metadata.items(), key=lambda item: item[0] != "title"):
            shown = (
                "" if key in self.hidden_keys or _BOOKKEEPING_KEY.fullmatch(key) else _show(value)
            )
            if shown not in seen:
                lines.append(f"{key}: {shown}")
            if key in (*NAME_KEYS, "file_path"):
                seen.add(shown)
        return lines

    def __eq__(self, other: object) -> bool:
        """Compare them as they are stored, since `==` gives no verdict on arrays in metadata."""
        if not (isinstance(other, Passage) and self.text == other.text):
            return False
        return self is other or self.model_dump(mode="json") == other.model_dump(mode="json")

    def __hash__(self) -> int:
        return hash((self.text, self.id))

    @field_serializer("metadata", when_used="json")
    def _json_ready(self, metadata: dict[str, Any]) -> Any:
        return to_jsonable_python(
            metadata, fallback=_plain, bytes_mode="base64", inf_nan_mode="null"
        )


def opening_heading(text: str) -> str:
    """A text's first line if that is a Markdown heading of the first level, or else ""."""
    return text.partition("\n")[0] if text.startswith("# ") else ""


def _show(value: Any) -> str:
    """A metadata value on one line, or "" if it would tell a reader nothing."""
    if isinstance(value, list | tuple):
        value = ", ".join(filter(None, map(_show, value)))
    if not isinstance(value, str | Real | date | PurePath):
        return ""
    text = _ABSOLUTE_FOLDER.sub("", " ".join(str(value).split()))
    return "" if len(text) > _LONGEST_SHOWN_VALUE or _GENERATED_ID.search(text) else text


def _plain(value: Any) -> Any:
    """Numbers and lists for the scalars and arrays of numpy, torch or pandas; else a string."""
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return plain
    return float(value) if isinstance(value, Real) else str(value)


def to_passages(items: object) -> tuple[Passage, ...]:
    """Passages from one or many of what `to_passage` takes, without blank ones and repeats."""
    if items is None:
        return ()
    is_one = isinstance(items, str | bytes | BaseModel | Mapping) or _is_scored(items)
    unique: dict[str, Passage] = {}
    for passage in map(to_passage, [items] if is_one or not isinstance(items, Iterable) else items):
        if passage.text.strip():
            unique.setdefault(" ".join(passage.full_text.split()), passage)
    return tuple(unique.values())


def to_passage(item: Any) -> Passage:
    """A passage from a string, a LangChain document, a LlamaIndex node, or one with its score.

    Documents and nodes are known by their shape, so that no framework is imported.
    """
    if _is_scored(item):
        return to_passage(item[0]).model_copy(update={"score": float(item[1])})
    if isinstance(item, Passage):
        check_text(item.text, "A passage")
        return item
    if hasattr(item, "page_content"):
        text, name, score = item.page_content, getattr(item, "id", None), None
    elif hasattr(item, "node_id") and hasattr(item, "get_content"):
        text, name, score = item.get_content(), item.node_id, getattr(item, "score", None)
    else:
        return Passage(check_text(item, "A passage"))
    return Passage(
        check_text(text, "A passage"),
        id=None if name is None else str(name),
        score=score,
        metadata={str(key): v for key, v in (getattr(item, "metadata", None) or {}).items()},
        hidden_keys=getattr(getattr(item, "node", item), "excluded_llm_metadata_keys", ()),
    )


def _is_scored(item: object) -> bool:
    """Whether it is a document and its score, as a vector store gives them."""
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Real)
