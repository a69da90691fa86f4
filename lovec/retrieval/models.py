"""The model that the `lm`, `model` and `scorer` fields of an integration stand for."""

import threading
from pathlib import Path
from weakref import WeakKeyDictionary

from lovec.checkpoints.settings import PROBE
from lovec.errors import InputError
from lovec.model import ConfidenceLM, ScorerLike

_loaded: dict[tuple[str | None, str | None], ConfidenceLM] = {}
_rescored: WeakKeyDictionary[ConfidenceLM, dict[str, ConfidenceLM]] = WeakKeyDictionary()
_lock = threading.Lock()


def check_agreement(lm: ConfidenceLM, scorer: ScorerLike) -> None:
    """Refuse a `scorer` that contradicts that of `lm`."""
    if lm.settings.scorer not in (None, PROBE) and not _has(lm, scorer):
        raise InputError(
            f"`lm` already has the scorer {lm.settings.scorer!r}, and scorer= names another: "
            f"{scorer!r}. Choose it in one place."
        )


def find_model(lm: ConfidenceLM | None, model: str | None, scorer: ScorerLike) -> ConfidenceLM:
    """The writer with its scorer. What has a name is loaded once, for all who ask."""
    is_name = isinstance(scorer, str | None)
    with _lock:
        if lm is None:
            key = model, scorer if is_name else f"a {type(scorer).__qualname__}"
            if key not in _loaded:
                _loaded[key] = ConfidenceLM.from_pretrained(model, scorer=scorer)
            return _loaded[key] if is_name else _loaded[key].with_scorer(scorer)
        if _has(lm, scorer):
            return lm
        if not is_name:
            return lm.with_scorer(scorer)
        known = _rescored.setdefault(lm, {})
        return known.get(scorer) or known.setdefault(scorer, lm.with_scorer(scorer))


find_reader, with_scorer = find_model, ConfidenceLM.with_scorer


def _has(lm: ConfidenceLM, scorer: ScorerLike) -> bool:
    """Whether `lm` is scored so already."""
    own = lm.settings.scorer
    if not isinstance(scorer, str):
        return scorer in (None, lm.scorer, getattr(lm.scorer, "score", None)) or scorer is lm
    is_its_folder = own is not None and Path(scorer).expanduser().resolve() == Path(own)
    return scorer == (own or "tags") or is_its_folder or (own == PROBE and scorer == lm.name)
