"""A LangGraph graph that routes on confidence: answer, else look it up, else decline.

Needs lovec[langchain], langgraph, langchain-huggingface and sentence-transformers. The places in
corpus.json are fictional, so the model can't know them.
"""

import json
from pathlib import Path
from typing import TypedDict

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_huggingface import HuggingFaceEmbeddings
from langgraph.graph import END, START, StateGraph

from langchain_lovec import ChatLoVeC, StatementParser
from lovec import ConfidenceLM

THRESHOLD = 0.6

corpus = json.loads(Path(__file__).with_name("corpus.json").read_bytes())
store = InMemoryVectorStore.from_texts(
    list(corpus.values()), HuggingFaceEmbeddings(model="sentence-transformers/all-MiniLM-L6-v2")
)
lm = ConfidenceLM.from_pretrained()
from_memory = ChatLoVeC(lm=lm, max_tokens=40) | StatementParser()
from_sources = ChatLoVeC(
    lm=lm,
    retriever=store.as_retriever(search_kwargs={"k": 1}),
    threshold=THRESHOLD,
    drop_unsure=True,
    max_tokens=40,
)


class State(TypedDict, total=False):
    question: str
    reply: str
    confidence: float


def recall(state: State) -> State:
    answer = from_memory.invoke(state["question"])
    return {"reply": answer.text, "confidence": min((s.confidence for s in answer), default=0.0)}


def look_up(state: State) -> State:
    return {"reply": from_sources.invoke(state["question"]).text or "I don't know."}


def route(state: State) -> str:
    return END if state["confidence"] >= THRESHOLD else "look_up"


builder = StateGraph(State).add_node(recall).add_node(look_up)
builder.add_edge(START, "recall").add_conditional_edges("recall", route).add_edge("look_up", END)
graph = builder.compile()

for question in ("What is the Pacific Ocean?", "What is Avel blue?"):
    for update in graph.stream(State(question=question)):
        for node, state in update.items():
            print(f"{question} [{node}] {state['reply']}")
