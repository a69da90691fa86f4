"""The model that the `lm`, `model` and `scorer` fields of an integration stand for."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

from lovec.backends.base import Backend
from lovec.backends.view import Model
from lovec.checkpoints.settings import PROBE, Settings
from lovec.errors import InputError
from lovec.loading.scorers import NAMES, Choice
from lovec.model import ConfidenceLM, ScorerLike, shared_model
from lovec.scorers.running import Borrowed
from lovec.text.prompts import Prompter

Key = TypeVar("Key")

_NO_WRITER = ConfidenceLM(
    cast(Backend, None), Prompter(Settings(trained=False), None), "lovec", origin=["no writer"]
)
_rescored: WeakKeyDictionary[ConfidenceLM, dict[str, ConfidenceLM]] = WeakKeyDictionary()
_loaded: dict[tuple[str | None, str | None], ConfidenceLM] = {}
_lock = threading.Lock()


def check_agreement(lm: ConfidenceLM, scorer: ScorerLike) -> None:
    """Refuse a `scorer` that contradicts that of `lm`."""
    if lm.settings.scorer not in (None, PROBE) and not _has(lm, scorer):
        raise InputError(
            f"`lm` already has the scorer {lm.settings.scorer!r}, and scorer= names another: "
            f"{scorer!r}. Choose it in one place."
        )


def find_model(lm: ConfidenceLM | None, model: str | None, scorer: ScorerLike) -> ConfidenceLM:
    """The writer with its scorer. Each is loaded once, for all who ask."""
    if lm is not None:
        return lm if _has(lm, scorer) else with_scorer(lm, scorer)
    if scorer is None or isinstance(scorer, str):
        return shared_model(model, scorer)
    key = model, _choose(scorer).name  # Saved settings may go only with this kind of object.
    first = _once(_loaded, key, lambda: ConfidenceLM.from_pretrained(model, scorer=scorer))
    return with_scorer(first, scorer)


def find_reader(lm: ConfidenceLM | None, model: str | None, scorer: ScorerLike) -> ConfidenceLM:
    """`find_model`, for `tag` alone: no writer is loaded for a scorer that needs none."""
    needs_writer = scorer is None or (scorer in NAMES and scorer != "evidence")
    if lm is None and model is None and not needs_writer:
        lm = _NO_WRITER
    return find_model(lm, model, scorer)


def with_scorer(lm: ConfidenceLM, scorer: ScorerLike) -> ConfidenceLM:
    """A model with the weights or the server of `lm`, and another scorer. `lm` stays as it is."""
    if isinstance(scorer, str):
        return _once(_rescored.setdefault(lm, {}), scorer, lambda: _build(lm, scorer))
    return _build(lm, scorer)


def _build(lm: ConfidenceLM, scorer: ScorerLike) -> ConfidenceLM:
    choice = _choose(scorer)
    prompter = lm.prompter.changed(**dict(choice.apply(lm.settings)))
    built = choice.build(Model(lm.backend, prompter, prompter.settings.writes_tags))
    origin = [lm.fingerprint, *choice.fingerprint()]
    return ConfidenceLM(lm.backend, prompter, lm.name, origin=origin, scorer=built)


def _choose(scorer: ScorerLike) -> Choice:
    if isinstance(scorer, ConfidenceLM):
        scorer = Borrowed(scorer.scorer, scorer.settings.calibrator)
    return Choice.find(scorer)


def _has(lm: ConfidenceLM, scorer: ScorerLike) -> bool:
    """Whether `lm` is scored so already."""
    own = lm.settings.scorer
    if not isinstance(scorer, str):
        return scorer in (None, lm.scorer, getattr(lm.scorer, "score", None)) or scorer is lm
    is_its_folder = own is not None and Path(scorer).expanduser().resolve() == Path(own)
    return scorer == (own or "tags") or is_its_folder or (own == PROBE and scorer == lm.name)


def _once(
    known: dict[Key, ConfidenceLM], key: Key, load: Callable[[], ConfidenceLM]
) -> ConfidenceLM:
    if key not in known:
        with _lock:
            known[key] = known.get(key) or load()
    return known[key]
