"""An answer: its statements, its layout, and how it came about."""

import json
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from lovec.errors import InputError, describe
from lovec.types.display import to_html
from lovec.types.filtering import keep_confident
from lovec.types.passage import Passage
from lovec.types.statement import Statement, check_threshold

FORMAT_VERSION = 3
"""Of an answer's JSON. Each version only adds to the one before: docs/files.md lists how."""


class Usage(BaseModel):
    """Tokens read and written for an answer. Tags and rejected drafts count."""

    model_config = ConfigDict(frozen=True)

    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
        )


class Step(BaseModel):
    """What `AdaptiveRAG` did about one sentence.

    Attributes:
        draft: The sentence as first written. None for a search before anything was written.
        query: What was searched for, or None if there was no search.
        passages: What the search added to the prompt.
        result: The sentence in the end. None if, given the passages, the model stopped instead.
        kept: Whether the result is in the answer.
        reason: Why a search was made here, or why none was.
    """

    model_config = ConfigDict(frozen=True)

    draft: Statement | None
    query: str | None = None
    passages: tuple[Passage, ...] = ()
    result: Statement | None
    kept: bool = False
    reason: str = ""


class _Stored(BaseModel):
    """An answer's JSON."""

    format_version: int = Field(default=FORMAT_VERSION, le=FORMAT_VERSION)
    statements: list[Statement]
    suffix: str = ""
    truncated: bool = False
    usage: Usage = Usage()
    trace: list[Step] = []
    declined: bool = False
    handed_over: bool = False
    tool_calls: list[dict[str, Any]] = []
    finish_reason: str | None = None
    nearest: list[Passage] = []

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, data: Any) -> Any:
        """Give the statements of the compact form their passages back."""
        if not isinstance(data, Mapping) or "sources" not in data:
            return data
        try:
            sources = tuple(map(Passage.model_validate, data["sources"]))
            return {**data, "statements": [_expanded(s, sources) for s in data["statements"]]}
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"its statements and sources don't match ({error!r})") from error


class Answer(list[Statement]):
    """A list of statements that also knows the text they make.

    Attributes:
        suffix: The layout after the last statement.
        truncated: Whether something other than the model ended it, such as the token limit.
        usage: The tokens that it took.
        trace: One step for each sentence, if `AdaptiveRAG` wrote the answer.
        declined: Whether a grounded `AdaptiveRAG` found no answer. The text then says so.
        handed_over: Whether its `fallback` wrote the answer instead.
        tool_calls: The calls that the model asks for, in OpenAI's form. They have no confidence.
        finish_reason: Why the writer stopped: `stop`, `length`, `tool_calls` or a server's word.
        nearest: With a declined answer, the passages that came closest to the question.
    """

    def __init__(
        self,
        statements: Iterable[Statement] = (),
        *,
        suffix: str = "",
        truncated: bool = False,
        usage: Usage | None = None,
        trace: Iterable[Step] = (),
        declined: bool = False,
        handed_over: bool = False,
        tool_calls: Iterable[dict[str, Any]] = (),
        finish_reason: str | None = None,
        nearest: Iterable[Passage] = (),
    ) -> None:
        super().__init__(statements)
        self.suffix = suffix
        self.truncated = truncated
        self.usage = usage or Usage()
        self.trace = list(trace)
        self.declined = declined
        self.handed_over = handed_over
        self.tool_calls = list(tool_calls)
        self.finish_reason = finish_reason
        self.nearest = list(nearest)

    @property
    def prefixes(self) -> list[str]:
        """The layout that stands before each statement in `text`."""
        return [_prefix(statement, first=i == 0) for i, statement in enumerate(self)]

    @property
    def text(self) -> str:
        """The prose as written, without tags."""
        return "".join(p + s.text for p, s in zip(self.prefixes, self, strict=True)) + self.suffix

    @property
    def sources(self) -> list[Passage]:
        """The sources of all statements, each once, in order of first use."""
        return list(dict.fromkeys(passage for statement in self for passage in statement.sources))

    @property
    def searches(self) -> int:
        """How many times the retriever was called."""
        return sum(step.query is not None for step in self.trace)

    def add(self, statement: Statement) -> Statement:
        """Append a statement, and return it with its offsets in this answer."""
        prefix = _prefix(statement, first=not self)
        start = len(prefix) + ((self[-1].end or len(self.text) - len(self.suffix)) if self else 0)
        place = {"prefix": prefix, "start": start, "end": start + len(statement.text)}
        self.append(statement.model_copy(update=place))
        return self[-1]

    def filter(self, threshold: float) -> "Answer":
        """A new answer of the statements with a confidence of `threshold` or more.

        Its text is well-formed: a table keeps its header, a heading or lead-in goes with all that
        stood under it, and a step that is left out leaves `[…]`. A declined answer stays as it is.
        """
        live = LiveFilter(threshold, Answer())
        live.finish(self)
        return live.kept

    def to_dict(self, *, compact: bool = False) -> dict[str, Any]:
        """The answer as JSON-ready values, which `from_dict` reads.

        Args:
            compact: Whether to list the passages once, in `sources`. A statement then has no
                `sources` of its own if they are those, and its evidence gives a place in that list.
        """
        fields = _Stored(statements=[], **vars(self)).model_dump(mode="json")
        if not compact:
            return {"text": self.text, **fields, "statements": [s.to_dict() for s in self]}
        places = {passage: place for place, passage in enumerate(self.sources)}
        statements = [_compacted(statement, places) for statement in self]
        sources = [passage.model_dump(mode="json") for passage in places]
        return {"text": self.text, **fields, "statements": statements, "sources": sources}

    def to_metadata(self) -> dict[str, Any]:
        """`to_dict` for a framework that keeps the text and usage itself; with `sources`."""
        fields = {k: v for k, v in self.to_dict().items() if k not in ("text", "usage")}
        return {**fields, "sources": [source.model_dump(mode="json") for source in self.sources]}

    def to_json(self) -> str:
        """The answer as one line of JSON, which `from_json` reads."""
        return json.dumps(self.to_dict())

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read what `to_dict` or `to_metadata` wrote."""
        try:
            stored = _Stored.model_validate(data)
        except ValidationError as error:
            raise InputError(
                f"Not a readable answer: {describe(error)}. Format versions up to "
                f"{FORMAT_VERSION} can be read here. Upgrade lovec for that of a newer release."
            ) from error
        return cls(**{name: value for name, value in stored if name != "format_version"})

    @classmethod
    def from_json(cls, data: str | bytes) -> Self:
        """Read what `to_json` wrote."""
        try:
            fields = json.loads(data)
        except ValueError as error:
            raise InputError(f"Not a readable answer: {error}") from error
        return cls.from_dict(fields)

    def _repr_html_(self) -> str:
        return to_html(self, self.prefixes, self.suffix)


class LiveFilter:
    """`Answer.filter` for statements that come one at a time.

    Args:
        threshold: The least confidence that passes.
        kept: An empty answer, in which the statements that pass are collected.
    """

    def __init__(self, threshold: float, kept: Answer) -> None:
        self.threshold, self.kept = check_threshold(threshold), kept
        self._seen = Answer()

    def offer(self, statement: Statement) -> list[Statement]:
        """The statements that can now be shown. A heading or lead-in waits for what follows it."""
        self._seen.append(statement)
        return self._release(self.threshold, None)

    def finish(self, whole: Answer) -> list[Statement]:
        """The last statements to show. `kept` gets the ending and the records of `whole`."""
        self._seen = self._seen or whole
        vars(self.kept).update({name: copy(value) for name, value in vars(whole).items()})
        return self._release(0 if whole.declined else self.threshold, whole.suffix)

    def _release(self, threshold: float, suffix: str | None) -> list[Statement]:
        passed, ending = keep_confident(self._seen, self._seen.prefixes, threshold, suffix)
        if suffix is not None:
            self.kept.suffix = ending
        return [self.kept.add(statement) for statement in passed[len(self.kept) :]]


def _compacted(statement: Statement, places: Mapping[Passage, int]) -> dict[str, Any]:
    evidence, exclude = statement.evidence, set()
    if statement.sources == tuple(places):
        exclude.add("sources")
    if evidence is None or evidence.passage not in places:
        return statement.model_dump(mode="json", exclude=exclude)
    fields = statement.model_dump(mode="json", exclude={*exclude, "evidence"})
    return {**fields, "evidence": {"quote": evidence.quote, "passage": places[evidence.passage]}}


def _expanded(fields: Mapping[str, Any], sources: Sequence[Passage]) -> dict[str, Any]:
    evidence = fields.get("evidence")
    if evidence and isinstance(evidence["passage"], int):
        evidence = {**evidence, "passage": sources[evidence["passage"]]}
    return {"sources": sources, **fields, "evidence": evidence}


def _prefix(statement: Statement, *, first: bool) -> str:
    if statement.prefix is not None:
        return statement.prefix
    return "" if first else " "
