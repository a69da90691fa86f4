"""Tools through LangChain and LlamaIndex, on a mock chat API."""

import operator
from functools import reduce
from types import SimpleNamespace

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

from langchain_lovec import ChatLoVeC, ConfidenceCheck, ConfidenceFilter
from llama_index_lovec import LoVeCLLM
from lovec import ConfidenceLM, InputError
from tests.fakes import PASSAGE, QUESTION, RIGHT, learns_from_passage

SIGNATURE = {"google": {"thought_signature": "signed"}}


def wiki(name: str) -> str:
    """Look a person up."""
    return PASSAGE


@pytest.fixture
def server(serve):
    """It calls the first tool, and answers once it has a result."""

    def respond(handler, body):
        if not body:
            return False
        if body["messages"][-1]["role"] == "tool":
            return handler.stream([RIGHT])
        function = {"name": body["tools"][0]["function"]["name"], "arguments": server.arguments}
        call = {"index": 0, "id": "1", "type": "function", "function": function}
        return handler.stream(
            [{"tool_calls": [{**call, "extra_content": SIGNATURE}]}], "tool_calls"
        )

    server = serve(owner="hosted")
    server.fault, server.arguments = respond, '{"name": "Ada"}'
    return server


@pytest.fixture
def hosted(server):
    return ConfidenceLM.from_server(
        server.url, "any", scorer=SimpleNamespace(score=lambda claim: 0.75, needs_passages=True)
    )


async def test_langchain_calls_a_tool_and_scores_against_its_result(hosted, server):
    chat = ChatLoVeC(lm=hosted).bind_tools([tool(wiki)], tool_choice="wiki")
    call = {"name": "wiki", "args": {"name": "Ada"}, "id": "1", "type": "tool_call"}
    asked = chat.invoke(QUESTION)
    for message in (
        asked,
        await chat.ainvoke(QUESTION),
        reduce(operator.add, chat.stream(QUESTION)),
        chat.stream_events(QUESTION, version="v3").output,
    ):
        assert message.tool_calls == [call]
    assert (asked.content_blocks, asked.response_metadata["finish_reason"]) == (
        [call],
        "tool_calls",
    )
    assert server.bodies[0]["tool_choice"] == {"type": "function", "function": {"name": "wiki"}}
    answer = chat.invoke([HumanMessage(QUESTION), asked, tool(wiki).invoke(call)])
    (statement,) = answer.response_metadata["statements"]
    assert (statement["confidence"], statement["evidence"]["quote"]) == (0.75, PASSAGE)


def test_structured_output_and_the_cache_key_follow_the_tools(hosted, server):
    class Person(BaseModel):
        name: str

    chat = ChatLoVeC(lm=hosted, cache=InMemoryCache())
    assert (
        chat.bind_tools([wiki], tool_choice="any").invoke(QUESTION).tool_calls[0]["name"] == "wiki"
    )
    assert chat.with_structured_output(Person).invoke(QUESTION) == Person(name="Ada")


def test_broken_arguments_make_an_invalid_call(hosted, server):
    server.arguments = "[1]"
    message = ChatLoVeC(lm=hosted).bind_tools([wiki]).invoke(QUESTION)
    assert (message.tool_calls, message.invalid_tool_calls[0]["args"]) == ([], "[1]")


async def test_a_llama_index_agent_calls_a_tool(hosted, server):
    output = await FunctionAgent(tools=[wiki], llm=LoVeCLLM(lm=hosted)).run(QUESTION)
    assert str(output) == RIGHT
    assert server.bodies[-1]["messages"][-1]["content"] == PASSAGE
    assert server.bodies[-1]["messages"][-2]["tool_calls"][0]["extra_content"] == SIGNATURE


def test_a_calls_signature_goes_back_to_the_server(hosted, server):
    chat = ChatLoVeC(lm=hosted).bind_tools([wiki])
    asked = chat.invoke(QUESTION)
    for message in (
        asked,
        reduce(operator.add, chat.stream(QUESTION)),
        chat.stream_events(QUESTION, version="v3").output,
        ConfidenceCheck(lm=hosted).invoke([QUESTION, asked]),
        ConfidenceFilter(0.5).invoke(asked),
    ):
        chat.invoke([QUESTION, message, tool(wiki).invoke(message.tool_calls[0])])
        assert server.bodies[-1]["messages"][-2]["tool_calls"][0]["extra_content"] == SIGNATURE


def test_other_fields_of_a_request_reach_the_server(hosted, server):
    chat = ChatLoVeC(lm=hosted, extra_body={"top_p": 0.5})
    chat.bind_tools([wiki], parallel_tool_calls=False).invoke(QUESTION, extra_body={"user": "a"})
    llm = LoVeCLLM(lm=hosted, extra_body={"top_p": 0.5, "user": "a"})
    llm.chat_with_tools([FunctionTool.from_defaults(wiki)], QUESTION, parallel_tool_calls=False)
    sent = [(body["parallel_tool_calls"], body["top_p"], body["user"]) for body in server.bodies]
    assert sent == [(False, 0.5, "a")] * 2


@pytest.mark.parametrize("option", [{"timeout": 1}, {"api_key": "secret"}, {"max_retries": 0}])
@pytest.mark.parametrize("kind", [ChatLoVeC, LoVeCLLM])
def test_options_of_a_connection_are_never_ignored_in_silence(hosted, kind, option):
    (name,) = option
    with pytest.raises(InputError, match=f"Pass {name} to ConfidenceLM.from_server"):
        kind(lm=hosted, **option)
    with pytest.warns(UserWarning, match=f"no use for {name}"):
        kind(**option)


def test_a_writer_without_tools_says_why(scripted):
    lm = scripted(learns_from_passage)
    for chat in (ChatLoVeC(), ChatLoVeC(lm=lm)):
        with pytest.raises(NotImplementedError, match=r"calls no tools.*from_server"):
            chat.bind_tools([wiki])
        with pytest.raises(InputError, match="calls no tools"):
            chat.with_structured_output({"title": "Person"})
    assert not LoVeCLLM(lm=lm).metadata.is_function_calling_model
    with pytest.raises(InputError, match="calls no tools"):
        LoVeCLLM(lm=lm).chat_with_tools([FunctionTool.from_defaults(wiki)], QUESTION)
