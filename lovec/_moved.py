"""Keeps the module paths and names of earlier releases working."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MODULES = {
    "lovec.answer": "lovec.types.answer",
    "lovec.batch": "lovec.generation.batch",
    "lovec.candidates": "lovec.text.candidates",
    "lovec.checkpoint": "lovec.checkpoints.checkpoint",
    "lovec.curves": "lovec.training.curves",
    "lovec.decoding": "lovec.types.decoding",
    "lovec.display": "lovec.types.display",
    "lovec.distributions": "lovec.probing.distributions",
    "lovec.evaluation.luq": "lovec.scorers.luq",
    "lovec.guarantee": "lovec.calibration.guarantee",
    "lovec.judges.evidence": "lovec.text.quotes",
    "lovec.judges.features": "lovec.scorers.features",
    "lovec.judges.nli": "lovec.scorers.nli",
    "lovec.options": "lovec.retrieval.options",
    "lovec.passages": "lovec.retrieval.passages",
    "lovec.prompts": "lovec.text.prompts",
    "lovec.rated": "lovec.types.rated",
    "lovec.records": "lovec.types.records",
    "lovec.scanner": "lovec.text.scanner",
    "lovec.segments": "lovec.text.segments",
    "lovec.sentences": "lovec.text.sentences",
    "lovec.settings": "lovec.checkpoints.settings",
    "lovec.statement": "lovec.types.statement",
    "lovec.streams": "lovec.generation.streams",
    "lovec.tagging": "lovec.generation.loop",
    "lovec.tags": "lovec.text.tags",
    "lovec.turn": "lovec.generation.draft",
    "lovec.writer": "lovec.generation.writer",
}
_NAMES = {"lovec.judges.evidence": {"Evidence": "Quotes"}}


def earlier_module(name: str) -> ModuleType:
    """`lovec.NAME`, which `import lovec` alone made available when it had that path."""
    if f"lovec.{name}" not in _MODULES:
        raise AttributeError(f"module 'lovec' has no attribute {name!r}")
    return import_module(f"lovec.{name}")


class _Importer:
    """Gives the very module under its earlier path, loaded only when that is asked for."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        module = sys.modules[stand_in.__name__] = import_module(_MODULES[stand_in.__name__])
        for earlier, name in _NAMES.get(stand_in.__name__, {}).items():
            setattr(module, earlier, getattr(module, name))


sys.meta_path.append(_Importer())
