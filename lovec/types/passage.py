"""A piece of text to answer from, and making one from what retrievers return."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from pydantic import BaseModel, ConfigDict, field_serializer
from pydantic_core import to_jsonable_python

from lovec.types.checks import UNSET, check_text, given


class Passage(BaseModel):
    """A piece of text to answer from.

    Attributes:
        text: What the model reads.
        id: The retriever's name for it.
        score: The retriever's relevance score.
        metadata: Anything else, such as a title or a URL. The model does not see it. Views name
            a passage by its `source`, `file_name` or `title`, or else by `id`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str
    id: str | None = None
    score: float | None = None
    metadata: dict[str, Any] = {}

    def __init__(self, text: str = UNSET, **fields: Any) -> None:
        super().__init__(**given(text=text), **fields)

    @property
    def name(self) -> str | None:
        """Where it is from, such as its file."""
        names = (self.metadata.get(key) for key in ("source", "file_name", "title"))
        return next((str(name) for name in names if name), self.id)

    @property
    def full_text(self) -> str:
        """What writers and scorers read of it."""
        return self.text

    def __hash__(self) -> int:
        return hash((self.text, self.id))

    @field_serializer("metadata", when_used="json")
    def _json_ready(self, metadata: dict[str, Any]) -> Any:
        return to_jsonable_python(
            metadata, fallback=_plain, bytes_mode="base64", inf_nan_mode="null"
        )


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
        if key := " ".join(passage.text.split()):
            unique.setdefault(key, passage)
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
    )


def _is_scored(item: object) -> bool:
    """Whether it is a document and its score, as a vector store gives them."""
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Real)
