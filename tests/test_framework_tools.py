"""Tools through LangChain and LlamaIndex, on a mock chat API."""

import json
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

from langchain_lovec import ChatLoVeC
from llama_index_lovec import LoVeCLLM
from lovec import ConfidenceLM, InputError
from tests.fakes import PASSAGE, QUESTION, RIGHT, learns_from_passage


def wiki(name: str) -> str:
    """Look a person up."""
    return PASSAGE


@pytest.fixture
def server(serve):
    """It calls the first tool, and answers once it has a result."""

    def respond(handler, body):
        if body["messages"][-1]["role"] == "tool":
            return handler.stream([RIGHT])
        function = {"name": body["tools"][0]["function"]["name"], "arguments": server.arguments}
        delta = {"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": function}]}
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        event = {"choices": [{"delta": delta, "finish_reason": "tool_calls"}]}
        handler.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        return True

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
