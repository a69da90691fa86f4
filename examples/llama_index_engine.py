"""A LlamaIndex query engine that searches only when the model is unsure.

Needs lovec[llama-index] and llama-index-embeddings-huggingface. The places in corpus.json are
fictional, so the model can't know them.
"""

import json
from pathlib import Path

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.embeddings.huggingface import HuggingFaceEmbedding

from llama_index_lovec import LoVeCQueryEngine
from lovec import ConfidenceLM

corpus = json.loads(Path(__file__).with_name("corpus.json").read_bytes())
index = VectorStoreIndex(
    [TextNode(text=text, id_=title) for title, text in corpus.items()],
    embed_model=HuggingFaceEmbedding("sentence-transformers/all-MiniLM-L6-v2"),
)
engine = LoVeCQueryEngine(
    lm=ConfidenceLM.from_pretrained(),
    retriever=index.as_retriever(similarity_top_k=1),
    threshold=0.6,
    max_tokens=50,
)

response = engine.query("Tell me about the Skerrow ferry.")
for statement in (response.metadata or {})["statements"]:
    print(f"{statement['confidence']:.2f}  {statement['text']}")
print("Sources:", [node.node_id for node in response.source_nodes])
