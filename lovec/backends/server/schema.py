"""The shape of what an OpenAI-compatible server sends, as far as lovec reads it.

The models are strict, so that a value of the wrong type is an error and never lost in silence.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    NonNegativeInt,
    OnErrorOmit,
    PositiveInt,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic import ValidatorFunctionWrapHandler as Handler

from lovec.types.answer import Usage


def _or_none(value: object, check: Handler) -> object:
    """Read a malformed value as None. For fields whose loss changes no answer."""
    try:
        return check(value)
    except ValidationError:
        return None


def text_of(content: str | list[dict[str, Any]] | None) -> str:
    """Return the text of a message's content: a string, or typed parts of which some are text."""
    if isinstance(content, list):
        return "".join(p["text"] for p in content if p["type"] in ("text", "output_text"))
    return content or ""


def _check_content(content: Any) -> Any:
    text_of(content).encode()  # It raises for a part without text, or half a surrogate pair.
    return content


_Content = Annotated[str | list[dict[str, Any]] | None, AfterValidator(_check_content)]


class _Function(BaseModel, strict=True):
    name: str | None = None
    arguments: str | None = None


class CallPart(BaseModel, strict=True, extra="allow"):
    """A piece of a tool call. Some servers add fields that they want back."""

    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class Delta(BaseModel, strict=True, extra="allow"):
    """A piece of a chat's reply."""

    content: _Content = None
    refusal: _Content = None
    tool_calls: list[CallPart] | None = None

    @property
    def text(self) -> str:
        """The answer's text in this delta."""
        return text_of(self.content) or text_of(self.refusal)

    @property
    def thinks(self) -> bool:
        """Whether this delta holds a thought, in a field or part of its own."""
        fields = [getattr(self, name, None) for name in ("reasoning", "reasoning_content")]
        return any(fields) or bool(self.content and not self.text)


class Choice(BaseModel, strict=True):
    """A reply's one choice, or a piece of it."""

    index: Literal[0] | None = None
    text: _Content = None
    delta: Delta | None = None
    message: Annotated[Delta | None, WrapValidator(_or_none)] = None
    finish_reason: str | None = None
    error: Any = None

    @property
    def said(self) -> Delta:
        """The delta of a chat's stream. Text that stands elsewhere would be lost, so it raises."""
        if not self.delta and (self.text or (self.message and self.message.text)):
            raise ValueError("it sent text outside a stream's field 'delta'")
        return self.delta or Delta()


class _Usage(Usage):
    input_tokens: NonNegativeInt = Field(0, validation_alias="prompt_tokens")
    output_tokens: NonNegativeInt = Field(0, validation_alias="completion_tokens")


class Reply(BaseModel, strict=True):
    """A whole reply, or one event of a stream."""

    choices: Annotated[list[Choice], Field(max_length=1)] | None = None
    usage: Annotated[_Usage | None, WrapValidator(_or_none)] = None
    message: Any = None

    @model_validator(mode="after")
    def _is_no_error(self) -> Self:
        if error := self.choice.error if self.choices else self.message:
            raise ValueError(f"it reports the error {error}")
        return self

    @property
    def choice(self) -> Choice:
        return self.choices[0] if self.choices else Choice()


class Card(BaseModel):
    """What a server tells of a model."""

    id: str = ""
    owned_by: str | None = None
    parent: str | None = None
    root: str | None = None
    window: Annotated[PositiveInt | None, WrapValidator(_or_none)] = Field(
        default=None, validation_alias=AliasChoices("max_model_len", AliasPath("meta", "n_ctx"))
    )


class Listing(BaseModel):
    """The reply of `/models`, without the cards that can't be read."""

    data: list[OnErrorOmit[Card]]
