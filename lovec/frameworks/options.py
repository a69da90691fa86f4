"""`FrameworkOptions`: the fields of lovec's classes for LangChain and LlamaIndex."""

import copy
import os
import pickle
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    computed_field,
    field_serializer,
    field_validator,
)

from lovec.errors import InputError, as_input_error
from lovec.loading.once import Once
from lovec.model import ConfidenceLM, default_model
from lovec.retrieval.adaptive import AdaptiveRAG
from lovec.retrieval.events import Retriever
from lovec.retrieval.settings import RetrievalOptions
from lovec.scorers.base import model_of
from lovec.text.prompts import Prompter
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage, to_passages

_CONNECTION_OPTIONS = ("api_key", "timeout", "max_retries")
"""Generic code passes these to any model. A server's are set in `from_server`."""

_REQUEST_FIELDS = ("response_format", "parallel_tool_calls")
"""Fields of a server's request that frameworks pass by name. They go into `extra_body`."""

_OBJECTS = ("lm", "scorer", "retriever", "fallback")
"""Fields that hold models, connections or code. Copies share them, and no dict can hold them."""

_by_name: dict[object, Once[ConfidenceLM]] = {}
_rescored: WeakKeyDictionary[ConfidenceLM, dict[str, Once[ConfidenceLM]]] = WeakKeyDictionary()


class FrameworkOptions(RetrievalOptions):
    """A model, its scorer, where its passages come from, and how it writes.

    The other fields are those of `RetrievalOptions`, the `fallback` of `AdaptiveRAG`, and the
    arguments of `ConfidenceLM.generate`, with `max_new_tokens` as `max_tokens`. None stands for a
    field's default.

    Attributes:
        lm: The model. Without it, `model` is loaded at first use.
        model: A name, folder or Hub id. By default, `lovec-3b`.
        scorer: As in `from_pretrained`. With `lm`, it takes the place of its own, here only.
        retriever: The framework's own kind, or a function from a query to passages.
        context: Passages to answer from: strings, passages, documents or nodes.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    retriever_type: ClassVar[tuple[type, ...]] = ()

    lm: ConfidenceLM | None = Field(default=None, exclude=True)
    model: str | None = None
    scorer: Any = None
    retriever: Any = Field(default=None, exclude=True)
    context: tuple[Passage, ...] = Field(default=(), repr=False)
    fallback: ConfidenceLM | AdaptiveRAG | None = Field(default=None, exclude=True)
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = None
    seed: int | None = None
    stop: list[str] | None = None
    tools: Sequence[Any] | None = None
    tool_choice: Any = None
    extra_body: dict[str, Any] | None = None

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
        if "max_new_tokens" in fields:
            fields["max_tokens"] = fields.pop("max_new_tokens")
        if named := {name: fields.pop(name) for name in _REQUEST_FIELDS if name in fields}:
            fields["extra_body"] = {**fields.get("extra_body", {}), **named}
        unused = ", ".join(n for n in _CONNECTION_OPTIONS if fields.pop(n, None) is not None)
        if unknown := fields.keys() - type(self).model_fields.keys():
            raise InputError(
                f"Unknown options: {', '.join(sorted(unknown))}. Fields for a server's request go "
                "in extra_body."
            )
        with as_input_error("Bad option."):
            super().__init__(**fields)
        Decoding.parse(self.decoding)
        if unused and self.lm is not None and getattr(self.lm.backend, "is_server", False):
            raise InputError(f"Pass {unused} to ConfidenceLM.from_server, which connects.")
        if unused:  # LangChain's standard tests require a model to accept them.
            warnings.warn(f"A model in this process has no use for {unused}.", stacklevel=2)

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

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @field_serializer("scorer")
    def _only_a_name(self, scorer: object) -> str | None:
        return scorer if isinstance(scorer, str) else None

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def not_stored(self) -> list[str]:
        """The fields that a dict can't hold, and that `from_dict` must be given again."""
        return [name for name in _OBJECTS if not isinstance(vars(self).get(name), str | None)]

    @property
    def model_name(self) -> str:
        """The model's name, found without loading it."""
        return self.lm.name if self.lm is not None else self.model or default_model(self.scorer)

    @property
    def decoding(self) -> dict[str, Any]:
        """The decoding options, as keyword arguments of `generate`."""
        values = {**vars(self), "max_new_tokens": self.max_tokens}
        return {name: values[name] for name in Decoding.model_fields}

    @property
    def calls_tools(self) -> bool:
        """Whether the writer can call tools. Only a server's can, so no model is loaded to tell."""
        return self.lm is not None and self.load().model.calls_tools

    def for_call(self, overrides: Mapping[str, Any]) -> "FrameworkOptions":
        """Return the options of one call, which may override any field but `retriever`."""
        given = {name: v for name, v in overrides.items() if v is not None and name != "stream"}
        if "retriever" in given:
            raise InputError("Give the retriever to the constructor. A call takes context=.")
        if self.lm is not None and given.get("model", self.lm.name) != self.lm.name:
            raise InputError(f"Can't switch to {given['model']!r}: this object was given `lm`.")
        own = {name: getattr(self, name) for name in FrameworkOptions.model_fields}
        body = {**(self.extra_body or {}), **given.get("extra_body", {})}
        return FrameworkOptions(**{**own, "retriever": None, **given, "extra_body": body})

    def load(self) -> ConfidenceLM:
        """Return the model with its scorer. What has a name is loaded once, for all who ask."""
        lm, scorer, is_name = self.lm, self.scorer, isinstance(self.scorer, str | None)
        if lm is None:
            load = Once(partial(ConfidenceLM.from_pretrained, self.model, scorer=scorer))
            lm = _by_name.setdefault((self.model, scorer if is_name else type(scorer)), load)()
        # A copy of `lm` would miss its later calibration, so its own scorer gives `lm` itself.
        own = [lm.scorer, lm.settings.scorer or "tags", lm.settings.has_probe and lm.name]
        if scorer is None or scorer in own or (is_name and self.lm is None):
            return lm
        rescore = Once(partial(copy.copy(lm).with_scorer, scorer))  # It must not keep `lm` alive.
        return _rescored.setdefault(lm, {}).setdefault(scorer, rescore)() if is_name else rescore()

    def rag(self, retriever: Retriever | None) -> AdaptiveRAG:
        """Return an `AdaptiveRAG` with these options and a retriever. Its writer is loaded now."""
        rag = AdaptiveRAG.from_options(self.load(), retriever, self, self.fallback)
        _ = rag.lm.model
        return rag

    def smallest_window(self) -> tuple[int | None, Prompter]:
        """Return the smaller context window of the writer and the scorer, and its token counter.

        The window is None if neither is known, as with most hosted models.
        """
        lm = self.load()
        known = [
            (model.backend.context_window, model.prompter)
            for model in (model_of(lm.scorer), lm.model)
            if model is not None and model.backend.context_window
        ]
        return min(known, key=itemgetter(0)) if known else (None, lm.prompter)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        shared = {id(value): value for value in map(vars(self).get, self.not_stored)}
        return super().__deepcopy__({**(memo or {}), **shared})

    def __getstate__(self) -> dict[str, Any]:
        """Refuse to pickle only a part. LlamaIndex would delete the rest, from the original too."""
        for name in [*self.not_stored, *vars(self).keys() - set(_OBJECTS)]:
            try:
                pickle.dumps(vars(self)[name])
            except Exception as error:
                raise InputError(
                    f"This object can't be pickled, because of its `{name}`. Build "
                    f"it in each process, or give `model` and `scorer` by name. The cause: {error}"
                ) from error
        return BaseModel.__getstate__(self)
