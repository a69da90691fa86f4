"""`ConfidenceMiddleware` around a scripted LangChain model."""

from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field

from langchain_lovec import ConfidenceMiddleware, StatementParser
from lovec import InputError
from tests.fakes import FIRST, PASSAGE, QUESTION, RIGHT, WRONG, learns_from_passage

ASKED = {"messages": [QUESTION]}
USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


class Writer(BaseChatModel):
    """Makes its `calls` first. Then it answers, and rightly only if it is given the passage."""

    calls: list = Field(default_factory=list)
    seen: list = Field(default_factory=list)
    _llm_type = "writer"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.seen.append(messages)
        text = f"{FIRST} {RIGHT if PASSAGE in str(messages) else WRONG}"
        calls = [{"id": "1", **self.calls.pop()}] if self.calls else []
        reply = AIMessage("" if calls else text, tool_calls=calls, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def doubts_rome(claim):
    return 0.1 if "Rome" in claim.text else 0.9


def clock() -> str:
    """Tell the time."""
    return "It is noon."


@pytest.fixture
def queries():
    return []


@pytest.fixture
def middleware(scripted, queries):
    def make(found=(PASSAGE,), **options):
        search = RunnableLambda(lambda query: queries.append(query) or list(found), name="search")
        given = {"retriever": search, "scorer": doubts_rome, "search_first": True, **options}
        return ConfidenceMiddleware(lm=scripted(learns_from_passage), **given)

    return make


def answer_in(state):
    return StatementParser().invoke(state["messages"][-1])


async def test_the_model_gets_the_passages_and_the_state_keeps_the_question(middleware, queries):
    writer = Writer()
    agent = create_agent(writer, system_prompt="Be brief.", middleware=[middleware()])
    for state in (agent.invoke(ASKED), await agent.ainvoke(ASKED)):
        answer = answer_in(state)
        assert [message.text for message in state["messages"]] == [QUESTION, f"{FIRST} {RIGHT}"]
        assert (answer[1].confidence, answer[1].evidence.quote) == (0.9, PASSAGE)
        assert (answer.searches, "search_first" in answer.trace[0].reason) == (1, True)
    assert queries == [QUESTION] * 2
    assert [m.text for m in writer.seen[0]] == ["Be brief.", f"Context:\n{PASSAGE}\n\n{QUESTION}"]


async def test_an_unsure_reply_is_written_again_from_passages(middleware):
    agent = create_agent(Writer(), middleware=[middleware(search_first=False)])
    for state in (agent.invoke(ASKED), await agent.ainvoke(ASKED)):
        answer = answer_in(state)
        assert (len(state["messages"]), answer.text) == (2, f"{FIRST} {RIGHT}")
        (search,) = (step for step in answer.trace if step.query)
        assert (search.draft.text, search.reason) == (WRONG, "The sentence was unsure.")
        assert (answer.usage.input_tokens, answer.usage.output_tokens) == (20, 10)


def test_a_sure_reply_makes_no_search(middleware, queries):
    agent = create_agent(Writer(), middleware=[middleware(search_first=False, threshold=0.05)])
    answer = answer_in(agent.invoke(ASKED))
    assert (answer.text, queries) == (f"{FIRST} {WRONG}", [])
    assert "search_first" in answer.trace[0].reason


def test_a_search_that_fails_or_finds_nothing_leaves_the_answer_unsure(middleware):
    def broken(query):
        raise OSError("index is down")

    nothing = answer_in(create_agent(Writer(), middleware=[middleware(found=())]).invoke(ASKED))
    with pytest.warns(RuntimeWarning, match="index is down"):
        state = create_agent(Writer(), middleware=[middleware(retriever=broken)]).invoke(ASKED)
    assert "index is down" in answer_in(state).trace[0].reason
    for answer in (nothing, answer_in(state)):
        assert [statement.confidence for statement in answer] == [0.3, 0.1]


def test_a_turn_searches_once_and_is_scored_against_its_tools_too(middleware, queries):
    writer = Writer(calls=[{"name": "clock", "args": {}}])
    agent = create_agent(writer, [clock], middleware=[middleware()], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    answer = answer_in(agent.invoke(ASKED, thread))
    assert (answer.text, len(queries)) == (f"{FIRST} {RIGHT}", 1)
    assert [source.text for source in answer.sources] == [PASSAGE, "It is noon."]
    agent.invoke({"messages": ["Where was she born?"]}, thread)
    assert len(queries) == 2


def test_structured_output_and_images_pass_through(middleware):
    class Person(BaseModel):
        name: str

    writer = Writer(calls=[{"name": "Person", "args": {"name": "Ada"}}])
    image = {"type": "image", "base64": "AA==", "mime_type": "image/png"}
    agent = create_agent(writer, response_format=Person, middleware=[middleware()])
    state = agent.invoke({"messages": [HumanMessage([{"type": "text", "text": QUESTION}, image])]})
    assert state["structured_response"] == Person(name="Ada")
    context, _, shown = writer.seen[0][0].content
    assert (PASSAGE in context["text"], shown) == (True, image)
    agent = create_agent(writer, middleware=[middleware()])
    assert WRONG in agent.invoke({"messages": [HumanMessage([image])]})["messages"][-1].text


def test_without_a_retriever_it_only_scores_even_with_no_passages(middleware):
    scorer = SimpleNamespace(score=doubts_rome, needs_passages=True)
    agent = create_agent(Writer(), middleware=[middleware(retriever=None, scorer=scorer)])
    assert [statement.confidence for statement in answer_in(agent.invoke(ASKED))] == [0.9, 0.1]


async def test_callbacks_see_the_retriever(middleware):
    class Names(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, **kwargs):
            names.append(kwargs["name"])

    names, agent = [], create_agent(Writer(), middleware=[middleware()])
    agent.invoke(ASKED, {"callbacks": [Names()]})
    await agent.ainvoke(ASKED, {"callbacks": [Names()]})
    assert names.count("search") == 2


def test_no_copy_of_a_text_outlives_its_redaction(middleware):
    redaction = PIIMiddleware("city", detector="London", apply_to_output=True)
    writer, saver = Writer(calls=[{"name": "clock", "args": {}}]), InMemorySaver()
    agent = create_agent(writer, [clock], middleware=[redaction, middleware()], checkpointer=saver)
    state = agent.invoke(ASKED, {"configurable": {"thread_id": "1"}})
    assert state["messages"][-1].text == f"{FIRST} She was born in [REDACTED_CITY]."
    assert "London" not in repr([state, list(saver.list(None))])
    assert [statement.confidence for statement in answer_in(state)] == [0.9, 0.9]


def test_bad_options_are_refused_at_once():
    with pytest.raises(InputError, match="from 0 to 1"):
        ConfidenceMiddleware(threshold=7)
    with pytest.raises(InputError, match="as_retriever"):
        ConfidenceMiddleware([PASSAGE])
