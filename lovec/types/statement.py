"""A sentence with its confidence, and the passages that it was written from."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_serializer
from pydantic_core import to_jsonable_python

from lovec.errors import InputError, describe

Confidence = Annotated[float, Field(ge=0, le=1, strict=True)]

Kind: TypeAlias = Literal["claim", "refusal", "no_claim"]
"""A refusal says that the answer is not known. A greeting, lead-in or question is `no_claim`."""

_UNSET: Any = object()


def check_text(text: object, name: str) -> str:
    """Return `text` if it is a string that a tokenizer can read."""
    if not isinstance(text, str):
        raise InputError(f"{name} must be a string, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} is not valid Unicode: {error}") from error
    return text


def check_threshold(threshold: float, name: str = "threshold") -> float:
    """Return `threshold` if it is on the scale of confidences."""
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise InputError(
            f"{name} must be a number from 0 to 1, not {threshold!r}. A score of 7 is 0.7."
        )
    return float(threshold)


def _given(**fields: Any) -> dict[str, Any]:
    """Leave out what was not passed, so that pydantic reports it as missing."""
    return {name: value for name, value in fields.items() if value is not _UNSET}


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

    def __init__(self, text: str = _UNSET, **fields: Any) -> None:
        super().__init__(**_given(text=text), **fields)

    @property
    def name(self) -> str | None:
        """Where it is from, such as its file."""
        names = (self.metadata.get(key) for key in ("source", "file_name", "title"))
        return next((str(name) for name in names if name), self.id)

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


class Span(BaseModel):
    """Doubtful words: `statement.text[start:end]`, and the confidence that they are right."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    start: int = Field(ge=0)
    end: int = Field(ge=0)
    confidence: Confidence

    def __init__(self, start: int = _UNSET, end: int = _UNSET, confidence: float = _UNSET) -> None:
        super().__init__(**_given(start=start, end=end, confidence=confidence))


class Evidence(BaseModel):
    """The words of a passage that bear most on a sentence. They may as well contradict it.

    Attributes:
        quote: A stretch of `passage.text`, to the letter.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    quote: str
    passage: Passage


class Statement(BaseModel):
    """One sentence of an answer.

    Attributes:
        text: The sentence, without its tag.
        confidence: From 0 to 1, the expected share of the sentence that is right.
        score: From 0 to 10: the likeliest tag, or another scorer's value before calibration.
        start: Where the sentence starts in `Answer.text`.
        end: Where it ends.
        prefix: The layout between the sentence before and this one. None stands for a space.
        truncated: Whether the token limit cut the sentence off.
        sources: The passages that were in the prompt when it was written or scored.
        kind: Whether it makes a claim. If not, its confidence means little.
        spans: Its doubtful words, worst first, if the scorer can tell them.
        evidence: The quote from `sources` that bears most on it. None without passages.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str
    confidence: Confidence
    score: int | None = Field(default=None, ge=0, le=10)
    start: int | None = Field(default=None, ge=0)
    end: int | None = Field(default=None, ge=0)
    prefix: str | None = None
    truncated: bool = False
    sources: tuple[Passage, ...] = ()
    kind: Kind = "claim"
    spans: tuple[Span, ...] = ()
    evidence: Evidence | None = None

    def __init__(self, text: str = _UNSET, confidence: float = _UNSET, **fields: Any) -> None:
        super().__init__(**_given(text=text, confidence=confidence), **fields)

    def __setstate__(self, state: dict[str, Any]) -> None:
        added = {"kind": "claim", "spans": (), "evidence": None}  # Version 0.1 pickled none.
        super().__setstate__({**state, "__dict__": added | state["__dict__"]})

    @property
    def delta(self) -> str:
        """What a streamed statement adds to the answer's text: its prefix and itself."""
        return (self.prefix or "") + self.text

    def to_dict(self) -> dict[str, Any]:
        """The statement as JSON-ready values."""
        return self.model_dump(mode="json")

    def to_json(self) -> str:
        """The statement as JSON, which `from_json` reads."""
        return self.model_dump_json()

    @classmethod
    def from_json(cls, data: str | bytes) -> Self:
        """Read what `to_json` wrote."""
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise InputError(f"Not a readable statement: {describe(error)}") from error
