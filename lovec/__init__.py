"""Know which sentences of an LLM's answer to trust."""

from lovec.calibration.calibrator import Calibrator
from lovec.calibration.guarantee import Guarantee
from lovec.checkpoints.checkpoint import BUNDLED_ADAPTER
from lovec.checkpoints.settings import Settings
from lovec.documents.folder import FolderRetriever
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
from lovec.retrieval.adaptive import AdaptiveRAG
from lovec.scorers import Claim, Score, Scorer
from lovec.types.answer import Answer, Step, Usage
from lovec.types.passage import Passage
from lovec.types.rated import RatedAnswer
from lovec.types.statement import Evidence, Span, Statement

__version__ = "0.2.0"

__all__ = [
    "BUNDLED_ADAPTER",
    "AdaptiveRAG",
    "Answer",
    "BackendError",
    "BatchError",
    "Calibrator",
    "Claim",
    "ConfidenceLM",
    "ContextWindowError",
    "Evidence",
    "FolderRetriever",
    "Guarantee",
    "InputError",
    "LovecError",
    "MissingExtraError",
    "ModelLoadError",
    "Passage",
    "RatedAnswer",
    "RetrievalError",
    "Score",
    "ScoreError",
    "Scorer",
    "Settings",
    "Span",
    "Statement",
    "Step",
    "UncalibratedWarning",
    "Usage",
]
