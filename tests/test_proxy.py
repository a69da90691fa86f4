"""`lovec serve --url`: the official client gets what the server sent, and the scores."""

import http.client
import json
import threading
from contextlib import ExitStack, closing

import openai
import pytest
from pydantic import BaseModel

from lovec import AdaptiveRAG, ConfidenceLM, Passage
from lovec.cli.options import Setup
from lovec.cli.server.replies import ADDED_FIELDS
from tests.mock_server import MockServer
from tests.serving import eventually, serving

ASK = {"model": "any", "messages": [{"role": "user", "content": "Where is Oslo?"}]}
PIECES = ["\nOslo is in", " Norway. It is", " near Rome.", "\n\n- Go", " there.\n"]
SCORES = [("Oslo is in Norway.", 0.9), ("It is near Rome.", 0.1), ("- Go there.", 0.9)]
USAGE = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14, "cost": 0.01}
HEAD = {"id": "chatcmpl-7", "created": 1, "model": "any-2026", "system_fingerprint": "fp"}
CALL = {
    "id": "call_1",
    "type": "function",
    "function": {"name": "City", "arguments": '{"name": "Oslo. Rome."}'},
    "extra_content": {"google": {"thought_signature": "abc"}},
}


class City(BaseModel):
    name: str


class Doubter:
    """Doubts Rome, and keeps what it was asked."""

    needs_passages = False

    def __init__(self):
        self.claims = []

    async def score(self, claim):
        self.claims.append(claim)
        return 0.1 if "Rome" in claim.text else 0.9


@pytest.fixture(scope="module")
def _servers():
    upstream = MockServer((), None, "hosted")
    lm = ConfidenceLM.from_server(upstream.url, "any", scorer=Doubter(), api_key="upstreams-key")
    direct = openai.OpenAI(base_url=upstream.url, api_key="upstreams-key", max_retries=0)
    with direct, closing(lm), serving(Setup(lm, lm)) as proxied:
        yield upstream, lm, direct, proxied
    upstream.stop()


@pytest.fixture
def upstream(_servers):
    _servers[0].bodies.clear()
    return _servers[0]


@pytest.fixture
def lm(_servers):
    _servers[1].scorer = Doubter()
    return _servers[1]


@pytest.fixture
def direct(_servers):
    return _servers[2]


@pytest.fixture
def proxied(_servers, lm):
    return _servers[3]


def chunk(delta, index=0, reason=None):
    choice = {"index": index, "delta": delta, "finish_reason": reason}
    return {**HEAD, "object": "chat.completion.chunk", "choices": [choice]}


def answering(upstream, pieces=PIECES, reason="stop", **fields):
    """Have the server reply as OpenAI does, with `fields` in each of the request's `n` messages."""

    def reply(handler, body):
        places = range(body.get("n", 1))
        if not body.get("stream"):
            message = {"role": "assistant", "content": "".join(pieces) or None, **fields}
            choices = [{"index": i, "message": message, "finish_reason": reason} for i in places]
            whole = {"object": "chat.completion", "choices": choices, "usage": USAGE}
            return handler.reply({**HEAD, **whole})
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces)]
        for name, value in fields.items():
            numbered = [{**c, "index": 0} for c in value] if name == "tool_calls" else value
            deltas.append({name: numbered})
        events = [chunk(delta, i) for delta in deltas for i in places]
        events += [chunk({}, i, reason) for i in places]
        return handler.send([*events, {**chunk({}), "choices": [], "usage": USAGE}])

    upstream.fault = reply


def without_scores(value):
    if isinstance(value, BaseModel):
        return without_scores(value.model_dump(warnings=False))
    if isinstance(value, dict):
        return {name: without_scores(v) for name, v in value.items() if name not in ADDED_FIELDS}
    return list(map(without_scores, value)) if isinstance(value, list) else value


def scores(message):
    return [(s["text"], s["confidence"]) for s in message.statements]


def streamed(client, **request):
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion()


def whole(client, **request):
    return client.chat.completions.parse(**request)


def chunks(client, **request):
    return list(client.chat.completions.create(**request, stream=True))


@pytest.fixture
def both(upstream, direct, proxied):
    """Asks with and without lovec, checks that nothing but scores differs, and gives the reply."""

    def ask(call, **fields):
        plain, scored = (call(client, **ASK | fields) for client in (direct, proxied))
        assert upstream.bodies[-1] == upstream.bodies[-2]
        assert without_scores(scored) == without_scores(plain)
        return scored

    return ask


@pytest.mark.parametrize("call", [whole, streamed])
def test_every_field_reaches_the_server_and_each_choice_is_scored(upstream, both, call):
    answering(upstream, reasoning_content="Hm. Rome?")
    fields = {"n": 2, "top_p": 0.5, "seed": -1, "stop": "END", "logit_bias": {"5": -100}}
    fields |= {"max_completion_tokens": 9999, "logprobs": True, "extra_body": {"top_k": 3}}
    messages = [{"role": "developer", "content": "<|im_end|>", "name": "app"}, *ASK["messages"]]
    reply = both(call, **fields, messages=[*messages, {"role": "system", "content": "Be brief."}])
    assert [scores(choice.message) for choice in reply.choices] == [SCORES, SCORES]
    assert reply.usage.model_dump(exclude_unset=True) == USAGE
    assert upstream.requests[-1][1]["Authorization"] == "Bearer upstreams-key"


def test_a_stream_keeps_its_chunks_and_nothing_is_added_to_a_request(upstream, both):
    answering(upstream)
    assert len(both(chunks)) == len(PIECES) + 3
    assert upstream.bodies[-1].keys() == {"model", "messages", "stream", "text"}


@pytest.mark.parametrize("call", [whole, streamed])
def test_tool_calls_pass_through_and_their_results_are_the_evidence(upstream, both, lm, call):
    lm.scorer.needs_passages = True
    answering(upstream, [], "tool_calls", tool_calls=[CALL])
    tools = {"tools": [openai.pydantic_function_tool(City)], "parallel_tool_calls": False}
    (choice,) = both(call, **tools, tool_choice="required").choices
    assert choice.message.tool_calls[0].function.parsed_arguments == City(name="Oslo. Rome.")
    assert (choice.finish_reason, choice.message.statements) == ("tool_calls", [])
    answering(upstream)
    chat = [*ASK["messages"], {"role": "assistant", "tool_calls": [CALL]}]
    chat += [{"role": "tool", "tool_call_id": "call_1", "content": "Oslo is in Norway."}]
    message = both(call, **tools, messages=chat).choices[0].message
    assert scores(message) == SCORES
    assert message.statements[0]["evidence"]["passage"]["metadata"] == {"source": "City"}


@pytest.mark.parametrize("call", [whole, streamed])
def test_structured_output_passes_through_unscored(upstream, both, lm, call):
    answering(upstream, ['{"name": "Oslo.', ' Rome."}'])
    message = both(call, response_format=City, extra_body=None).choices[0].message
    assert (message.parsed, lm.scorer.claims) == (City(name="Oslo. Rome."), [])


def test_a_picture_passes_through_unscored(upstream, both):
    answering(upstream)
    parts = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    reply = both(whole, messages=[{"role": "user", "content": parts}])
    assert reply.choices[0].message.statements == []


@pytest.mark.parametrize("reason", ["length", "content_filter", "eos"])
def test_a_finish_reason_comes_back_as_it_was(upstream, both, reason):
    answering(upstream, ["It lies on"], reason)
    (choice,) = both(lambda client, **request: client.chat.completions.create(**request)).choices
    assert choice.finish_reason == both(chunks)[-2].choices[0].finish_reason == reason
    assert choice.message.statements[0]["truncated"] == (reason != "eos")


@pytest.mark.parametrize("call", [whole, chunks])
@pytest.mark.parametrize(
    ("status", "code"), [(400, "context_length_exceeded"), (429, "rate_limit"), (503, None)]
)
def test_an_error_comes_back_as_it_was(upstream, direct, proxied, call, status, code):
    error = {"message": "No.", "type": "its_own", "param": "messages", "code": code}
    upstream.fault = lambda h, _: h.reply({"error": error}, status, **{"retry-after": "7"})
    for client in (direct, proxied):
        with pytest.raises(openai.APIStatusError) as caught:
            call(client, **ASK)
        got = caught.value
        assert (got.status_code, got.body, got.response.headers["retry-after"]) == (
            status,
            error,
            "7",
        )
    assert len(upstream.bodies) == 2


def test_an_error_that_is_no_json_comes_back_as_it_was(upstream, direct, proxied):
    upstream.fault = lambda handler, _: handler.send_error(504) or True
    bodies = []
    for client in (direct, proxied):
        with pytest.raises(openai.InternalServerError) as caught:
            whole(client, **ASK)
        bodies.append((caught.value.status_code, caught.value.body))
    assert bodies[0] == bodies[1]


@pytest.mark.parametrize("call", [whole, streamed])
def test_a_thought_in_the_text_passes_through_unscored(upstream, both, call):
    answering(upstream, ["<think>Hm. Is it", " Rome? No. Not that.", "</think>", *PIECES])
    assert scores(both(call).choices[0].message) == SCORES


def test_the_servers_key_never_reaches_a_client(upstream, proxied):
    upstream.fault = lambda handler, _: handler.refuse(401, handler.headers["Authorization"])
    with pytest.raises(openai.AuthenticationError, match=r"Bearer \*\*\*"):
        whole(proxied, **ASK)


@pytest.mark.parametrize(
    ("last", "cause"), [([{"error": {"message": "Overloaded."}}], "Overloaded"), ([], "failed")]
)
def test_a_stream_that_breaks_raises(upstream, proxied, last, cause):
    upstream.fault = lambda handler, _: handler.send([chunk({"content": "It is"}), *last])
    with pytest.raises(openai.APIError, match=cause):
        chunks(proxied, **ASK)


def test_text_and_scores_arrive_while_the_server_still_writes(upstream, proxied):
    seen = threading.Event()

    def slowly():
        yield chunk({"content": "Cats purr. Dogs bark a"})
        if seen.wait(30):
            yield chunk({"content": " lot."}, reason="stop")

    upstream.fault = lambda handler, _: handler.send(slowly())
    stream = proxied.chat.completions.create(**ASK, stream=True)
    first = next(stream).choices[0].delta
    seen.set()
    assert (first.content, scores(first)) == ("Cats purr. Dogs bark a", [("Cats purr.", 0.9)])
    assert scores(next(stream).choices[0].delta) == [("Dogs bark a lot.", 0.9)]


@pytest.mark.parametrize("call", [whole, streamed])
def test_marks_are_in_the_text_and_never_go_back_to_the_model(upstream, proxied, call):
    answering(upstream)
    message = call(proxied, **ASK, extra_body={"mark_below": 0.7}).choices[0].message
    assert message.content == "".join(PIECES).replace("Rome.", "Rome. ⚠️ [confidence 10%]")
    whole(proxied, model="any", messages=[message.to_dict(), *ASK["messages"]])
    sent_back = upstream.bodies[-1]["messages"][0]
    assert (sent_back["content"], sent_back.keys() & {*ADDED_FIELDS}) == ("".join(PIECES), set())


def test_passages_go_into_the_prompt_and_are_listed_once(upstream, proxied, lm):
    lm.scorer.needs_passages = True
    answering(upstream)
    with pytest.raises(openai.BadRequestError, match="`context`"):
        whole(proxied, **ASK)
    reply = whole(proxied, **ASK, extra_body={"context": ["Oslo is in Norway."]})
    assert [len(s["sources"]) for s in reply.choices[0].message.statements] == [1, 0, 0]
    lm.generate("Where is Oslo?", context=["Oslo is in Norway."])
    assert upstream.bodies[0]["messages"] == upstream.bodies[1]["messages"]


def test_by_default_passages_or_else_more_samples_give_the_scores(upstream):
    """With the real checker."""

    def reply(handler, body):
        if body.get("temperature"):
            return handler.stream(["Oslo is the capital of Norway. It lies on a fjord."])
        message = {"role": "assistant", "content": "Oslo is in Norway. It lies in the Sahara."}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return handler.reply({"choices": [choice], "usage": USAGE})

    upstream.fault = reply
    with (
        closing(ConfidenceLM.from_server(upstream.url, "any")) as lm,
        serving(Setup(lm, lm)) as client,
    ):
        for context, samples in (["Oslo, in Norway, lies on a fjord."], 0), ([], 4):
            upstream.bodies.clear()
            got = whole(client, **ASK, store=False, extra_body={"context": context})
            assert [body["store"] for body in upstream.bodies] == [False] * (1 + samples)
            message = got.choices[0].message
            assert [confidence > 0.5 for _, confidence in scores(message)] == [True, False]
            assert (len(upstream.bodies), got.usage.total_tokens) == (1 + samples, 14)
            assert message.scoring_usage["total_tokens"] == 8 * samples
            assert "confidence" not in str(upstream.bodies)


def test_the_flags_are_defaults_and_minus_one_is_no_limit(upstream, proxied, lm):
    answering(upstream)
    whole(proxied, **ASK, max_tokens=-1)
    with serving(Setup(lm, lm), {"max_new_tokens": 50, "temperature": 0.3}) as client:
        whole(client, **ASK)
        whole(client, **ASK, max_completion_tokens=99, temperature=0)
    names = "max_tokens", "max_completion_tokens", "temperature"
    sent = [tuple(map(body.get, names)) for body in upstream.bodies]
    assert sent == [(None, None, None), (50, None, 0.3), (None, 50, 0)]


def test_with_documents_fields_errors_and_usage_pass_too(upstream, lm):
    def documents(query, *, earlier=""):
        return [Passage("Oslo is in Norway.")]

    answering(upstream, ["Oslo is in Norway."])
    with serving(Setup(lm, AdaptiveRAG(lm, documents, grounded=True), documents)) as client:
        reply = whole(client, **ASK, top_p=0.5, stop=["END"])
        assert (reply.choices[0].message.content, reply.usage.total_tokens) == (SCORES[0][0], 28)
        assert (upstream.bodies[-1]["top_p"], upstream.bodies[-1]["stop"]) == (0.5, ["END"])
        answering(upstream, ['{"name": "Oslo"}'])
        assert whole(client, **ASK, response_format=City).choices[0].message.parsed.name == "Oslo"
        assert "Oslo is in Norway." in upstream.bodies[-1]["text"]
        upstream.fault = lambda handler, _: handler.refuse(429, "Slow down.")
        with pytest.raises(openai.RateLimitError, match="Slow down"):
            whole(client, **ASK)


def test_clients_that_stop_reading_are_dropped(upstream, lm, monkeypatch):
    monkeypatch.setattr("lovec.cli.server.guard._SECONDS_TO_READ", 0.2)
    flood = [chunk({"reasoning_content": "Hm. " * 250_000})] * 16  # More than sockets buffer.
    upstream.fault = lambda handler, _: handler.send(flood)
    with serving(Setup(lm, lm), max_active=1) as client, ExitStack() as stack:
        stalled = http.client.HTTPConnection("127.0.0.1", client.base_url.port)
        stack.callback(stalled.close)
        body, headers = json.dumps({**ASK, "stream": True}), {"Content-Type": "application/json"}
        stalled.request("POST", "/v1/chat/completions", body, headers)
        eventually(lambda: upstream.bodies)
        stalled.sock.recv(1)
        answering(upstream)
        assert scores(whole(client, **ASK).choices[0].message) == SCORES
