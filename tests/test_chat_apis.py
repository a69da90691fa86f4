"""A chat API as the writer: its text, its thoughts, its tool calls, and the ways it goes wrong."""

import re
import signal
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lovec import (
    AdaptiveRAG,
    Answer,
    BackendError,
    Calibrator,
    ConfidenceLM,
    ContextWindowError,
    InputError,
    LovecError,
    ScoreError,
    Settings,
)
from lovec.judges import LLMJudge
from lovec.types.case import Case
from tests.mock_server import MockServer, encoded, events_of
from tests.test_thoughts import FORMS, HM, NO_THOUGHTS, SAID

pytestmark = pytest.mark.filterwarnings("ignore::lovec.UncalibratedWarning")

TAG = " <confidence> 9 </confidence>"
THREE = ["Cats purr.", " Dogs bark.", " Cows moo."]


class Doubter:
    """Doubts Rome, and keeps what it was asked."""

    def __init__(self):
        self.claims = []

    async def score(self, claim):
        self.claims.append(claim)
        return 0.1 if "Rome" in claim.text else 0.9


@pytest.fixture(scope="module")
def server():
    server = MockServer((), None, "hosted")
    yield server
    server.stop()


@pytest.fixture(scope="module")
def connected(server):
    """One client for the module, since making one takes longer than most tests."""
    lm = ConfidenceLM.from_server(server.url, "any", api="chat", max_retries=0)
    yield lm
    lm.close()


@pytest.fixture
def connect(server, connected):
    def connect(**options):
        with pytest.MonkeyPatch.context() as patch:
            if options.keys() <= {"scorer"}:
                shared = connected.backend.connection
                patch.setattr("lovec.backends.server.connection.Connection", lambda **_: shared)
            options = {"scorer": "tags", **options}
            return ConfidenceLM.from_server(server.url, "any", api="chat", **options)

    server.bodies.clear()
    return connect


@pytest.fixture
def lm(connect):
    return connect(scorer=Doubter())


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


@pytest.mark.parametrize(
    "text",
    [
        "\n  Cats purr.  Dogs bark.\r\n\r\n\tCows moo. \n\n",
        f"Write{TAG} after it. Or <confidence",
        "Run:\n\n```python\nx = 1. \n\n\nprint(x)  # <think>\n```",
        "| a | b |\n|---|---|\n| 1 | 2 |\n",
        "你好。再见。 Cats purr.Dogs bark 🐕",
        "👍",
        *NO_THOUGHTS,
    ],
)
def test_the_servers_text_comes_back_to_the_letter(server, lm, text):
    for chunks in ([text], list(text)):
        server.says(chunks)
        answer = lm.generate(f"Q?{TAG}")
        assert (answer.text, answer.truncated) == (text, False)
        assert all(text[s.start : s.end] == s.text for s in answer)
    assert [body["messages"] for body in server.bodies] == [
        [{"role": "user", "content": f"Q?{TAG}"}]
    ] * 2


def test_a_sentence_is_scored_while_the_server_still_writes(server, lm):
    scored = threading.Event()

    def slowly():
        events = events_of(["Cats purr. Dogs bark", " a lot."])
        yield events[0]
        if scored.wait(30):
            yield from events[1:]

    server.fault = lambda handler, _: handler.send(slowly())
    stream = lm.stream("Q?")
    assert next(stream).text == "Cats purr."
    scored.set()
    assert stream.collect().text == "Cats purr. Dogs bark a lot."


@pytest.mark.parametrize(
    ("gap", "again", "added"),
    [
        (" ", "It is in Norway.", " It is in Norway."),
        (" ", "**Norway** has it.", " **Norway** has it."),
        ("\n\n", "It is in Norway. It is cold.", "\n\nIt is in Norway. It is cold."),
        (" ", "Oslo is a city. It is in Norway.", " It is in Norway."),
        (" ", "**Oslo is a city!**\n\nIt is in Norway.", " It is in Norway."),
        (" ", f"{HM}</think>It is in Norway.", " It is in Norway."),
        (" ", "", ""),
        (" ", "(Nothing.)", ""),
    ],
)
def test_after_a_search_the_answer_goes_on_without_a_seam(server, lm, gap, again, added):
    server.says(words(f"<think>{HM}</think>Oslo is a city.{gap}It is near Rome. Go."), [again])
    answer = AdaptiveRAG(lm, lambda _: ["Oslo lies in Norway."]).generate("Where is Oslo?")
    assert (answer.text, answer.truncated) == (f"Oslo is a city.{added}", False)
    asked, said, request = (message["content"] for message in server.bodies[1]["messages"])
    assert ("Oslo lies in Norway." in asked, said, request[:5]) == (
        True,
        "Oslo is a city.",
        "Go on",
    )


def test_a_first_sentence_is_written_again_from_the_start(server, lm):
    server.says([f"<think>{HM}</think>It is near Rome."], [SAID])
    assert AdaptiveRAG(lm, lambda _: ["Norway."]).generate("Where is Oslo?").text == SAID
    assert [message["role"] for message in server.bodies[1]["messages"]] == ["user"]


@pytest.mark.parametrize("reply", FORMS)
def test_thoughts_are_no_part_of_the_answer(server, connect, reply):
    for chunks in ([reply], list(reply)):
        server.says(chunks)
        answer = connect(scorer=Doubter()).generate("Q?")
        assert ([s.text for s in answer], answer.text.strip()) == ([SAID], SAID)
        assert not answer.truncated


def test_a_thought_without_a_start_is_left_out_of_a_tagged_answer(server, connect):
    server.says(words(f"I should check.</think>{SAID}{TAG}"))
    assert [(s.text, s.score) for s in connect().generate("Q?")] == [(SAID, 9)]


def test_a_stream_that_showed_a_thought_fails_and_the_next_holds_it_back(server, lm):
    server.says(words(f"{HM}</think>{SAID}"))
    with pytest.raises(BackendError, match="began with a thought") as caught:
        list(lm.stream("Q?"))
    assert caught.value.partial == []
    assert [statement.text for statement in lm.stream("Q?")] == [SAID]
    server.says(words(HM), finish="length")
    with pytest.warns(RuntimeWarning, match="only thought"):
        assert lm.generate("Q?") == []
    server.says(THREE)
    assert lm.generate("Q?").text == "".join(THREE)


@pytest.mark.parametrize("finish", ["stop", "length", "content_filter"])
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ([f"<think>{HM} {SAID}"], "only thought"),
        ([f"[THINK]{HM}[/THINK]\n"], "only thought"),
        ([{"reasoning": SAID}], "only thought"),
        ([{"reasoning_content": SAID, "content": None}], "only thought"),
        ([None], "no text|before any text"),
        ([" \n"], "no text|before any text"),
    ],
)
def test_an_empty_answer_is_marked_and_explained(server, lm, reply, reason, finish):
    server.says(reply, finish=finish)
    with pytest.warns(RuntimeWarning, match=reason):
        answer = lm.generate("Q?")
    assert (answer, answer.truncated) == ([], True)


@pytest.mark.parametrize("finish", ["length", "content_filter", "MAX_TOKENS", "recitation"])
def test_a_reply_that_the_model_did_not_end_is_marked(server, lm, finish):
    server.says(["It lies on"], finish=finish)
    answer = lm.generate("Q?")
    assert (answer.text, answer.truncated, answer[0].truncated) == ("It lies on", True, True)
    assert answer.finish_reason == finish


@pytest.mark.parametrize("finish", ["abort", "error", "insufficient_system_resource", None])
def test_a_stream_that_failed_is_marked_when_collected(server, lm, finish):
    server.says(["Cats purr. It lies on"], finish=finish)
    stream = lm.stream("Q?")
    with pytest.raises(BackendError) as caught:
        list(stream)
    assert caught.value.partial.text == "Cats purr."
    assert stream.collect().truncated


async def test_a_stream_is_marked_only_if_it_is_closed_before_its_end(server, lm):
    server.says(THREE)
    early, late, awaited = lm.stream("Q?"), lm.stream("Q?"), lm.astream("Q?")
    next(early), list(late), await anext(awaited)
    early.close(), late.close(), await awaited.aclose()
    answers = early.collect(), late.collect(), await awaited.collect()
    assert [(len(a), a.truncated) for a in answers] == [(1, True), (3, False), (1, True)]


def test_a_stream_is_marked_after_ctrl_c(server, lm):
    waiting, interrupted = threading.Event(), threading.Event()

    def interrupting():
        yield from events_of(THREE[:2], finish=None)
        waiting.wait(30)
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait(30)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("Only the main thread gets signals.")
    server.fault = lambda handler, _: handler.send(interrupting())
    stream = lm.stream("Q?")
    next(stream)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        waiting.set() or next(stream)
    signal.signal(signal.SIGINT, earlier)
    interrupted.set()
    assert (stream.collect().text, stream.answer.truncated) == ("Cats purr.", True)


@pytest.mark.parametrize("unit", ["Oslo is in Norway. ", "奥斯陆在挪威。", "a" * 20, "\n" * 40])
@pytest.mark.filterwarnings("ignore:The answer is empty")
def test_a_server_that_ignores_the_token_limit_is_cut_off(server, lm, unit):
    for chunks in ([unit * 100], [unit] * 100):
        server.says(chunks)
        answer = lm.generate("Q?", max_new_tokens=30)
        assert answer.truncated
        assert (unit * 100).startswith(answer.text)
        assert len(answer.text) <= len(unit) * (9 if "Oslo" in unit else 30)
    assert server.bodies[0]["max_tokens"] == server.bodies[0]["max_completion_tokens"] == 30


def test_a_limit_in_extra_body_is_the_limit(server, connect):
    server.says(THREE * 9)
    lm = connect(scorer=Doubter(), extra_body={"max_completion_tokens": 500})
    assert not lm.generate("Q?", max_new_tokens=5).truncated
    assert server.bodies[0]["max_tokens"] == 500


def test_a_prompt_that_the_server_cut_is_an_error(server, lm):
    events = [*events_of(THREE), {"usage": {"prompt_tokens": 512}}]
    server.fault = lambda handler, _: handler.send(events)
    with pytest.raises(ContextWindowError, match="read only 512 tokens"):
        lm.generate("word " * 1000)
    assert lm.generate("word " * 500).text == "".join(THREE)


def test_a_reasoning_model_answers_with_default_arguments(server, lm):
    def think_first(handler, body):
        deltas = [{"reasoning": "Hm. "}] * 600 + THREE * 100
        limit = body.get("max_tokens") or body.get("max_completion_tokens") or len(deltas)
        return handler.stream(deltas[:limit], "length" if limit < len(deltas) else "stop")

    server.fault = think_first
    answer = lm.generate("Q?")
    assert (answer.text, answer.truncated) == ("".join(THREE * 100), False)


def test_extra_fields_reach_the_server_and_json_is_not_scored(server, lm):
    extra = {"top_p": 0.5, "temperature": None, "response_format": {"type": "json_object"}}
    text = '{"a": "Cats purr. Dogs bark.",\n "b": 2}\n'
    server.says(words(text))
    answer = lm.generate("Q?", extra_body=extra)
    assert (answer, answer.text, answer.truncated, lm.scorer.claims) == ([], text, False, [])
    assert {name: server.bodies[0].get(name) for name in extra} == extra


def test_a_stop_string_keeps_the_servers_usage(server, lm):
    server.says([*THREE, " Go", " on."], finish="length")
    answer = lm.generate("Q?", stop="Cows")
    assert (answer.text.strip(), answer.finish_reason) == ("Cats purr. Dogs bark.", "stop")
    assert (answer.usage.output_tokens, server.bodies[0]["stop"]) == (5, ["Cows"])


@pytest.mark.parametrize(
    ("said", "score"),
    [
        *((said, 9) for said in ("9", "9/10", "**9** out of 10", "9.", "9 </confidence>")),
        *((said, None) for said in ("10%", "10 percent", "1/1", "4 out of 5", "9/100", "7-8")),
    ],
)
def test_a_score_on_another_scale_is_no_score(server, connect, said, score):
    server.says([said])
    if score is None:
        with pytest.raises(ScoreError):
            connect().tag("Q?", SAID)
    else:
        assert connect().tag("Q?", SAID)[0].score == score


def refusing(server, fields, reply, status=400):
    def fault(handler, body):
        for field in fields & body.keys():
            hint = " Use 'max_completion_tokens' instead." if field == "max_tokens" else ""
            return handler.refuse(status, f"Unsupported parameter: '{field}'.{hint}")
        return handler.stream([reply])

    server.fault = fault


@pytest.mark.parametrize(("limit", "status"), [("max_tokens", 400), ("max_completion_tokens", 422)])
def test_refused_fields_are_left_out_from_then_on(server, lm, limit, status):
    refusing(server, {"temperature", "seed", "stream_options", limit}, SAID, status)
    assert [lm.generate("Q?", seed=1, max_new_tokens=256).text for _ in range(2)] == [SAID, SAID]
    assert len(server.bodies) == 4 + 2
    assert 256 in server.bodies[-1].values()


@pytest.mark.parametrize(
    "refusal",
    [
        {"detail": [{"input": {"temperature": 0}, "loc": ["body", "stream_options"]}]},
        {"object": "error", "message": {"detail": [{"loc": ["stream_options"]}]}},
        [{"error": {"message": 'Unknown name "stream_options"'}}],
        {"error": "unknown field stream_options"},
        {"error": {"message": "Unsupported.", "param": "stream_options"}},
    ],
)
def test_a_refused_field_is_found_in_any_form_of_error(server, lm, refusal):
    server.fault = lambda handler, body: (
        handler.reply(refusal, 422) if "stream_options" in body else handler.stream([SAID])
    )
    assert lm.generate("Q?").text == SAID
    assert "temperature" in server.bodies[-1]


@pytest.mark.parametrize(
    "event",
    [
        {"object": "error", "message": "oom"},
        {"choices": [{"error": {"message": "oom"}}]},
        {"choices": [{"message": {"content": "not "}}]},
        {"choices": [{"text": "not "}]},
        {"choices": [{"index": 1, "delta": {"content": "Bergen "}}]},
    ],
)
def test_an_event_that_would_be_lost_breaks_the_answer(server, lm, event):
    first, *rest = events_of(["Oslo is ", "in Sweden."])
    server.fault = lambda handler, _: handler.send([first, event, *rest])
    with pytest.raises(BackendError):
        lm.generate("Q?")


def test_text_after_the_end_needs_an_end_of_its_own(server, lm):
    events = events_of([SAID]) + events_of([" It lies on"], None)
    server.fault = lambda handler, _: handler.send(events)
    with pytest.raises(BackendError, match="before the answer ended"):
        lm.generate("Q?")


def test_a_reply_that_is_no_stream_is_quoted(server, lm):
    server.fault = lambda handler, _: handler.refuse(200, "quota exceeded")
    with pytest.raises(BackendError, match="quota exceeded"):
        lm.generate("Q?")


def test_a_judge_takes_the_servers_options_and_no_verdict_that_was_cut_off(server):
    server.says(["Rating: 1"], finish="length")
    options = {"use_evidence": False, "cache": False, "extra_body": {"top_k": 3}}
    judge = LLMJudge.from_server(server.url, "any", **options)
    assert judge.rate([SAID], "") == [None]
    assert server.bodies[-1]["top_k"] == 3


@pytest.mark.parametrize("said", ["10 million people live there.", "1. Oslo: 9", "5 stars"])
def test_a_number_in_prose_is_no_score(server, connect, said):
    server.says([said])
    with pytest.raises(ScoreError):
        connect().tag("Q?", SAID)


@pytest.mark.parametrize("tag", ["<confidence: 1/1>", "<confidence 10%>"])
def test_a_malformed_tag_leaves_nothing_in_the_text(server, connect, tag):
    server.says([f"{SAID} {tag}"], ["9"])
    assert connect().generate("Q?").text == SAID


def test_a_calibrated_scorer_that_was_saved_from_a_server_is_a_scorer(connect, tmp_path):
    calibrator = Calibrator(a=1, b=1, c=-1)
    Settings(trained=False, scorer="evidence", calibrator=calibrator).save(tmp_path)
    settings = connect(scorer=tmp_path).settings
    assert (settings.scorer, settings.calibrator) == ("evidence", calibrator)


def test_what_the_caller_chose_is_not_left_out_and_the_remedy_is_named(server, lm):
    refusing(server, {"temperature"}, SAID)
    assert lm.generate("Q?").text == lm.generate("Q?", temperature=1).text == SAID
    with pytest.raises(BackendError, match=r"'temperature'.*extra_body"):
        lm.generate("Q?", temperature=0.7)


def test_a_judge_works_on_a_server_that_refuses_fields(server):
    refusing(server, {"temperature", "max_tokens"}, "[THINK]Rating: 2[/THINK]Rating: 9/10")
    judge = LLMJudge.from_server(server.url, "any", use_evidence=False, cache=False)
    assert judge.rate_batch([Case(sentences=[SAID], question="Q?")]) == [[9]]


@pytest.mark.parametrize("listing", [{"data": ["mock"]}, {"data": None}, [{"id": [], "meta": 1}]])
def test_an_odd_list_of_models_means_a_chat_api(server, listing, monkeypatch):
    monkeypatch.setattr(server, "lists", lambda handler: handler.reply(listing))
    assert not ConfidenceLM.from_server(server.url, "mock").backend.continues_answers


@pytest.mark.parametrize(
    "delta", ["Oslo", *({"content": c} for c in ([{"type": "text"}], {"a": 1}, 0, ["A"], "\ud800"))]
)
def test_a_malformed_delta_is_named(server, lm, delta):
    server.fault = lambda h, _: h.send([{"choices": [{"delta": delta}]}, *events_of(THREE)])
    with pytest.raises(BackendError, match="not in OpenAI's format"):
        lm.generate("Q?")


def places(value):
    """Each (container, key) inside a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=150)
@given(st.data())
@pytest.mark.filterwarnings("ignore:The answer is empty")
def test_a_mangled_reply_ends_in_a_right_answer_a_marked_one_or_an_error(server, connect, data):
    """What is left out altogether is not tried: no client could tell that it was ever there."""
    with_tags = data.draw(st.booleans())
    texts = [text + TAG * with_tags for text in THREE]
    events = events_of([{"role": "assistant"}, {"reasoning": HM}, *texts])
    kind = data.draw(st.sampled_from(["value", "value", "cut", "insert", "finish"]))
    if kind == "value":
        container, key = data.draw(st.sampled_from(list(places(events))))
        odd = ["unknown", 7, -1.5, True, ["a"], [[]], [7], {"content": 7, "delta": 7, "choices": 7}]
        container[key] = data.draw(
            st.sampled_from([value for value in odd if type(value) is not type(container[key])])
        )
    elif kind == "cut":
        sent = b"".join(map(encoded, events))
        events = [sent[: data.draw(st.integers(0, len(sent)))]]
    elif kind == "insert":
        noise = [b"data: {\n\n", b"data: \xff\n\n", b": ping\n\n", b"data: [DONE]\n\n", None, {}]
        noise += [{"error": {"message": "Overloaded."}}, {"error": "No."}, {"choices": [{}, {}]}]
        events.insert(data.draw(st.integers(0, len(events))), data.draw(st.sampled_from(noise)))
    else:
        reason = data.draw(st.sampled_from(["abort", "error", "length", "content_filter", "", "?"]))
        events[data.draw(st.integers(0, 5)) :] = events_of([], reason)
    server.fault = lambda handler, _: handler.send(events)
    try:
        answer = (connect() if with_tags else connect(scorer=Doubter())).generate("Q?")
    except LovecError as error:
        answer = error.partial
        assert answer.truncated
    assert "".join(THREE).startswith(answer.text)
    assert answer.truncated or [(s.delta, s.score) for s in answer] == [(t, 9) for t in THREE]


TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
CALLS = [
    {"id": name, "type": "function", "function": {"name": "weather", "arguments": f'"{name}"'}}
    for name in ("Oslo", "Bergen")
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "parts",
    [
        CALLS,
        [{**call, "index": 0} for call in CALLS],
        [
            {"index": 0, "id": "Oslo", "function": {"name": "weather", "arguments": '"Os'}},
            {"index": 1, "id": "Bergen", "function": {"name": "weather"}},
            {"index": 0, "function": {"arguments": 'lo"'}},
            {"index": 1, "id": "", "function": {"name": "", "arguments": '"Bergen"'}},
        ],
    ],
)
def test_tool_calls_pass_through(server, lm, parts):
    lm.scorer.needs_passages = True
    server.says([{"tool_calls": [part]} for part in parts], finish="tool_calls")
    answer = lm.generate("Q?", tools=[TOOL], tool_choice="required")
    assert (answer, answer.truncated, answer.tool_calls) == ([], False, CALLS)
    assert Answer.from_json(answer.filter(0.5).to_json()).tool_calls == CALLS
    assert (server.bodies[0]["tools"], server.bodies[0]["tool_choice"]) == ([TOOL], "required")


def test_a_tool_call_right_after_a_thought_without_a_start_is_kept(server, lm):
    for _ in range(2):  # The first reply teaches lovec to expect the thought.
        server.says(["I should ask\n", "</think>", {"tool_calls": CALLS}], finish="tool_calls")
        answer = lm.generate("Q?", tools=[TOOL])
        assert (answer.text, answer.tool_calls, answer.finish_reason) == ("", CALLS, "tool_calls")


def test_a_thought_signature_comes_with_its_call_and_goes_back(server, lm):
    signed = {**CALLS[0], "extra_content": {"google": {"thought_signature": "abc"}}}
    server.says([{"tool_calls": [signed]}, {"tool_calls": [{"extra_content": None}]}], [SAID])
    chat = [{"role": "user", "content": "Q?"}]
    chat += [{"role": "assistant", "tool_calls": lm.generate(chat, tools=[TOOL]).tool_calls}]
    lm.generate([*chat, {"role": "tool", "content": "Rain.", "tool_call_id": "Oslo"}])
    assert server.bodies[1]["messages"][1]["tool_calls"] == [signed]


def test_a_tools_result_is_a_message_to_the_writer_and_a_passage_to_the_scorer(server, lm):
    lm.scorer.needs_passages = True
    chat = [
        {"role": "user", "content": "Is it wet?"},
        {"role": "assistant", "content": "", "tool_calls": CALLS[:1]},
        {"role": "tool", "content": "Rain in Oslo.", "tool_call_id": "Oslo"},
    ]
    server.says(["It rains in Oslo."])
    (statement,) = lm.generate([chat[0], {**chat[1], "content": None}, chat[2]])
    assert server.bodies[0]["messages"] == chat
    assert lm.scorer.claims[0].question == "Is it wet?"
    assert [(p.text, p.name) for p in statement.sources] == [("Rain in Oslo.", "weather")]
    assert lm.tag(chat, "It rains.")[0].sources == statement.sources


def test_tools_are_refused_if_malformed_or_if_the_writer_writes_tags(connect, lm):
    with pytest.raises(InputError, match="calls no tools"):
        connect().stream("Q?", tools=[TOOL])
    with pytest.raises(InputError, match="must look like"):
        lm.generate("Q?", tools=[{"name": "weather"}])
    with pytest.raises(InputError, match="tool_call_id"):
        lm.generate([{"role": "user", "content": "Q?"}, {"role": "tool", "content": "Rain."}])
