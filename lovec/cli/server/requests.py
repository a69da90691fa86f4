"""What a request may hold. No field of it chooses a model, a file or a URL."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveInt, model_validator

from lovec.backends.view import Model
from lovec.cli.server.errors import ApiError
from lovec.cli.server.replies import ADDED_FIELDS, Json, without_additions
from lovec.errors import InputError
from lovec.text.prompts import Messages, to_messages

LOCAL_TOKENS = 1024
"""The default and the most for an answer of a local model, unless `--max-new-tokens` is given."""

_LIMITS = ("max_completion_tokens", "max_tokens")
_ONLY_FORWARDED: dict[str, object] = {
    "n": 1,
    "response_format": {"type": "text"},
    "modalities": ["text"],
    **dict.fromkeys(["functions", "audio", "logprobs", "top_logprobs", "web_search_options"]),
}
"""Fields that lovec can't follow when it writes the answer, each with the value that is a no-op."""

_Limit = Annotated[PositiveInt | None, BeforeValidator(lambda v: None if v == -1 else v)]
"""llama.cpp's and LM Studio's clients send -1 for no limit."""


def _to_chat(messages: list[Json]) -> Messages:
    """Return OpenAI's messages as a checked chat, with each one's text parts joined."""
    return to_messages([{**m, "content": _text_of(m.get("content"))} for m in messages])


def _text_of(content: Any) -> Any:
    if not isinstance(content, list):
        return content or ""
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise InputError("Only parts of the type 'text' are supported in a message.")
    return "\n".join(part["text"] for part in content)


def _clean(message: Json) -> Json:
    """Take out of an earlier reply what lovec added to it, since clients send it back whole."""
    if message.get("role") != "assistant":
        return message
    if isinstance(message.get("content"), str):
        message["content"] = without_additions(message["content"])
    return {name: value for name, value in message.items() if name not in ADDED_FIELDS}


_Messages = list[Annotated[Json, AfterValidator(_clean)]]


class _Request(BaseModel):
    context: str | list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_strict_json(cls, body: Any) -> Any:
        """Python's parser lets NaN and half a surrogate pair through, which no server takes."""
        json.dumps(body, allow_nan=False, ensure_ascii=False, default=str).encode()
        return body


class ChatRequest(_Request, extra="allow"):
    """OpenAI's chat request, with lovec's `context` and `mark_below`. Other fields are kept."""

    messages: _Messages
    mark_below: float | None = Field(default=None, ge=0, le=1)
    stream: bool | None = None
    stream_options: Json | None = None
    max_tokens: _Limit = None
    max_completion_tokens: _Limit = None
    temperature: float | None = None
    seed: int | None = None
    stop: str | Annotated[list[str], Field(max_length=64)] | None = None

    @property
    def chat(self) -> Messages:
        """The messages as text. It raises `InputError` if they hold more, or no question."""
        return _to_chat(self.messages)

    def forwarded(self, defaults: Mapping[str, Any]) -> Json:
        """Return the request as it goes to a server.

        Args:
            defaults: The `temperature` and `max_new_tokens` that flags set. The last is a cap too.
        """
        body = self.model_dump(exclude_unset=True, exclude={"model", "context", "mark_below"})
        most = defaults.get("max_new_tokens")
        limits = {n: v for n in _LIMITS if (v := body.pop(n, None))}
        if most:
            limits = {n: min(v, most) for n, v in limits.items()} or {"max_tokens": most}
        temperature = defaults.get("temperature") if self.temperature is None else self.temperature
        return {**body, **limits, "temperature": temperature}

    def options(self, defaults: Mapping[str, Any], model: Model) -> Json:
        """Return the keyword arguments of `generate`, or raise for what `model` can't do."""
        limit = {"max_new_tokens": LOCAL_TOKENS} if model.continues_answers else {}
        body = self.forwarded({**limit, **defaults})
        is_server = getattr(model.backend, "is_server", False)
        if body.get("tool_choice") == "none" and not model.calls_tools:
            body["tools"] = None
        refused = {
            **_ONLY_FORWARDED,
            **({} if model.calls_tools else {"tools": None}),
            **({} if is_server else {"logit_bias": None}),
        }
        for name, harmless in refused.items():
            if (value := body.pop(name, None)) and value != harmless:
                message = f"`{name}` is not supported: this server writes one answer, in prose."
                raise ApiError(400, message, "unsupported_parameter", name)
        stops = self.stop if isinstance(self.stop, list) else [self.stop]
        used = {*ChatRequest.model_fields, "tools", "tool_choice"}
        return {
            "max_new_tokens": body.get("max_completion_tokens", body.get("max_tokens")),
            "temperature": body["temperature"],
            "seed": None if self.seed is None else self.seed % 2**62,
            "stop": [stop for stop in stops if stop],
            "tools": body.get("tools"),
            "tool_choice": body.get("tool_choice") if body.get("tools") else None,
            "extra_body": {n: v for n, v in body.items() if n not in used} if is_server else None,
        }


class ScoreRequest(_Request, extra="forbid"):
    """A text to score, and the `question` or the `messages` that it answers."""

    text: str | list[str]
    question: str | None = None
    messages: _Messages | None = None
    model: str | None = None

    @property
    def chat(self) -> Messages:
        """The question or the messages, as a checked chat."""
        if (self.question is None) == (self.messages is None):
            raise InputError("Give either `question` or `messages`.")
        return _to_chat(self.messages or [{"role": "user", "content": self.question}])
