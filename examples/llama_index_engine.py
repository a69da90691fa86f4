"""Two LlamaIndex query engines: one that searches only when unsure, and the index's own.

Needs lovec[llama-index] and llama-index-embeddings-huggingface. The places in corpus.json are
fictional, so the model can't know them.
"""

import json
from pathlib import Path

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.embeddings.huggingface import HuggingFaceEmbedding

from llama_index_lovec import LoVeCLLM, LoVeCQueryEngine, answer_of
from lovec import ConfidenceLM

corpus = json.loads(Path(__file__).with_name("corpus.json").read_bytes())
index = VectorStoreIndex(
    [TextNode(text=text, id_=title) for title, text in corpus.items()],
    embed_model=HuggingFaceEmbedding("sentence-transformers/all-MiniLM-L6-v2"),
)
lm = ConfidenceLM.from_pretrained()
engine = LoVeCQueryEngine(
    lm=lm,
    retriever=index.as_retriever(similarity_top_k=1),
    threshold=0.6,
    max_tokens=50,
)

response = engine.query("Tell me about the Skerrow ferry.")
for statement in (response.metadata or {})["statements"]:
    print(f"{statement['confidence']:.2f}  {statement['text']}")
print("Sources:", [node.node_id for node in response.source_nodes])

llm = LoVeCLLM(lm=lm, scorer="evidence", max_tokens=30)
response = index.as_query_engine(llm=llm).query("When was Skerrow Lighthouse built?")
for checked in answer_of(response):
    print(f"{checked.confidence:.2f}  {checked.text}")
    if checked.evidence:
        print(f"      {checked.evidence.passage.name}: {checked.evidence.quote}")
