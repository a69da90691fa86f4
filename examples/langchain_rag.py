"""A LangChain chain that searches only when the model is unsure.

Needs lovec[langchain], langchain-huggingface and sentence-transformers. The places in corpus.json
are fictional, so the model can't know them.
"""

import json
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_huggingface import HuggingFaceEmbeddings

from langchain_lovec import ChatLoVeC, StatementParser
from lovec import ConfidenceLM

corpus = json.loads(Path(__file__).with_name("corpus.json").read_bytes())
store = InMemoryVectorStore.from_documents(
    [Document(text, metadata={"title": title}) for title, text in corpus.items()],
    HuggingFaceEmbeddings(model="sentence-transformers/all-MiniLM-L6-v2"),
)
chat = ChatLoVeC(
    lm=ConfidenceLM.from_pretrained(),
    retriever=store.as_retriever(search_kwargs={"k": 1}),
    threshold=0.6,
    max_tokens=50,
)
chain = ChatPromptTemplate([("user", "Tell me about {topic}.")]) | chat | StatementParser()

for topic in ("the Pacific Ocean", "Skerrow Lighthouse"):
    answer = chain.invoke({"topic": topic})
    print(f"{topic} (searches: {answer.searches})")
    for statement in answer:
        titles = [source.metadata["title"] for source in statement.sources]
        print(f"  {statement.confidence:.2f}  {statement.text} {titles}")

# Search first, check each sentence against what is found, and decline if it is not there.
grounded = chat.bind(scorer="evidence", grounded=True) | StatementParser()
answer = grounded.invoke("Who designed Skerrow Lighthouse?")
print(f"Declined: {answer.declined}. {answer.text}")
