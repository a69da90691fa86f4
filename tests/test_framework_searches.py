"""With default arguments, each framework's class searches only for a question that needs it."""

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel

from langchain_lovec import ChatLoVeC, ConfidenceMiddleware, StatementParser
from llama_index_lovec import LoVeCLLM, LoVeCQueryEngine, answer_of
from lovec import ConfidenceLM
from tests.fakes import FIRST, PASSAGE, QUESTION


def ask(kind, question, reply, **fields):
    """The `Answer` of one of the classes. The middleware's agent says `reply`."""
    thing = kind(**fields)
    if kind is ConfidenceMiddleware:
        agent = create_agent(FakeListChatModel(responses=[reply]), middleware=[thing])
        return StatementParser().invoke(agent.invoke({"messages": [question]})["messages"][-1])
    if kind is ChatLoVeC:
        return (thing | StatementParser()).invoke(question)
    return answer_of(thing.complete(question) if kind is LoVeCLLM else thing.query(question))


@pytest.mark.parametrize("need", [0, 1])
@pytest.mark.parametrize("kind", [ChatLoVeC, ConfidenceMiddleware, LoVeCLLM, LoVeCQueryEngine])
def test_the_question_decides_and_the_trace_says_why(kind, need, serve, verdicts):
    verdicts["needs_search"], queries = need, []
    server = serve(owner="hosted")
    server.says([FIRST])
    lm = ConfidenceLM.from_server(server.url, "any", scorer=lambda claim: 0.9)
    answer = ask(kind, QUESTION, FIRST, lm=lm, retriever=lambda q: queries.append(q) or [PASSAGE])
    assert (queries, answer.searches, len(answer.sources)) == ([QUESTION] * need, need, need)
    assert f"needs a search is {need:.2f}" in answer.trace[0].reason
    assert all(step.reason for step in answer.trace)


@pytest.mark.lovec_3b
@pytest.mark.parametrize("kind", [ChatLoVeC, ConfidenceMiddleware, LoVeCQueryEngine])
def test_lovec_3b_searches_for_a_shops_question_and_not_for_a_common_one(kind, lm_3b):
    policy = "We take an unused bike back within 45 days."
    fields = {"lm": lm_3b, "retriever": lambda query: [policy]}
    fields |= {} if kind is ConfidenceMiddleware else {"max_tokens": 20}
    common = ask(kind, "What is the capital of France?", "It is Paris.", **fields)
    assert (common.searches, "Paris" in common.text) == (0, True)
    own = ask(kind, "How long do I have to return a bike to you?", policy, **fields)
    assert (own.trace[0].passages[0].text, "45" in own.text) == (policy, True)
