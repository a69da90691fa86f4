"""Answers that look things up."""

from lovec.retrieval.adaptive import AdaptiveRAG
from lovec.retrieval.events import Retriever
from lovec.retrieval.lookup import Found
from lovec.retrieval.settings import DEFAULT_THRESHOLD, RetrievalOptions

__all__ = ["DEFAULT_THRESHOLD", "AdaptiveRAG", "Found", "RetrievalOptions", "Retriever"]
