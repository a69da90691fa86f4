"""The shape of what an OpenAI-compatible server sends, as far as lovec reads it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic import ValidatorFunctionWrapHandler as Handler

from lovec.types.answer import Usage


def _or_none(value: object, check: Handler) -> object:
    try:
        return check(value)
    except ValidationError:
        return None


_Dispensable = WrapValidator(_or_none)
"""Reads a malformed value as None. For fields whose loss changes no answer."""

_Logprob = Annotated[float, Field(le=1e-3)] | None  # JSON has no minus infinity.


class _Sent(BaseModel, strict=True):
    """Something that a server sent. No value is converted to another type."""


def text_of(content: str | list[dict[str, Any]] | None) -> str:
    """Return the text of a message's content: a string, or typed parts of which some are text."""
    if isinstance(content, list):
        return "".join(p["text"] for p in content if p["type"] in ("text", "output_text"))
    return content or ""


def _check_content(content: Any) -> Any:
    try:
        text_of(content).encode()
    except (KeyError, TypeError):
        raise ValueError("a part has no type, or a text part has no text") from None
    return content


_Content = Annotated[str | list[dict[str, Any]] | None, AfterValidator(_check_content)]


class _Function(_Sent):
    name: str | None = None
    arguments: str | None = None


class CallPart(_Sent, extra="allow"):
    """A piece of a tool call. Some servers add fields that they want back."""

    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: _Function | None = None


class _Delta(_Sent):
    content: _Content = None
    refusal: _Content = None
    tool_calls: list[CallPart] | None = None
    reasoning: Any = None
    reasoning_content: Any = None

    @property
    def text(self) -> str:
        """The answer's text in this delta."""
        return text_of(self.content) or text_of(self.refusal)

    @property
    def thinks(self) -> bool:
        """Whether this delta holds a thought, in a field or part of its own."""
        has_other_parts = isinstance(self.content, list) and self.content and not self.text
        return bool(self.reasoning or self.reasoning_content or has_other_parts)


class _Alternative(_Sent):
    id: int | None = None
    token: str | None = None
    logprob: _Logprob


class Logprobs(_Sent):
    """The likeliest tokens at the first position. llama.cpp lists them, and vLLM maps them."""

    listed: list[_Alternative] | None = Field(
        default=None, validation_alias=AliasPath("content", 0, "top_logprobs")
    )
    top_logprobs: list[dict[str, _Logprob] | None] | None = None


class Choice(_Sent):
    """A reply's one choice, or a piece of it."""

    index: Literal[0] | None = None
    text: _Content = None
    delta: _Delta | None = None
    message: Annotated[_Delta | None, _Dispensable] = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None
    error: Any = None

    @model_validator(mode="after")
    def _is_no_error(self) -> Self:
        if self.error:
            raise ValueError(f"it reports the error {self.error}")
        return self


class _Usage(Usage):
    input_tokens: NonNegativeInt = Field(0, validation_alias="prompt_tokens")
    output_tokens: NonNegativeInt = Field(0, validation_alias="completion_tokens")


class Reply(_Sent):
    """A whole reply, or one event of a stream."""

    choices: Annotated[list[Choice], Field(max_length=1)] | None = None
    usage: Annotated[_Usage | None, _Dispensable] = None
    message: Any = None

    @model_validator(mode="after")
    def _is_no_error(self) -> Self:
        if self.message and not self.choices:
            raise ValueError(f"it has no choice, but the message {self.message}")
        return self

    @property
    def choice(self) -> Choice:
        return self.choices[0] if self.choices else Choice()


class Card(_Sent):
    """What a server tells of a model."""

    id: Annotated[str | None, _Dispensable] = None
    owned_by: Annotated[str | None, _Dispensable] = None
    parent: Annotated[str | None, _Dispensable] = None
    root: Annotated[str | None, _Dispensable] = None
    window: Annotated[PositiveInt | None, _Dispensable] = Field(
        default=None, validation_alias=AliasChoices("max_model_len", AliasPath("meta", "n_ctx"))
    )
