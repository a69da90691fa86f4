"""lovec for LlamaIndex: an LLM and a query engine that retrieve when unsure."""

from lovec.errors import needs_extra

with needs_extra("llama-index"):
    from llama_index_lovec.llm import LoVeCLLM
    from llama_index_lovec.query_engine import LoVeCQueryEngine

__all__ = ["LoVeCLLM", "LoVeCQueryEngine"]
