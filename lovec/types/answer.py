"""An answer: its statements, its layout, and how it came about."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from lovec.errors import InputError, describe
from lovec.types.display import to_html
from lovec.types.passage import Passage
from lovec.types.statement import Statement, check_threshold

FORMAT_VERSION = 2

_ADDED = {"kind", "spans", "evidence"}
_NOT_IN_VERSION_1: Any = {
    "declined": True,
    "handed_over": True,
    "tool_calls": True,
    "statements": {"__all__": _ADDED},
    "trace": {"__all__": {"draft": _ADDED, "result": _ADDED}},
}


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
    """

    model_config = ConfigDict(frozen=True)

    draft: Statement | None
    query: str | None = None
    passages: tuple[Passage, ...] = ()
    result: Statement | None
    kept: bool = False


class _Stored(BaseModel):
    format_version: int = FORMAT_VERSION
    statements: list[Statement]
    suffix: str = ""
    truncated: bool = False
    usage: Usage = Usage()
    trace: list[Step] = []
    declined: bool = False
    handed_over: bool = False
    tool_calls: list[dict[str, Any]] = []

    @field_validator("format_version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError(f"version {version} is from a newer release. Upgrade lovec")
        return version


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
    """

    declined = handed_over = False
    tool_calls: list[dict[str, Any]] = []  # noqa: RUF012 - For answers pickled without any.
    _read_as_version_1: _Stored | None = None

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
    ) -> None:
        super().__init__(statements)
        self.suffix = suffix
        self.truncated = truncated
        self.usage = usage or Usage()
        self.trace = list(trace)
        self.declined = declined
        self.handed_over = handed_over
        self.tool_calls = list(tool_calls)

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

    def add(self, statement: Statement, skipped: Sequence[Statement] = ()) -> Statement:
        """Append a statement, and return it with its offsets in this answer.

        Args:
            statement: The statement that comes next.
            skipped: Statements left out just before it. A line or paragraph break among them stays.
        """
        prefix = _prefix(statement, first=not self)
        if skipped:
            gaps = [prefix, *(_prefix(other, first=False) for other in skipped)]
            widest = max(gaps, key=lambda gap: (gap.count("\n"), len(gap)))
            prefix = widest if self else ""
        start = len(prefix) + ((self[-1].end or len(self.text) - len(self.suffix)) if self else 0)
        place = {"prefix": prefix, "start": start, "end": start + len(statement.text)}
        self.append(statement.model_copy(update=place))
        return self[-1]

    def filter(self, threshold: float) -> "Answer":
        """A new answer of the statements with confidence of `threshold` or more."""
        sieve = Sieve(threshold)
        for statement in self:
            sieve.offer(statement)
        return sieve.finish(self)

    def to_dict(self) -> dict[str, Any]:
        """The answer as JSON-ready values."""
        stored = _Stored(
            statements=self,
            suffix=self.suffix,
            truncated=self.truncated,
            usage=self.usage,
            trace=self.trace,
            declined=self.declined,
            handed_over=self.handed_over,
            tool_calls=self.tool_calls,
        )
        if stored == self._read_as_version_1:  # It stays readable by the release that wrote it.
            fields = stored.model_dump(mode="json", exclude=_NOT_IN_VERSION_1)
            return {"text": self.text, **fields, "format_version": 1}
        return {"text": self.text, **stored.model_dump(mode="json")}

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
                f"{FORMAT_VERSION} can be read here, and none of a newer release."
            ) from error
        answer = cls(**{name: value for name, value in stored if name != "format_version"})
        if stored.format_version == 1:
            answer._read_as_version_1 = stored.model_copy(update={"format_version": FORMAT_VERSION})
        return answer

    @classmethod
    def from_json(cls, data: str | bytes) -> Self:
        """Read what `to_json` wrote."""
        try:
            fields = json.loads(data)
        except ValueError as error:
            raise InputError(f"Not a readable answer: {error}") from error
        return cls.from_dict(fields)

    def _repr_html_(self) -> str:
        return to_html(self)


class Sieve:
    """Filters statements one at a time, with the same result as `Answer.filter`.

    Args:
        threshold: The least confidence that passes.
        into: An empty answer to collect the kept statements in.
    """

    def __init__(self, threshold: float, into: Answer | None = None) -> None:
        self.threshold = check_threshold(threshold)
        self.kept = Answer() if into is None else into
        self._skipped: list[Statement] = []

    def offer(self, statement: Statement) -> Statement | None:
        """The statement as placed among the kept ones, or None if it is left out."""
        if statement.confidence < self.threshold:
            self._skipped.append(statement)
            return None
        if statement.prefix and _has_words(statement.prefix):
            statement = statement.model_copy(update={"prefix": " " if self.kept else ""})
        skipped, self._skipped = self._skipped, []
        return self.kept.add(statement, skipped)

    def finish(self, whole: Answer) -> Answer:
        """The kept statements, with the ending and the records of the `whole` answer."""
        ends_alike = self.kept and not self._skipped and not _has_words(whole.suffix)
        self.kept.suffix = whole.suffix if ends_alike else ""
        self.kept.truncated, self.kept.usage = whole.truncated, whole.usage
        self.kept.declined, self.kept.handed_over = whole.declined, whole.handed_over
        self.kept.trace, self.kept.tool_calls = list(whole.trace), list(whole.tool_calls)
        return self.kept


def _has_words(layout: str) -> bool:
    """Whether layout holds unscored text (a `<think>` block), which no filter may let through."""
    return any(map(str.isalnum, layout))


def _prefix(statement: Statement, *, first: bool) -> str:
    if statement.prefix is not None:
        return statement.prefix
    return "" if first else " "
