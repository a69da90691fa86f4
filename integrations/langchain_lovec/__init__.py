"""lovec for LangChain: a chat model, a check and a middleware that score each sentence."""

from lovec.errors import needs_extra

with needs_extra("langchain"):
    from langchain_lovec.chat_model import ChatLoVeC
    from langchain_lovec.check import ConfidenceCheck
    from langchain_lovec.middleware import ConfidenceMiddleware
    from langchain_lovec.parsers import ConfidenceFilter, StatementParser

__all__ = [
    "ChatLoVeC",
    "ConfidenceCheck",
    "ConfidenceFilter",
    "ConfidenceMiddleware",
    "StatementParser",
]
