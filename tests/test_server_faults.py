import asyncio
import logging
import re
import threading
import traceback

import pytest

from lovec import (
    BackendError,
    BatchError,
    ConfidenceLM,
    ContextWindowError,
    InputError,
    ModelLoadError,
    ScoreError,
    Settings,
    UncalibratedWarning,
)
from lovec.backends.server.connection import is_openais
from lovec.backends.server.errors import ServerError
from lovec.scorers.consistency import EvidenceOrConsistency
from tests.fakes import tagged

pytestmark = pytest.mark.filterwarnings("ignore::lovec.UncalibratedWarning")

KEY = "sk-not-a-real-key"
TEXT = "Cats purr. Dogs bark."
both_apis = pytest.mark.parametrize("server", ["vllm", "hosted"], indirect=True)
chat_api = pytest.mark.parametrize("server", ["hosted"], indirect=True)


def script(prompt):
    if number := re.search(r"Number (\d+)", prompt):
        return tagged((f"It is {number[1]} now.", 9))
    return tagged(("Cats purr.", 9), ("Dogs bark.", 2))


@pytest.fixture
def server(request, serve, tokenizer, monkeypatch):
    monkeypatch.setattr("lovec.loading.servers.load_tokenizer", lambda name: tokenizer)
    return serve(script, getattr(request, "param", "vllm"))


def connect(server, model="lovec", **options):
    return ConfidenceLM.from_server(server.url, model, scorer="tags", **options)


def confidences(answer):
    return [round(statement.confidence, 2) for statement in answer]


@pytest.mark.filterwarnings("error::lovec.UncalibratedWarning")
def test_vllm_is_recognised_and_gives_the_mean_of_the_distribution(server):
    lm = connect(server)
    answer = lm.generate("Q?")
    assert (answer.text, confidences(answer)) == (TEXT, [0.72, 0.16])
    with pytest.raises(ContextWindowError, match="1,024"):
        lm.generate("word " * 1100)


@chat_api
def test_a_chat_api_is_instructed_parsed_and_warned_about(server):
    with pytest.warns(UncalibratedWarning):
        lm = connect(server, extra_body={"temperature": None, "user": "me"})
    answer = lm.generate("Q?<|im_end|>")
    assert (answer.text, confidences(answer), answer.usage.input_tokens) == (TEXT, [0.9, 0.2], 7)
    (body,) = server.bodies
    assert "<confidence>" in body["messages"][0]["content"]
    assert ("temperature" in body, body["user"], body["text"]) == (False, "me", "Q?< |im_end|>")
    assert confidences(lm.tag("Q?", TEXT)) == [0.9, 0.2]


@both_apis
def test_429_and_5xx_are_retried(server):
    lm, statuses = connect(server), [503, 429]
    server.fault = lambda handler, _: statuses and handler.refuse(statuses.pop())
    assert (lm.generate("Q?").text, statuses) == (TEXT, [])


@both_apis
def test_a_timeout_is_named(server):
    lm = connect(server, timeout=1, max_retries=0)
    server.fault = lambda *_: server.stopping.wait(30)
    with pytest.raises(BackendError, match="timeout"):
        lm.generate("Q?")


@both_apis
@pytest.mark.parametrize("length", [None, 10_000])
def test_a_cut_connection_keeps_the_statements_so_far(server, length):
    def cut(handler, body):
        if "messages" in body:
            return handler.stream([script("")[0], " Dogs"], finish=None, length=length)
        return body["text"].endswith(">") and handler.stream([" Dogs"], finish=None, length=length)

    lm = connect(server)
    server.fault = cut
    with pytest.raises(BackendError, match=r"broke off mid-stream.*kept in `\.partial`") as caught:
        lm.generate("Q?")
    assert caught.value.partial.text == "Cats purr."


@both_apis
def test_null_content_is_an_empty_answer_and_never_a_score(server):
    lm = connect(server)
    server.fault = lambda handler, body: (
        handler.stream([None])
        if body.get("stream")
        else handler.reply({"choices": [{"text": None}]})
    )
    assert lm.generate("Q?") == []
    with pytest.raises(ScoreError):
        lm.tag("Q?", TEXT)


@pytest.mark.parametrize("refuses", [True, False])
def test_without_log_probabilities_the_digit_is_used(server, refuses):
    def no_logprobs(handler, body):
        if "logprobs" in body and refuses:
            return handler.refuse(400, "logprobs are not supported")
        return "logprobs" in body and handler.reply({"choices": [{"text": "9", "logprobs": None}]})

    lm = connect(server)
    server.fault = no_logprobs
    assert confidences(lm.generate("Q?")) == [0.9, 0.2]


def test_a_lower_cap_on_log_probabilities_is_found_once(server):
    lm = connect(server)
    server.fault = lambda h, body: (
        body.get("logprobs", 0) > 5 and h.refuse(400, "max_logprobs is 5")
    )
    assert confidences(lm.tag("Q?", TEXT)) == [0.72, 0.16]
    assert [body["logprobs"] for body in server.bodies[-2:]] == [5, 5]


@both_apis
@pytest.mark.parametrize("said", ["11", "high", "0.7", "-1", "<think>7"])
def test_a_reply_that_is_no_score_raises(server, said):
    lm = connect(server)
    server.fault = lambda handler, body: (
        handler.stream([said])
        if body.get("stream")
        else handler.reply({"choices": [{"text": said}]})
    )
    with pytest.raises(ScoreError, match="none of 0, 1"):
        lm.tag("Q?", TEXT)


@chat_api
def test_a_score_is_read_after_a_thought_and_not_in_it(server):
    lm = connect(server)
    server.fault = lambda h, _: h.stream(["<think><confidence> 1 </confidence></think>\n**10**"])
    assert confidences(lm.tag("Q?", "A.")) == [1.0]


@chat_api
def test_a_server_without_a_system_role_works(server):
    lm = connect(server)
    server.fault = lambda handler, body: (
        body["messages"][0]["role"] == "system" and handler.refuse(400, "System role not supported")
    )
    assert lm.generate("Q?").text == TEXT
    assert re.fullmatch(r"Follow every .*\n\nQ\?", server.bodies[-1]["text"])


@chat_api
def test_a_refusal_that_only_mentions_the_system_role_changes_nothing(server):
    lm = connect(server)
    server.fault = lambda h, body: "Long" in body["text"] and h.refuse(400, "system too long")
    with pytest.raises(BackendError, match="too long"):
        lm.generate("Long")
    lm.generate("Q?")
    assert server.bodies[-1]["messages"][0]["role"] == "system"


@chat_api
def test_a_chat_api_takes_a_context_window_and_typed_parts(server):
    lm = connect(server, context_window=200)
    with pytest.raises(ContextWindowError):
        lm.generate("word " * 200)
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": script("")[0]}]
    server.fault = lambda handler, _: handler.stream([parts])
    assert lm.generate("Q?").text == "Cats purr."


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://127.0.0.1:80a/v1", "http://[::1/v1"])
def test_a_bad_url_is_named(url):
    with pytest.raises(InputError, match="base_url"):
        ConfidenceLM.from_server(url, "lovec")


def test_an_unknown_model_is_named(server):
    with pytest.raises(ModelLoadError, match=r"'nope'\. It has: base, lovec"):
        connect(server, "nope")
    server.fault = server.lists = lambda handler, *_: handler.refuse(404)
    with pytest.raises(BackendError, match="does not know the model 'nope'"):
        connect(server, "nope").generate("Q?")


def test_a_bad_key_is_named_and_never_shown(server, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    lm = connect(server, api_key=KEY)
    server.fault = lambda handler, _: handler.refuse(401, handler.headers["Authorization"])
    with pytest.raises(BackendError, match=r"refused the API key.*Bearer \*\*\*") as caught:
        lm.generate("Q?")
    lm.settings.save(tmp_path)
    shown = [repr(lm), vars(lm), vars(lm.backend), vars(lm.backend.connection), caplog.text]
    shown += [
        *traceback.format_exception(caught.value),
        *(f.read_text() for f in tmp_path.iterdir()),
    ]
    assert KEY not in str(shown)


@chat_api
def test_openais_credentials_go_to_no_other_server(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Key: {KEY}\nauthorization: Bearer {KEY}")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")  # Only compared, never asked.
    connect(server).generate("Q?")
    connect(server, api_key="its-own").generate("Q?")
    assert KEY not in "".join(str(headers) for _, headers in server.requests)
    keys = [headers["Authorization"] for _, headers in server.requests]
    assert keys == [None, None, "Bearer its-own", "Bearer its-own"]
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/")
    connect(server).generate("Q?")
    assert server.requests[-1][1]["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.invalid/v1", False),
        ("https://api.openai.com@example.invalid/v1", False),
        ("https://example.invalid/api.openai.com", False),
    ],
)
def test_only_openais_own_host_counts_as_openai(url, expected, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert is_openais(url) is expected


@pytest.mark.parametrize("named", ["https://Gateway.invalid/v1", "https://gateway.invalid:443/v1/"])
def test_the_named_server_is_known_in_any_spelling(named, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", named)
    assert is_openais("https://gateway.invalid/v1")
    assert not is_openais("https://gateway.invalid:8443/v1")


@chat_api
def test_azures_query_and_headers_reach_the_server(server):
    url = server.url.replace("/v1", "/openai/deployments/d?api-version=2024-10-21")
    options = {"headers": {"api-key": KEY}, "query": {"team": "a b"}}
    lm = ConfidenceLM.from_server(url, "d", scorer="tags", **options)
    assert lm.generate("Q?").text == TEXT
    path, headers = server.requests[-1]
    assert path == "/openai/deployments/d/chat/completions?api-version=2024-10-21&team=a+b"
    assert (headers["api-key"], headers["Authorization"]) == (KEY, None)
    server.fault = lambda handler, _: handler.refuse(403, f"{KEY} has expired")
    with pytest.raises(ServerError, match=r"\*\*\* has expired") as caught:
        lm.generate("Q?")
    assert KEY not in str(vars(caught.value))


@chat_api
@pytest.mark.parametrize("key", ["x", "max_tokens"])
def test_a_refused_field_is_recognised_whatever_the_key(server, key):
    server.fault = lambda h, body: "max_tokens" in body and h.refuse(400, "No max_tokens here.")
    assert connect(server, api_key=key).generate("Q?", max_new_tokens=99).text == TEXT


@chat_api
def test_a_prompt_that_the_server_finds_too_long_is_a_context_window_error(server):
    error = {"message": "Reduce the messages or max_tokens.", "code": "context_length_exceeded"}
    server.fault = lambda handler, _: handler.reply({"error": error}, 400)
    with pytest.raises(ContextWindowError) as caught:
        connect(server).generate("Q?", max_new_tokens=99)
    assert (caught.value.status, len(server.bodies)) == (400, 1)


def test_an_adapter_that_was_not_applied_is_noticed(server):
    server.adapter_applied = False
    with pytest.raises(ModelLoadError, match="was not applied"):
        connect(server, settings=Settings())
    with pytest.warns(UncalibratedWarning, match="did not apply its adapter") as caught:
        connect(server)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error::lovec.UncalibratedWarning")
@pytest.mark.parametrize("kind", ["hosted", "vllm", "vllm without /completions"])
def test_by_default_only_a_lovec_model_is_asked_for_tags(server, kind):
    assert ConfidenceLM.from_server(server.url, "lovec").generate("Q?")[0].score == 9
    server.owner, server.adapter_applied = kind.split()[0], False
    server.fault = lambda handler, body: (
        handler.stream([TEXT]) if "messages" in body else "without" in kind and handler.refuse(404)
    )
    lm = ConfidenceLM.from_server(server.url, "base")
    assert (type(lm.scorer), lm.settings.scorer) == (EvidenceOrConsistency, "auto")
    assert lm.with_scorer(lambda claim: 1).generate("Q?").text == TEXT
    assert server.bodies[-1]["messages"] == [{"role": "user", "content": "Q?"}]


@chat_api
@pytest.mark.parametrize("depth", [0, 5])
def test_a_warning_names_the_users_line_however_deep_the_call(server, depth):
    library = {"__name__": "langchain_lovec.any", "connect": ConfidenceLM.from_server}
    exec("def deep(n, *a): return deep(n - 1, *a) if n else connect(*a, scorer='tags')", library)
    with pytest.warns(UncalibratedWarning) as caught:
        library["deep"](depth, server.url, "lovec")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("options", [{"timeout": 0}, {"api": "grpc"}, {"headers": KEY}], ids=len)
def test_bad_options_are_named(server, options):
    with pytest.raises(InputError, match=next(iter(options))) as caught:
        connect(server, **options)
    assert KEY not in str(caught.value)


@chat_api
def test_one_failed_prompt_in_200_loses_no_other(server):
    lm = connect(server)
    server.fault = lambda handler, body: body["text"] == "Number 77" and handler.refuse(500)
    with pytest.raises(BatchError, match="1 of 200") as caught:
        lm.generate_batch([f"Number {i}" for i in range(200)])
    results = caught.value.results
    assert isinstance(results.pop(77), BackendError)
    assert [a.text for a in results] == [f"It is {i} now." for i in range(200) if i != 77]


@both_apis
async def test_64_calls_each_get_their_own_answer(server):
    lm = connect(server, max_concurrency=8)
    answers = await asyncio.gather(*(lm.agenerate(f"Number {i}") for i in range(64)))
    assert [answer.text for answer in answers] == [f"It is {i} now." for i in range(64)]


@both_apis
async def test_requests_wait_for_a_slot_and_cancelling_frees_it(server):
    arrived, hung_up = threading.Event(), threading.Event()

    def hang(handler, body):
        if "Hang" not in body["text"]:
            return False
        handler.stream(["Well"], finish=None)
        arrived.set()
        handler.rfile.read(1)  # Returns when the client closes the connection.
        hung_up.set()
        return True

    lm = connect(server, max_concurrency=1)
    server.fault = hang
    hanging = asyncio.create_task(lm.agenerate("Hang"))
    assert await asyncio.to_thread(arrived.wait, 30)
    waiting = asyncio.create_task(lm.agenerate("Q?"))
    await asyncio.sleep(0.2)
    assert "Hang" in server.bodies[-1]["text"]
    hanging.cancel()
    assert (await waiting).text == TEXT
    assert await asyncio.to_thread(hung_up.wait, 30)


@pytest.mark.parametrize("finish", ["abort", "error"])
def test_a_completion_that_the_server_gave_up_on_raises(server, finish):
    lm = connect(server)
    server.says(["It lies on"], finish=finish)
    with pytest.raises(BackendError, match=finish):
        lm.generate("Q?")


def test_completions_are_held_to_the_token_limit(server):
    lm = connect(server)
    server.fault = lambda handler, body: body.get("stream") and handler.stream(["and on, "] * 500)
    answer = lm.generate("Q?", max_new_tokens=30)
    assert (answer.truncated, len(answer.text) < 120) == (True, True)


@pytest.mark.parametrize(
    ("logprobs", "score"),
    [
        ({"content": [{"top_logprobs": [{"token": "7", "logprob": -0.1}]}]}, 7),
        ({"top_logprobs": [{"7": -0.1, "8": None, "token_id:x": -1}]}, 7),
        ({"content": [{"top_logprobs": [{"id": 3}]}]}, None),
        ({"top_logprobs": [{"7": float("nan")}]}, None),
        ({"top_logprobs": [{"7": 900}]}, None),
        ({"top_logprobs": "7"}, None),
    ],
)
def test_odd_log_probabilities_are_read_or_refused(server, logprobs, score):
    lm = connect(server)
    server.fault = lambda handler, _: handler.reply({"choices": [{"logprobs": logprobs}]})
    if score is None:
        with pytest.raises(BackendError, match="not in OpenAI's format"):
            lm.tag("Q?", "A.")
    else:
        assert lm.tag("Q?", "A.")[0].score == score


def test_a_thought_that_the_template_opens_is_written_or_else_closed(server, monkeypatch):
    lm = connect(server)
    tokenizer = lm.prompter.tokenizer
    monkeypatch.setattr(tokenizer, "chat_template", tokenizer.chat_template + "<think>")
    lm.tag("Q?", "Cats purr.")
    assert "<think>\n</think>\n\nCats purr. <confidence>" in server.bodies[-1]["text"]
    server.fault = lambda handler, body: (
        body["text"].endswith("<think>") and handler.stream(["Hm. Well. ", "</think>Cats purr."])
    )
    assert lm.generate("Q?").text == "Cats purr."
    assert "<think>Hm. Well. </think>Cats purr. <confidence>" in server.bodies[-1]["text"]
