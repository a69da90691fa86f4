"""lovec inside LangChain's `create_agent`, with LangChain's own middleware, on a mock chat API."""

import copy
import operator
import pickle
from functools import reduce

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, SummarizationMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from langchain_lovec import ChatLoVeC, ConfidenceCheck, ConfidenceFilter, StatementParser
from lovec import ConfidenceLM, ContextWindowError
from tests.fakes import FIRST, QUESTION, WRONG, learns_from_passage

ASKED = {"messages": [QUESTION]}
ADDRESS = "ada@example.org"


class Person(BaseModel):
    name: str


def doubts_rome(claim):
    return 0.1 if "Rome" in claim.text else 0.9


@pytest.fixture
def server(serve):
    return serve(owner="hosted")


def hosted(server, name="any", **options):
    return ConfidenceLM.from_server(server.url, name, scorer=doubts_rome, **options)


def test_a_response_format_reaches_the_server_and_passes_the_check(server):
    server.says(['{"name": ', '"Ada. Of Rome."}'])
    state = create_agent(ChatLoVeC(lm=hosted(server, "gpt-4o")), response_format=Person).invoke(
        ASKED
    )
    assert state["structured_response"] == Person(name="Ada. Of Rome.")
    assert server.bodies[-1]["response_format"]["json_schema"]["name"] == "Person"
    message = ConfidenceCheck(scorer=doubts_rome).invoke(state)
    assert (message.text, message.response_metadata["statements"]) == (
        state["messages"][-1].text,
        [],
    )


async def test_structured_output_by_a_tool_call_passes_the_check(server):
    function = {"name": "Person", "arguments": '{"name": "Ada"}'}
    call = {"index": 0, "id": "1", "type": "function", "function": function}
    server.says([{"tool_calls": [call]}], finish="tool_calls")
    state = create_agent(ChatLoVeC(lm=hosted(server)), response_format=Person).invoke(ASKED)
    _, reply, result = state["messages"]
    assert result.type == "tool"
    check = ConfidenceCheck(scorer=doubts_rome)
    for message in (check.invoke(state), await check.ainvoke(state["messages"])):
        assert (message.id, message.tool_calls) == (reply.id, reply.tool_calls)
        assert message.response_metadata["statements"] == []


def test_signed_thoughts_outlive_a_check_and_a_filter():
    thought = {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
    reply = AIMessage(
        [thought, {"type": "text", "text": f"{FIRST} {WRONG}"}],
        response_metadata={"model_provider": "anthropic", "stop_reason": "max_tokens"},
        additional_kwargs={"signatures": {"1": "also signed"}},
    )
    message = ConfidenceCheck(scorer=doubts_rome).invoke([HumanMessage(QUESTION), reply])
    answer = StatementParser().invoke(message)
    assert ([s.confidence for s in answer], answer.truncated) == ([0.9, 0.1], True)
    assert (message.content, message.content_blocks) == (reply.content, reply.content_blocks)
    filtered = ConfidenceFilter(0.5).invoke(message)
    assert (filtered.content[0], filtered.text) == (thought, FIRST)
    assert filtered.additional_kwargs["signatures"] == {"1": "also signed"}


@pytest.mark.parametrize("mode", ["values", "messages"])
async def test_no_copy_of_an_address_outlives_its_redaction(server, mode):
    server.says([f"Write to {ADDRESS} today. ", WRONG])
    chat = ChatLoVeC(lm=hosted(server), retriever=lambda query: [f"Her address is {ADDRESS}."])
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    redaction = PIIMiddleware("email", apply_to_output=True)
    agent = create_agent(chat, middleware=[redaction], checkpointer=saver)
    seen = list(agent.stream(ASKED, thread, stream_mode=mode))
    seen += [event async for event in agent.astream(ASKED, thread, stream_mode=mode)]
    assert ADDRESS not in repr([seen, list(saver.list(None))])
    message = agent.get_state(thread).values["messages"][-1]
    assert message.text == f"Write to [REDACTED_EMAIL] today. {WRONG}"
    answer = StatementParser().invoke(message)
    assert [s.confidence for s in answer] == [0.9, 0.1]
    assert answer.searches > 0


def test_a_cached_reply_brings_no_copy_past_a_redaction(server):
    server.says([f"Write to {ADDRESS} today."])
    chat = ChatLoVeC(lm=hosted(server), cache=InMemoryCache())
    assert ADDRESS in repr(create_agent(chat).invoke(ASKED))
    redaction = PIIMiddleware("email", apply_to_output=True)
    assert ADDRESS not in repr(create_agent(chat, middleware=[redaction]).invoke(ASKED))


def test_without_a_redaction_an_agents_message_has_its_sentences(server):
    server.says([WRONG])
    chat = ChatLoVeC(lm=hosted(server))
    message = create_agent(chat, middleware=[PIIMiddleware("email")]).invoke(ASKED)["messages"][-1]
    quiet = (chat | StatementParser()).with_config(tags=["nostream"]).invoke(QUESTION)
    assert StatementParser().invoke(message).text == quiet.text == WRONG


async def test_a_prompt_over_the_window_is_langchains_own_error(scripted, server):
    server.fault = lambda handler, body: (
        bool(body) and handler.refuse(400, "This model's maximum context length is 64 tokens.")
    )
    for lm in (scripted(learns_from_passage, context_window=64), hosted(server)):
        chat, prompt = ChatLoVeC(lm=lm), "Many words. " * 50
        with pytest.raises(ContextOverflowError):
            chat.invoke(prompt)
        with pytest.raises(ContextOverflowError):
            reduce(operator.add, chat.stream(prompt))
        with pytest.raises(ContextOverflowError):
            await chat.ainvoke(prompt)
        with pytest.raises(ContextOverflowError) as caught:
            await anext(chat.astream(prompt))
        assert isinstance(caught.value, ContextWindowError)


def test_summarising_starts_at_a_share_of_the_window(server):
    server.says([FIRST])
    assert ChatLoVeC(lm=hosted(server)).profile == {"tool_calling": True}
    chat = ChatLoVeC(lm=hosted(server, context_window=1000))
    summarise = SummarizationMiddleware(chat, trigger=("fraction", 0.1), keep=("messages", 1))
    long_chat = [HumanMessage("Many words. " * 50), AIMessage("Indeed."), HumanMessage(QUESTION)]
    state = create_agent(chat, middleware=[summarise]).invoke({"messages": long_chat})
    summary, question, _ = state["messages"]
    assert (FIRST in summary.text, question.text) == (True, QUESTION)


def test_a_model_by_name_is_loaded_only_when_its_window_is_read(scripted, monkeypatch):
    loads, lm = [], scripted(learns_from_passage)
    monkeypatch.setattr(
        "lovec.frameworks.options.FrameworkOptions.load", lambda self: loads.append(1) or lm
    )
    chat = pickle.loads(pickle.dumps(copy.deepcopy(ChatLoVeC(model="lovec-360m"))))
    create_agent(chat)
    assert not loads
    assert chat.profile.get("max_input_tokens") == 2048
