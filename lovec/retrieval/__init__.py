"""Answers that look things up."""

from lovec.documents.folder import FolderRetriever
from lovec.retrieval.adaptive import (
    DEFAULT_CONTEXT_TOKENS,
    DEFAULT_MAX_SEARCHES,
    DEFAULT_THRESHOLD,
    AdaptiveRAG,
)
from lovec.retrieval.events import Retriever

__all__ = [
    "DEFAULT_CONTEXT_TOKENS",
    "DEFAULT_MAX_SEARCHES",
    "DEFAULT_THRESHOLD",
    "AdaptiveRAG",
    "FolderRetriever",
    "Retriever",
]
