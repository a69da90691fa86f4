"""What a request may hold. No field of it chooses a model, a file or a URL."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from lovec.cli.server.errors import ApiError
from lovec.text.prompts import Messages, to_messages

_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "tools": (),
    "functions": (),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "audio": (),
    "logprobs": (),
    "top_logprobs": (),
    "logit_bias": (),
    "web_search_options": (),
}
"""Fields that would change what a reply is, each with the values that ask for nothing."""


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else [] if value is None else value


_Texts = Annotated[list[str], BeforeValidator(_as_list)]


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str = ""
    tool_calls: list[Any] | None = Field(default=None, max_length=0)

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: object) -> object:
        if not isinstance(content, list):
            return "" if content is None else content
        texts = [part.get("text") if isinstance(part, dict) else None for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("only parts of the type 'text' are supported")
        return "\n".join(map(str, texts))


def _to_chat(messages: list[Message]) -> Messages:
    return to_messages(
        [{"role": m.role.replace("developer", "system"), "content": m.content} for m in messages]
    )


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Fields that are neither here nor unsupported, such as `model` and `user`, are ignored."""

    messages: list[Message]
    context: _Texts = []
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    seed: int | None = None
    stop: _Texts = Field(default=[], max_length=16)

    @model_validator(mode="before")
    @classmethod
    def _is_supported(cls, fields: Any) -> Any:
        for name, harmless in _UNSUPPORTED.items() if isinstance(fields, dict) else ():
            if fields.get(name) and fields[name] not in harmless:
                message = f"`{name}` is not supported: this server writes one answer, in prose."
                raise ApiError(400, message, "unsupported_parameter", name)
        return fields

    @property
    def chat(self) -> Messages:
        return _to_chat(self.messages)

    def decoding(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The options of `generate`. The server's `max_new_tokens` is the most as well."""
        most = defaults["max_new_tokens"]
        temperature = defaults["temperature"] if self.temperature is None else self.temperature
        return {
            "max_new_tokens": min(self.max_completion_tokens or self.max_tokens or most, most),
            "temperature": temperature,
            "seed": None if self.seed is None else self.seed % 2**62,
            "stop": [text for text in self.stop if text],
        }


class ScoreRequest(BaseModel, extra="forbid"):
    """A text to score, and the `question` or the `messages` that it answers."""

    text: str | list[str]
    question: str | None = None
    messages: list[Message] | None = None
    context: _Texts = []
    model: str | None = None

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if (self.question is None) == (self.messages is None):
            raise ValueError("give either `question` or `messages`")
        return self

    @property
    def chat(self) -> Messages:
        return to_messages(self.question or "") if not self.messages else _to_chat(self.messages)
