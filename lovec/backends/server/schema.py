"""The shape of what an OpenAI-compatible server sends, as far as lovec reads it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic import ValidatorFunctionWrapHandler as Handler


def _or_none(value: object, check: Handler) -> object:
    try:
        return check(value)
    except ValidationError:
        return None


_Dispensable = WrapValidator(_or_none)
"""For a field whose loss changes no answer."""

_Text = Annotated[str, AfterValidator(lambda text: text.encode().decode())]
_Logprob = Annotated[float, Field(le=1e-3)] | None  # JSON has no minus infinity.


class _Sent(BaseModel):
    model_config = ConfigDict(strict=True)


_TEXT_PARTS = ("text", "output_text")


class _Part(_Sent):
    type: str
    text: Annotated[_Text | None, _Dispensable] = None

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if self.type in _TEXT_PARTS and self.text is None:
            raise ValueError("a text part has no text")
        return self


def text_of(content: str | list[_Part] | None) -> str:
    """The text, of which a server may send typed parts. Only some of those are the answer."""
    if isinstance(content, list):
        return "".join(part.text or "" for part in content if part.type in _TEXT_PARTS)
    return content or ""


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
    content: _Text | list[_Part] | None = None
    refusal: _Text | None = None
    tool_calls: list[CallPart] | None = None
    reasoning: Any = None
    reasoning_content: Any = None

    @property
    def text(self) -> str:
        """The part of the answer that it holds."""
        return text_of(self.content) or self.refusal or ""

    @property
    def thinks(self) -> bool:
        """Whether it holds a thought apart from the answer."""
        parts = self.content if isinstance(self.content, list) else []
        return bool(
            self.reasoning or self.reasoning_content or [p for p in parts if p.text is None]
        )


class _Alternative(_Sent):
    id: int | None = None
    token: str | None = None
    logprob: _Logprob


class _Position(_Sent):
    top_logprobs: list[_Alternative] | None = None


class Logprobs(_Sent):
    """llama.cpp fills in `content`, and vLLM `top_logprobs`."""

    content: list[_Position] | None = None
    top_logprobs: list[dict[str, _Logprob] | None] | None = None


class Choice(_Sent):
    """A reply's one choice, or a piece of it."""

    index: Literal[0] | None = None
    text: _Text | list[_Part] | None = None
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


class _Counts(_Sent):
    prompt_tokens: Annotated[NonNegativeInt | None, _Dispensable] = None
    completion_tokens: Annotated[NonNegativeInt | None, _Dispensable] = None


class Reply(_Sent):
    """A whole reply, or one event of a stream."""

    choices: Annotated[list[Choice], Field(max_length=1)] | None = None
    usage: Annotated[_Counts | None, _Dispensable] = None
    message: Any = None

    @model_validator(mode="after")
    def _is_no_error(self) -> Self:
        if self.message and not self.choices:
            raise ValueError(f"it has no choice, but the message {self.message}")
        return self

    @property
    def choice(self) -> Choice:
        return self.choices[0] if self.choices else Choice()


class _Meta(_Sent):
    n_ctx: Annotated[int | None, Field(ge=1)] = None


class Card(_Sent):
    """What a server tells of a model."""

    id: Annotated[str | None, _Dispensable] = None
    owned_by: Annotated[str | None, _Dispensable] = None
    parent: Annotated[str | None, _Dispensable] = None
    root: Annotated[str | None, _Dispensable] = None
    max_model_len: Annotated[int | None, Field(ge=1), _Dispensable] = None
    meta: Annotated[_Meta | None, _Dispensable] = None
