"""Know which sentences of an LLM's answer to trust."""

from lovec.answer import Answer, Step, Usage
from lovec.calibration import Calibrator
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
from lovec.guarantee import Guarantee
from lovec.model import ConfidenceLM
from lovec.rated import RatedAnswer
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
    "Calibrator",
    "ConfidenceLM",
    "ContextWindowError",
    "Guarantee",
    "InputError",
    "LovecError",
    "MissingExtraError",
    "ModelLoadError",
    "Passage",
    "RatedAnswer",
    "RetrievalError",
    "ScoreError",
    "Settings",
    "Statement",
    "Step",
    "UncalibratedWarning",
    "Usage",
]
