"""The options that steer how an answer is written."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

from lovec.errors import as_input_error
from lovec.types.tools import Tool


class Decoding(BaseModel):
    """The decoding options: the keyword arguments of `generate`, and what an engine is given.

    Attributes:
        max_new_tokens: The most tokens of prose and thoughts. Tags count only on a chat API.
            If it is not given, a chat API is sent no limit, and a model that thinks gets 8,192.
        temperature: 0 is greedy; more samples.
        seed: Makes sampling repeatable.
        stop: Strings that end the answer, and are left out of it.
        tools: What the model may call, in OpenAI's form. Only for a chat API.
        tool_choice: Whether it must call one, or which.
        extra_body: Any other fields of a server's request, such as `top_p` or `response_format`.
            They are sent unchanged and override lovec's. None removes a field.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_new_tokens: int = Field(default=256, ge=1)
    temperature: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    seed: int | None = Field(default=None, ge=0, lt=2**62)
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] | Tool | None = None
    extra_body: dict[str, JsonValue] = {}

    @property
    def has_limit(self) -> bool:
        """Whether the caller named `max_new_tokens`."""
        return "max_new_tokens" in self.model_fields_set

    @property
    def given(self) -> dict[str, Any]:
        """The options that the caller named, as keyword arguments of `generate`."""
        return self.model_dump(exclude_unset=True)

    @property
    def wants_json(self) -> bool:
        """Whether `response_format` asks for JSON, which has no sentences to score."""
        wanted = self.extra_body.get("response_format")
        return isinstance(wanted, dict) and wanted.get("type") != "text"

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
        """Check a caller's keyword arguments. None stands for one that was not given."""
        with as_input_error("Bad decoding option."):
            return cls.model_validate({name: v for name, v in options.items() if v is not None})

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """`parse`, for the decoding options among a function's other arguments."""
        return cls.parse({name: arguments.get(name) for name in cls.model_fields})
