"""Know which sentences of an LLM's answer to trust."""

from lovec.answer import Answer, Step, Usage
from lovec.checkpoint import BUNDLED_ADAPTER
from lovec.errors import (
    BackendError,
    BatchError,
    ContextWindowError,
    InputError,
    LovecError,
    MissingExtraError,
    ModelLoadError,
    RetrievalError,
    ScoreError,
    UncalibratedWarning,
)
from lovec.model import ConfidenceLM
from lovec.retrieval import AdaptiveRAG
from lovec.settings import Settings
from lovec.statement import Passage, Statement

__version__ = "0.1.0"

__all__ = [
    "BUNDLED_ADAPTER",
    "AdaptiveRAG",
    "Answer",
    "BackendError",
    "BatchError",
    "ConfidenceLM",
    "ContextWindowError",
    "InputError",
    "LovecError",
    "MissingExtraError",
    "ModelLoadError",
    "Passage",
    "RetrievalError",
    "ScoreError",
    "Settings",
    "Statement",
    "Step",
    "UncalibratedWarning",
    "Usage",
]
