"""A LlamaIndex engine that searches for a question about your shop, and not for a common one.

Needs lovec[llama-index] and llama-index-embeddings-huggingface.
"""

import json
from pathlib import Path

from llama_index.core import Document, VectorStoreIndex
from llama_index.embeddings.huggingface import HuggingFaceEmbedding

from llama_index_lovec import LoVeCQueryEngine, answer_of

corpus = json.loads(Path(__file__).with_name("corpus.json").read_bytes())
index = VectorStoreIndex.from_documents(
    [Document(text=text, metadata={"title": title}) for title, text in corpus.items()],
    embed_model=HuggingFaceEmbedding("sentence-transformers/all-MiniLM-L6-v2"),
)
engine = LoVeCQueryEngine(retriever=index.as_retriever())

for question in ("Who wrote Pride and Prejudice?", "What do you charge to service a bike?"):
    answer = answer_of(engine.query(question))
    print(f"{question} (searches: {answer.searches})")
    print(f"  {answer.trace[0].reason}")
    for statement in answer:
        source = statement.evidence.passage.name if statement.evidence else "no source"
        print(f"  {statement.confidence:.2f}  {statement.text} ({source})")
