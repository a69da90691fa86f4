"""The fields that the LangChain and LlamaIndex classes share."""

import copy
import os
import pickle
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
)

from lovec.errors import InputError, describe
from lovec.model import ConfidenceLM
from lovec.retrieval.adaptive import (
    DEFAULT_CONTEXT_TOKENS,
    DEFAULT_MAX_SEARCHES,
    DEFAULT_THRESHOLD,
    AdaptiveRAG,
)
from lovec.retrieval.events import Retriever
from lovec.retrieval.models import check_agreement, find_model
from lovec.retrieval.settings import DECLINE_MESSAGE
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage, to_passages
from lovec.types.statement import check_threshold

_FOR_HOSTED_MODELS = {"api_key", "timeout", "max_retries", "streaming", "stream"}
"""Frameworks pass these to any model. They are ignored: a server's are set in `from_server`."""

_OBJECTS = ("lm", "scorer", "retriever", "fallback")
"""Fields that hold models, connections or code. Copies share them, and no dict can hold them."""

_DECODING = {name: name for name in Decoding.model_fields} | {"max_new_tokens": "max_tokens"}
"""The name here of each field of `Decoding`."""

_definitions: dict[str, Any] = {
    _DECODING[name]: (field.rebuild_annotation(), field.default)
    for name, field in Decoding.model_fields.items()
} | {"stop": (list[str] | None, None)}
if TYPE_CHECKING:  # A base of unknown type would spoil the types of users' chains.

    class _DecodingFields(BaseModel):
        max_tokens: int = 256
        temperature: float = 0.0
        seed: int | None = None
        stop: list[str] | None = None
        tools: Sequence[Any] = ()
        tool_choice: Any = None

else:
    _DecodingFields = create_model("DecodingFields", **_definitions)


class NoToolsError(InputError, NotImplementedError):
    """The writer calls no tools. Frameworks expect a `NotImplementedError` then."""


class ModelOptions(BaseModel):
    """A model, its scorer, and where its passages come from.

    Attributes:
        lm: The model. Without it, `model` is loaded at first use.
        model: A name, folder or Hub id. By default, the bundled adapter.
        scorer: As in `from_pretrained`. With `lm`, it takes the place of its tags or probe.
        retriever: The framework's own kind, or a function from a query to passages.
        context: Strings, passages, documents or nodes.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    retriever_type: ClassVar[tuple[type, ...]] = ()

    lm: ConfidenceLM | None = Field(default=None, exclude=True)
    model: str | None = None
    scorer: Any = None
    retriever: Any = Field(default=None, exclude=True)
    context: tuple[Passage, ...] = Field(default=(), repr=False)

    def __init__(self, **fields: Any) -> None:
        fields = {name: value for name, value in fields.items() if value is not None}
        lost = [name for name in fields.pop("not_stored", ()) if name not in fields]
        if lost == ["retriever"]:
            warnings.warn("No dict holds a retriever, so this copy has none.", stacklevel=2)
        elif lost:
            raise InputError(
                f"This was saved from an object with {' and '.join(lost)}, which no dict can hold. "
                f"Pass {', '.join(f'{name}=' for name in lost)} along with it."
            )
        if unknown := fields.keys() - type(self).model_fields.keys() - _FOR_HOSTED_MODELS:
            raise InputError(f"Unknown options: {', '.join(sorted(unknown))}.")
        try:
            super().__init__(**{k: v for k, v in fields.items() if k not in _FOR_HOSTED_MODELS})
        except ValidationError as error:
            raise InputError(f"Bad option. {describe(error)}") from error
        if self.lm is not None:
            check_agreement(self.lm, self.scorer)

    @field_validator("model", "scorer", mode="before")
    @classmethod
    def _path_as_name(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("retriever")
    @classmethod
    def _can_search(cls, retriever: object) -> object:
        if not (callable(retriever) or isinstance(retriever, cls.retriever_type)):
            kinds = "".join(f"a {kind.__name__} or " for kind in cls.retriever_type)
            raise ValueError(
                f"must be {kinds}a function of a query, not {type(retriever).__name__}. An index "
                "or a vector store gives one with as_retriever()"
            )
        return retriever

    @field_validator("context", mode="before")
    @classmethod
    def _as_passages(cls, context: object) -> tuple[Passage, ...]:
        if isinstance(context, list | tuple):  # They are dicts in what `model_dump` wrote.
            context = type(context)(
                Passage.model_validate(item) if isinstance(item, dict) else item for item in context
            )
        return to_passages(context)

    @field_serializer("scorer")
    def _only_a_name(self, scorer: object) -> str | None:
        return scorer if isinstance(scorer, str) else None

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def not_stored(self) -> list[str]:
        """What a dict of the fields lacks, and must be given again to whoever reads it."""
        return [name for name in _OBJECTS if not isinstance(vars(self).get(name), str | None)]

    @property
    def model_name(self) -> str:
        """The model's name, found without loading it."""
        return self.lm.name if self.lm is not None else self.model or "lovec"

    def load(self) -> ConfidenceLM:
        """The model with its scorer, loaded if this is their first use."""
        return find_model(self.lm, self.model, self.scorer)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        memo = {} if memo is None else memo
        memo.update({id(value): value for value in map(vars(self).get, self.not_stored)})
        other = copy.copy(self)
        vars(other).update(copy.deepcopy(vars(self), memo))
        return other

    def __getstate__(self) -> dict[str, Any]:
        """All or nothing. LlamaIndex's own deletes what it can't pickle, from the original too."""
        for name in [*self.not_stored, *vars(self).keys() - set(_OBJECTS)]:
            try:
                pickle.dumps(vars(self)[name])
            except Exception as error:
                raise InputError(
                    f"This object can't be pickled, because of its `{name}`. Build "
                    f"it in each process, or give `model` and `scorer` by name. The cause: {error}"
                ) from error
        return BaseModel.__getstate__(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = type(self).model_fields  # An earlier release had fewer.
        added = {name: fields[name].default for name in fields.keys() - state["__dict__"].keys()}
        BaseModel.__setstate__(self, {**state, "__dict__": added | state["__dict__"]})


class FrameworkOptions(ModelOptions, _DecodingFields):
    """An `AdaptiveRAG` and its decoding options, under the names that frameworks use.

    It has the fields of `ModelOptions`, those of `Decoding` (`max_new_tokens` as `max_tokens`),
    and the arguments of `AdaptiveRAG`.
    """

    threshold: float = DEFAULT_THRESHOLD
    max_searches: int = Field(default=DEFAULT_MAX_SEARCHES, ge=0)
    max_context_tokens: int = Field(default=DEFAULT_CONTEXT_TOKENS, ge=1)
    drop_unsure: bool = False
    grounded: bool = False
    decline_message: str = DECLINE_MESSAGE
    fallback: ConfidenceLM | AdaptiveRAG | None = Field(default=None, exclude=True)

    def __init__(self, **fields: Any) -> None:
        given = {}
        for name, here in _DECODING.items():
            for value in (fields.pop(here, None), fields.pop(name, None)):
                if value is not None:
                    given[name] = value
        try:
            decoding = Decoding.parse(given)
        except InputError as error:
            raise InputError(str(error).replace("max_new_tokens", "max_tokens")) from None
        super().__init__(**fields, **{_DECODING[name]: getattr(decoding, name) for name in given})

    @field_validator("threshold", mode="before")
    @classmethod
    def _on_the_scale(cls, threshold: float) -> float:
        return check_threshold(threshold)

    @property
    def decoding(self) -> dict[str, Any]:
        """The decoding options, as `generate` takes them."""
        return {name: getattr(self, here) for name, here in _DECODING.items()}

    @property
    def calls_tools(self) -> bool:
        """Whether the writer does. Only a server's can, so no local model is loaded to tell."""
        return self.lm is not None and self.load().model.calls_tools

    def require_tools(self) -> None:
        """Say why the writer calls no tools, if it does not."""
        if not self.calls_tools:
            raise NoToolsError(
                f"{self.model_name} calls no tools: that takes a chat API which is asked for no "
                "tags. Pass lm=ConfidenceLM.from_server(url, model, scorer=...)."
            )

    def for_call(self, overrides: dict[str, Any]) -> "FrameworkOptions":
        """The options of one call, which may have its own values for any field but `retriever`."""
        overrides = {name: value for name, value in overrides.items() if value is not None}
        if "retriever" in overrides:
            raise InputError("Give the retriever to the constructor. A call takes context=.")
        if self.lm is not None and overrides.get("model", self.lm.name) != self.lm.name:
            raise InputError(f"Can't switch to {overrides['model']!r}: this object was given `lm`.")
        own = {name: getattr(self, name) for name in FrameworkOptions.model_fields}
        return FrameworkOptions(**{**own, "retriever": None, **overrides})

    def prepare(
        self, retriever: Retriever | None, overrides: dict[str, Any]
    ) -> tuple[AdaptiveRAG, dict[str, Any]]:
        """What one call needs: who answers, and the keyword arguments of its `stream`."""
        call = self.for_call(overrides)
        searches = call.max_searches
        if retriever is None and call.tools:  # The passages that a scorer needs come from them.
            retriever, searches = lambda query: (), 0
        rag = AdaptiveRAG(
            call.load(),
            retriever,
            call.threshold,
            max_searches=searches,
            max_context_tokens=call.max_context_tokens,
            drop_unsure=call.drop_unsure,
            grounded=call.grounded,
            decline_message=call.decline_message,
            fallback=call.fallback,
        )
        return rag, {"context": call.context, **call.decoding}
