"""The fields that the LangChain and LlamaIndex classes share."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from lovec.errors import InputError, describe
from lovec.model import ConfidenceLM, shared_model
from lovec.retrieval.adaptive import (
    DEFAULT_CONTEXT_TOKENS,
    DEFAULT_MAX_SEARCHES,
    DEFAULT_THRESHOLD,
    AdaptiveRAG,
)
from lovec.retrieval.events import Retriever
from lovec.types.decoding import Decoding
from lovec.types.statement import check_threshold

_FOR_HOSTED_MODELS = {"api_key", "timeout", "max_retries", "streaming", "stream"}
"""Frameworks pass these to any model. They are ignored: a server's are set in `from_server`."""


class FrameworkOptions(BaseModel):
    """An `AdaptiveRAG` and its decoding options, under the names that frameworks use.

    Attributes:
        lm: The model. Without it, `model` is loaded at first use.
        model: A folder or Hub id. By default, the bundled adapter.
        max_tokens: `max_new_tokens`.

    The other fields are the arguments of `AdaptiveRAG` and of its `generate`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    lm: ConfidenceLM | None = Field(default=None, exclude=True)
    model: str | None = None
    threshold: float = DEFAULT_THRESHOLD
    max_searches: int = Field(default=DEFAULT_MAX_SEARCHES, ge=0)
    max_context_tokens: int = Field(default=DEFAULT_CONTEXT_TOKENS, ge=1)
    drop_unsure: bool = False
    max_tokens: int = Field(default=Decoding().max_new_tokens, ge=1)
    temperature: float = Field(default=0.0, ge=0)
    seed: int | None = None
    stop: list[str] | None = None

    def __init__(self, **fields: Any) -> None:
        fields = {name: value for name, value in fields.items() if value is not None}
        if isinstance(fields.get("stop"), str):
            fields["stop"] = [fields["stop"]]
        if "max_new_tokens" in fields:
            fields["max_tokens"] = fields.pop("max_new_tokens")
        if unknown := fields.keys() - type(self).model_fields.keys() - _FOR_HOSTED_MODELS:
            raise InputError(f"Unknown options: {', '.join(sorted(unknown))}.")
        try:
            super().__init__(**{k: v for k, v in fields.items() if k not in _FOR_HOSTED_MODELS})
        except ValidationError as error:
            raise InputError(f"Bad option. {describe(error)}") from error

    @field_validator("threshold", mode="before")
    @classmethod
    def _on_the_scale(cls, threshold: float) -> float:
        return check_threshold(threshold)

    @property
    def model_name(self) -> str:
        """The model's name, found without loading it."""
        return self.lm.name if self.lm is not None else self.model or "lovec"

    def load(self) -> ConfidenceLM:
        """The model, loaded if this is its first use."""
        return self.lm or shared_model(self.model)

    def prepare(
        self, retriever: Retriever | None, overrides: dict[str, Any]
    ) -> tuple[AdaptiveRAG, dict[str, Any]]:
        """What one call needs. `overrides` are the call's own values for any of the fields."""
        overrides = {name: value for name, value in overrides.items() if value is not None}
        if self.lm is not None and overrides.get("model", self.lm.name) != self.lm.name:
            raise InputError(f"Can't switch to {overrides['model']!r}: this object was given `lm`.")
        own = {name: getattr(self, name) for name in FrameworkOptions.model_fields}
        call = FrameworkOptions(**{**own, **overrides})
        rag = AdaptiveRAG(
            call.load(),
            retriever,
            call.threshold,
            max_searches=call.max_searches,
            max_context_tokens=call.max_context_tokens,
            drop_unsure=call.drop_unsure,
        )
        return rag, {
            "max_new_tokens": call.max_tokens,
            "temperature": call.temperature,
            "seed": call.seed,
            "stop": call.stop,
        }
