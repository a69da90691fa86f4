"""Answers that look things up."""

from lovec.retrieval.adaptive import (
    DEFAULT_CONTEXT_TOKENS,
    DEFAULT_MAX_SEARCHES,
    DEFAULT_THRESHOLD,
    AdaptiveRAG,
)
from lovec.retrieval.events import Retriever
from lovec.retrieval.folder import FolderRetriever

__all__ = [
    "DEFAULT_CONTEXT_TOKENS",
    "DEFAULT_MAX_SEARCHES",
    "DEFAULT_THRESHOLD",
    "AdaptiveRAG",
    "FolderRetriever",
    "Retriever",
]
