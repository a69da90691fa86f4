"""A LangChain chat model that searches for a question about your shop, and not for a common one.

Needs lovec[langchain], langchain-huggingface and sentence-transformers.
"""

import json
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_huggingface import HuggingFaceEmbeddings

from langchain_lovec import ChatLoVeC, StatementParser

corpus = json.loads(Path(__file__).with_name("corpus.json").read_bytes())
store = InMemoryVectorStore.from_documents(
    [Document(text, metadata={"title": title}) for title, text in corpus.items()],
    HuggingFaceEmbeddings(model="sentence-transformers/all-MiniLM-L6-v2"),
)
chain = ChatLoVeC(retriever=store.as_retriever()) | StatementParser()

for question in ("What is the capital of Australia?", "How long do I have to return a bike?"):
    answer = chain.invoke(question)
    print(f"{question} (searches: {answer.searches})")
    print(f"  {answer.trace[0].reason}")
    for statement in answer:
        source = statement.evidence.passage.name if statement.evidence else "no source"
        print(f"  {statement.confidence:.2f}  {statement.text} ({source})")
