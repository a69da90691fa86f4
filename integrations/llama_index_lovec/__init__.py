"""lovec for LlamaIndex: an LLM and a query engine that score their sentences, and an evaluator."""

from lovec.errors import needs_extra

with needs_extra("llama-index"):
    from llama_index_lovec.evaluator import LoVeCEvaluator
    from llama_index_lovec.llm import LoVeCLLM
    from llama_index_lovec.query_engine import LoVeCQueryEngine
    from llama_index_lovec.runs import answer_of

__all__ = ["LoVeCEvaluator", "LoVeCLLM", "LoVeCQueryEngine", "answer_of"]
