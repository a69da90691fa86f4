"""A real Ollama as the writer, with the evidence scorer. `make test-ollama` runs it."""

import json
import os
from contextlib import closing

import openai
import pytest
from pydantic import BaseModel

from langchain_lovec import ChatLoVeC
from lovec import AdaptiveRAG, ConfidenceLM, ContextWindowError
from lovec.cli import main
from lovec.cli.options import Setup
from tests import engines
from tests.serving import serving
from tests.test_proxy import streamed, whole, without_scores

pytestmark = pytest.mark.skipif(
    "ollama" not in os.getenv("LOVEC_TEST_ENGINES", ""), reason="It needs Ollama."
)

NAME = "plain"
QUESTION = "Who was Zorvath Quillemby?"
PASSAGE = "Zorvath Quillemby was a Welsh botanist. He studied the mosses of Peru."
LIMIT = 40


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with engines.ollama(NAME, tmp_path_factory.mktemp("ollama")) as url:
        yield url


@pytest.fixture(scope="module")
def served(url):
    with closing(ConfidenceLM.from_server(url, NAME, scorer="evidence", timeout=120)) as lm:
        yield lm


@pytest.fixture(scope="module")
def plain(url):
    """What the model says without lovec."""
    messages = [{"role": "user", "content": f"Context:\n{PASSAGE}\n\n{QUESTION}"}]
    with openai.OpenAI(base_url=url, api_key="none", timeout=120) as client:
        reply = client.chat.completions.create(
            model=NAME, messages=messages, temperature=0, max_tokens=LIMIT
        )
    return reply.choices[0].message.content


def test_it_answers_from_passages_with_its_own_text(served, plain):
    answer = served.generate(QUESTION, context=[PASSAGE], max_new_tokens=LIMIT)
    assert answer.text == plain
    assert "botanist" in answer[0].text
    assert answer[0].evidence.passage.text == PASSAGE
    again, right, wrong = (
        served.tag(QUESTION, text, context=[PASSAGE])[0].confidence
        for text in (plain, "He was a Welsh botanist.", "He was a Polish footballer.")
    )
    assert answer[0].confidence == pytest.approx(again, abs=1e-3)
    assert right > wrong + 0.3


def test_langchain_gives_the_same_text(served, plain):
    message = ChatLoVeC(lm=served, max_new_tokens=LIMIT).invoke(QUESTION, context=[PASSAGE])
    assert message.text == plain
    assert message.response_metadata["statements"][0]["evidence"]


def test_the_command_line_gives_the_same_text(url, plain, capsys):
    server = ["--url", url, "--model", NAME, "--scorer", "evidence"]
    main(["ask", QUESTION, *server, "--context", PASSAGE, "--max-new-tokens", str(LIMIT), "--json"])
    assert json.loads(capsys.readouterr().out)["text"] == plain


def test_the_token_limit_holds(served):
    answer = served.generate("Tell a long story about him.", context=[PASSAGE], max_new_tokens=9)
    assert (answer.truncated, answer.usage.output_tokens) == (True, 9)


def test_it_goes_on_after_a_search(served):
    class SecondIsUnsure(AdaptiveRAG):
        def is_unsure(self, draft, least_logprob):
            drafts.append(draft)
            return len(drafts) == 2

    drafts = []
    rag = SecondIsUnsure(served, lambda query: ["He died in Lima in 1940."])
    answer = rag.generate("Tell a story about him.", context=[PASSAGE], max_new_tokens=70)
    assert answer.searches == 1
    assert answer[0].text == drafts[0].text
    assert answer.text.count(answer[0].text) == 1
    assert all(statement.prefix for statement in answer[1:])


@pytest.mark.parametrize(
    "chat",
    [
        ["He liked tea. " * engines.OLLAMA_WINDOW],
        ["1 2 3 " * 200],  # At four characters to a token, these two would seem to fit.
        ["1 2 3 " * 60, "Noted.", "4 5 6 " * 60],
    ],
)
def test_a_prompt_too_long_for_its_window_is_refused(url, chat):
    roles = ["user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, chat, strict=False)]
    with closing(ConfidenceLM.from_server(url, NAME, scorer=lambda claim: 1)) as lm:
        assert lm.backend.context_window == engines.OLLAMA_WINDOW
        with pytest.raises(ContextWindowError):
            lm.generate(messages, max_new_tokens=2)
        assert lm.generate("1 2 3 " * 70, max_new_tokens=2).usage.input_tokens > 420


def test_the_official_client_gets_the_same_replies_through_lovec(url):
    messages = [{"role": "user", "content": "Name a colour."}]
    request = {"model": NAME, "messages": messages, "temperature": 0, "max_tokens": 16}
    replies = []
    with (
        closing(ConfidenceLM.from_server(url, NAME, scorer=lambda claim: 0.5)) as lm,
        serving(Setup(lm, lm)) as proxied,
        openai.OpenAI(base_url=url, api_key="none") as direct,
    ):
        for client in (direct, proxied):
            create = client.chat.completions.create
            prose = create(**request, stop=["."])
            chunks = create(**request, stream=True, response_format={"type": "json_object"})
            with pytest.raises(openai.BadRequestError) as refused:  # This model takes no tools.
                create(**request, tools=[{"type": "function", "function": {"name": "f"}}])
            (choice,) = prose.choices
            texts = [chunk.choices[0].delta.content for chunk in chunks]
            ending = choice.finish_reason, prose.usage
            replies.append((choice.message.content, ending, texts, refused.value.body))
        assert replies[0] == replies[1]
        assert choice.message.statements[0]["confidence"] == 0.5
        with pytest.raises(openai.BadRequestError, match="window of 512") as refused:
            create(model=NAME, messages=[{"role": "user", "content": "1 2 3 " * 200}])
        assert refused.value.code == "context_length_exceeded"


WITH_TOOLS = """{{ if .Tools }}<|im_start|>system
Answer by calling a tool.<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}\
<call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</call>\
{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


class Weather(BaseModel):
    city: str


def turn(city, weather="dry"):
    """A question, the call that it takes, the result, and the answer."""
    function = {"name": "Weather", "arguments": json.dumps({"city": city})}
    return [
        {"role": "user", "content": f"How is the weather in {city}?"},
        {"role": "assistant", "tool_calls": [{"id": city, "function": function}]},
        {"role": "tool", "tool_call_id": city, "content": f"It is {weather} in {city}."},
        {"role": "assistant", "content": f"It is {weather} in {city}."},
    ]


@pytest.mark.parametrize("call", [whole, streamed])
def test_tools_and_structured_output_are_the_same_through_lovec(url, call):
    def choice_of(client, **fields):
        reply = call(client, model="caller", temperature=0, max_tokens=40, **fields)
        return reply.choices[0]

    def same(**fields):
        plain, scored = (choice_of(client, **fields) for client in (direct, proxied))
        for message in plain.message, scored.message:
            for made in message.tool_calls or ():
                made.id = "random"
        assert without_scores(scored) == without_scores(plain)
        return scored.message

    with openai.OpenAI(base_url=url.removesuffix("/v1"), api_key="none") as own_api:
        model = {"model": "caller", "from": NAME, "template": WITH_TOOLS, "stream": False}
        own_api.post("/api/create", body=model, cast_to=object)
    # So small a model calls a tool only after it has seen how.
    shown = [*turn("Rome", "sunny"), *turn("Lima", "foggy")]
    tools = [openai.pydantic_function_tool(Weather)]
    with (
        closing(ConfidenceLM.from_server(url, "caller")) as lm,
        serving(Setup(lm, lm)) as proxied,
        openai.OpenAI(base_url=url, api_key="none") as direct,
    ):
        asked = same(messages=shown + turn("Oslo")[:1], tools=tools)
        assert asked.tool_calls[0].function.parsed_arguments == Weather(city="Oslo")
        (statement,) = same(messages=shown + turn("Oslo", "rainy")[:3], tools=tools).statements
        assert statement["evidence"]["quote"] == "It is rainy in Oslo."
        assert statement["confidence"] > 0.7
        filled = same(messages=turn("Oslo")[:1], response_format=Weather)
        assert (type(filled.parsed), filled.statements) == (Weather, [])


def test_by_default_its_own_text_is_scored_by_its_other_samples(url):
    with closing(ConfidenceLM.from_server(url, NAME, extra_body={"max_tokens": 12})) as lm:
        answer = lm.generate("What is the capital of France?")
        right, wrong = (
            lm.tag("What is the capital of France?", f"The capital of France is {city}.")[0]
            for city in ("Paris", "Lyon")
        )
    assert "Paris" in answer.text
    assert answer.usage.output_tokens > 12
    assert right.confidence > wrong.confidence + 0.3
