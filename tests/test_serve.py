"""`lovec serve` on loopback, through the official client."""

import asyncio
import http.client
import json
import socket
from contextlib import ExitStack, closing

import openai
import pytest

from lovec import AdaptiveRAG, Answer, BackendError, FolderRetriever, InputError, Passage, Statement
from lovec.cli import main
from lovec.cli.options import Setup
from lovec.cli.server.replies import Presenter, without_additions
from tests.fakes import PASSAGE, QUESTION, RIGHT, tagged
from tests.serving import eventually, serving

CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": QUESTION}]}
SCORES = [("Cats purr.", 0.9), ("Dogs bark.", 0.2)]


@pytest.fixture
def model(scripted):
    return scripted(tagged(("Cats purr.", 9), ("Dogs bark.", 2)))


@pytest.fixture
def start(model):
    """Starts a server, and returns a client of it."""
    with ExitStack() as stack:

        def run(setup=None, **limits):
            decoding = {"max_new_tokens": 50, "temperature": 0}
            return stack.enter_context(serving(setup or Setup(model, model), decoding, **limits))

        yield run


def send(client, body, path="/v1/chat/completions", method="POST", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request(method, path, body, {"Content-Type": "application/json", **headers})
    return connection


def fetch(*request, **options):
    with closing(send(*request, **options)) as connection:
        response = connection.getresponse()
        return response.status, json.load(response)


def scores(statements):
    return [(s["text"], round(s["confidence"], 2)) for s in statements]


def after_the_first_sentence(model, act):
    """Have the model await `act()` where it would go on to the second sentence."""
    write = model.backend.continue_text

    async def interrupted(transcript, sampling):
        async for chunk in write(transcript, sampling):
            if "bark" in chunk.text:
                await act()
            yield chunk

    model.backend.continue_text = interrupted


def test_the_official_client_gets_scores_plain_and_streamed(start, model):
    client = start()
    parts = [{"type": "text", "text": "Be"}, {"type": "text", "text": "brief."}]
    request = {
        **CHAT,
        "messages": [{"role": "developer", "content": parts, "name": "x"}, *CHAT["messages"]],
        **{"max_completion_tokens": 40, "top_p": 0.9, "user": "u", "n": 1, "tools": [], "seed": -1},
        **{"stop": None, "presence_penalty": 0, "response_format": {"type": "text"}},
    }
    reply = client.chat.completions.create(**request)
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("Cats purr. Dogs bark.", "stop")
    assert scores(choice.message.statements) == SCORES
    assert "system\nBe\nbrief." in model.backend.seen[0]

    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**request, **options)
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(delta.content for delta in deltas) == choice.message.content
    assert [s for delta in deltas for s in delta.statements] == choice.message.statements
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("stop", reply.usage)
    with client.chat.completions.stream(**CHAT) as stream:
        assert scores(stream.get_final_completion().choices[0].message.statements) == SCORES
    cut = client.chat.completions.create(**CHAT, max_tokens=2)
    assert cut.choices[0].finish_reason == "length"


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [*CHAT["messages"], {"role": "system", "content": "Be brief."}]},
        {"max_tokens": -1},
        {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "none"},
    ],
)
def test_what_ordinary_clients_send_is_answered(start, fields):
    reply = start().chat.completions.create(**CHAT | fields)
    assert reply.choices[0].message.content == "Cats purr. Dogs bark."


def test_a_stop_string_ends_the_answer_and_its_tokens_are_counted(start):
    reply = start().chat.completions.create(**CHAT, stop="Dogs")
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("Cats purr.", "stop")
    assert min(reply.usage.prompt_tokens, reply.usage.completion_tokens) > 0


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("Dogs bark.", "Dogs bark. {}"),
        ("| Dogs | bark |", "| Dogs | bark {} |"),
        ("```\nbark()\n```", "```\nbark()\n```\n\n{}"),
    ],
)
def test_a_mark_leaves_markdown_whole_and_can_be_taken_out(text, marked):
    content = Presenter(0.7).fields([Statement(text, 0.29)])["content"]
    assert content == marked.format("⚠️ [confidence 29%]")
    assert without_additions(content) == text


def test_a_source_has_its_file_heading_and_page():
    passage = Passage("Cats purr.", metadata={"source": "`a`.pdf", "heading": "Pets", "page": 2})
    answer = Answer([Statement("Cats purr.", 0.9, sources=(passage,))])
    content = Presenter(cites=True).last_fields(answer, answer)["content"]
    assert content == "Cats purr.\n\nSources:\n- `'a'.pdf, Pets, page 2`"
    assert without_additions(content) == "Cats purr."


def test_a_reply_grows_with_the_input_alone(scripted):
    lm = scripted(tagged(*[("Cats purr.", 9)] * 40), context_window=None)
    context = [f"Cats purr. Passage {i} goes {'on and ' * 200}on." for i in range(10)]
    with serving(Setup(lm, lm)) as client:
        checked = {"question": "Q?", "text": "Cats purr. " * 40, "context": context}
        for request in (checked, "/v1/score"), ({**CHAT, "context": context},):
            status, reply = fetch(client, *request)
            assert (status, json.dumps(reply).count('"confidence"')) == (200, 40)
            assert json.dumps(reply).count("Passage ") <= 11


def test_models_score_and_health(start, model, tmp_path):
    model.name = str(tmp_path)
    client = start()
    assert [card.id for card in client.models.list()] == [tmp_path.name]
    assert client.models.retrieve(tmp_path.name).owned_by == "lovec"
    assert client.chat.completions.create(**CHAT | {"model": "/etc"}).model == tmp_path.name
    body = {"question": "Q?", "text": "Cats purr. Dogs bark.", "context": "README.md"}
    answer = Answer.from_dict(client.post("/score", body=body, cast_to=object))
    assert scores(s.to_dict() for s in answer) == SCORES
    assert answer.sources[0].text == "README.md"
    assert fetch(client, None, "/health", "GET") == (200, {"status": "ok"})


def test_documents_are_cited_or_the_answer_is_declined(start, scripted, tmp_path):
    (tmp_path / "ada.md").write_text(PASSAGE)
    lm, documents = scripted(tagged((RIGHT, 9))), FolderRetriever(tmp_path, embeddings=None)
    client = start(Setup(lm, AdaptiveRAG(lm, documents, grounded=True), documents))
    message = client.chat.completions.create(**CHAT).choices[0].message
    with client.chat.completions.stream(**CHAT) as stream:
        streamed = stream.get_final_completion().choices[0].message
    assert message.content == streamed.content == f"{RIGHT}\n\nSources:\n- `ada.md`"
    assert without_additions(message.content) == RIGHT
    (written,) = message.statements
    (scored,) = fetch(client, {"question": QUESTION, "text": RIGHT}, "/v1/score")[1]["statements"]
    assert written["evidence"]["quote"] == scored["evidence"]["quote"] == PASSAGE
    other = {**CHAT, "messages": [{"role": "user", "content": "Do zebras swim?"}]}
    (choice,) = client.chat.completions.create(**other).choices
    assert (choice.message.declined, choice.finish_reason) == (True, "stop")
    assert "Sources" not in choice.message.content
    (tmp_path / "ada.md").unlink()
    for request in ((CHAT,), ({"question": QUESTION, "text": RIGHT}, "/v1/score")):
        status, body = fetch(client, *request)
        assert (status, tmp_path.name in str(body)) == (500, False)


def test_bad_requests_get_errors_in_openais_shape(start):
    client = start()

    def saying(content, role="user"):
        return {"messages": [{"role": role, "content": content}]}

    for body, status, cause in [
        ({**CHAT, "n": 2}, 400, "`n`"),
        ({**CHAT, "tools": [{"type": "function"}]}, 400, "`tools`"),
        ({**CHAT, "response_format": {"type": "json_object"}}, 400, "`response_format`"),
        ({**CHAT, "max_tokens": 0}, 400, "max_tokens"),
        ({**CHAT, "temperature": float("nan")}, 400, "float"),
        (saying([{"type": "image_url", "image_url": {"url": "a.png"}}]), 400, "'text'"),
        (saying("4", role="tool"), 400, "tool_call_id"),
        (saying("\ud800"), 400, "surrogate"),
        ({**saying("word " * 3000), "stream": True}, 400, "too long"),
        ({"messages": []}, 400, "empty"),
        ("{", 400, "not valid JSON"),
        ("[" * 10_000, 400, "body"),
        (saying("x" * 30_000), 413, "20,000 bytes"),
        (iter([b" " * 15_000] * 2), 413, "20,000 bytes"),
    ]:
        got, reply = fetch(client, body)
        assert (got, list(reply["error"])) == (status, ["message", "type", "param", "code"])
        assert cause in reply["error"]["message"]
    assert fetch(client, {"question": "Q?", "text": "\ud800"}, "/v1/score")[0] == 400
    assert fetch(client, CHAT, **{"Content-Type": "text/plain"})[0] == 415
    assert fetch(client, CHAT, Host="elsewhere.invalid")[0] == 403
    assert fetch(client, CHAT, "/v1/embeddings")[1]["error"]["message"] == "Not Found"


def test_the_key_guards_all_but_health_and_the_page(start):
    client = start(api_key="sesame")
    with pytest.raises(openai.AuthenticationError):
        client.models.list()
    assert fetch(client, CHAT)[0] == fetch(client, CHAT, Authorization="Bearer é")[0] == 401
    assert fetch(client, None, "/health", "GET")[0] == 200
    with closing(send(client, None, "/", "GET")) as page:
        assert "default-src 'self'" in page.getresponse().headers["Content-Security-Policy"]
    assert client.with_options(api_key="sesame").chat.completions.create(**CHAT).choices


@pytest.mark.parametrize("kind", [BackendError, KeyError, InputError])
def test_a_failure_is_an_error_that_hides_its_details(start, model, kind):
    async def fail():
        raise kind("/srv/secret") from OSError()

    after_the_first_sentence(model, fail)
    client, chunks = start(), []
    with pytest.raises(openai.APIError, match="log has the cause") as streamed:
        chunks.extend(client.chat.completions.create(**CHAT, stream=True))
    assert [c.choices[0].finish_reason for c in chunks] == [None]
    with pytest.raises(openai.InternalServerError) as plain:
        client.chat.completions.create(**CHAT)
    assert "secret" not in str([streamed.value.body, plain.value.body])


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_client_that_leaves_stops_the_model(start, model, stream):
    writing = []

    async def hang():
        writing.append(True)
        try:
            await asyncio.Event().wait()
        finally:
            writing.pop()

    after_the_first_sentence(model, hang)
    client = start(max_active=1, max_queue=1)
    with closing(send(client, {**CHAT, "stream": stream})):
        eventually(lambda: writing)
        with closing(send(client, CHAT)):
            assert fetch(client, None, "/health", "GET")[0] == 200
            with pytest.raises(openai.RateLimitError):
                client.chat.completions.create(**CHAT)
            assert len(writing) == 1
    eventually(lambda: not writing)
    assert client.chat.completions.create(**CHAT, max_tokens=2).choices


def test_a_port_in_use_is_reported_before_the_model_loads(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--model", "./gone", "--port", str(taken.getsockname()[1])]) == 2
    assert "Can't listen on 127.0.0.1" in capsys.readouterr().err
