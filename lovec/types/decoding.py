"""The options that steer how an answer is written."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from lovec.errors import InputError, describe
from lovec.types.tools import Tool

DecodingOptions: TypeAlias = dict[str, Any]
"""The fields of `Decoding`, as a caller gives them."""


class Decoding(BaseModel):
    """The decoding options: the keyword arguments of `generate`, and what an engine is given.

    Attributes:
        max_new_tokens: The most tokens of prose. Tags are not counted, except by chat APIs.
        temperature: 0 is greedy; more samples.
        seed: Makes sampling repeatable.
        stop: Strings that end the answer, and are left out of it.
        tools: What the model may call, in OpenAI's form. Only for a chat API with a scorer.
        tool_choice: Whether it must call one, or which.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_new_tokens: int = Field(default=256, ge=1)
    temperature: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    seed: int | None = Field(default=None, ge=0, lt=2**62)
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    tools: tuple[Tool, ...] = Field(default=(), exclude=True)  # A dump is the key of old caches.
    tool_choice: Literal["auto", "none", "required"] | Tool | None = Field(
        default=None, exclude=True
    )

    @property
    def max_tokens(self) -> int:
        """`max_new_tokens`, as servers and frameworks call it."""
        return self.max_new_tokens

    @field_validator("stop", "tools", mode="before")
    @classmethod
    def _as_many(cls, given: object) -> object:
        return (given,) if isinstance(given, str) else given or ()

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """Check a caller's keyword arguments."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise InputError(f"Bad decoding option. {describe(error)}") from error
