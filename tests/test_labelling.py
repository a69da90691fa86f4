"""`recipes/label.py`, with a writer, a judge and Wikipedia all on mock servers."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlparse

import pytest

from lovec import ConfidenceLM
from lovec.cache import Cache
from lovec.cli import label
from lovec.data.questions import Question
from lovec.labelling import output
from lovec.labelling.drafts import draft_answers
from lovec.plain import load_plain
from lovec.text.tags import format_tag
from lovec.types.decoding import Decoding
from lovec.types.rated import to_rated
from tests.helpers import ROOT, read, recipe, row, write

OTHERS = json.dumps(row(("A.", 5)))
NAMES = [f"Name{i}" for i in range(6)]


def respond(handler, body):
    if body["model"] == "judge":
        return handler.stream(["Rating: 9/10" if "purrs" in body["text"] else "Hm."])
    if "Nobody" in body["text"]:
        return handler.stream(["I'm sorry, but I don't know. Ask again."])
    return handler.stream(["It purrs.\n\nIt flies. It is cu"], "length")


@pytest.fixture
def server(serve):
    server = serve(owner="hosted")
    server.fault = respond
    return server


@pytest.fixture
def flags(server, tmp_path):
    rows = [{"entity": name, "evidence": "E."} for name in [*NAMES, "Nobody", NAMES[0]]]
    flags = [
        write(tmp_path / "q.jsonl", rows),
        "--output",
        tmp_path / "out.jsonl",
        "--batch-size",
        2,
    ]
    return [*flags, "--url", server.url, "--judge", "judge", "--judge-url", server.url]


def entities(tmp_path):
    return [one.entity for one in to_rated(tmp_path / "out.jsonl")]


def test_rows_have_the_format_of_the_bundled_ratings(flags, tmp_path, caplog):
    recipe("label", *flags)
    assert entities(tmp_path) == NAMES
    first, bundled = read(tmp_path / "out.jsonl")[0], read(ROOT / "data/answers.jsonl")[0]
    assert first.keys() >= bundled.keys()
    assert first["sentences"][0].keys() == bundled["sentences"][0].keys()
    assert (first["answer"], first["complete"]) == ("It purrs.\n\nIt flies.", False)
    assert [sentence["factuality"] for sentence in first["sentences"]] == [9, None]
    assert "1 answers make no claim" in caplog.text


def test_a_killed_run_loses_and_repeats_no_row(server, flags, tmp_path, monkeypatch):
    reached = threading.Event()
    server.fault = lambda h, body: (
        (reached.set() or True) if "Name4" in body["text"] else respond(h, body)
    )
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "cache"))
    with subprocess.Popen([sys.executable, ROOT / "recipes/label.py", *map(str, flags)]) as process:
        assert reached.wait(120)
        process.kill()
    assert (process.returncode, entities(tmp_path)) == (-signal.SIGKILL, NAMES[:4])
    file = tmp_path / "out.jsonl"
    file.write_bytes(file.read_bytes()[:-40])  # As if the kill had come in mid-write.
    server.fault = respond
    recipe("label", *flags)
    recipe("label", *flags)
    assert entities(tmp_path) == NAMES


def test_two_runs_into_one_file_take_turns(server, flags, tmp_path, monkeypatch):
    waits = threading.Event()
    monkeypatch.setattr(output.logger, "filters", [lambda r: "Another" not in r.msg or waits.set()])
    server.fault = lambda handler, body: waits.wait(60) and respond(handler, body)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: label.main(list(map(str, flags))), range(2)))
    assert (waits.is_set(), entities(tmp_path)) == (True, NAMES)


def test_a_file_that_an_editor_saved_again_goes_on(flags, tmp_path):
    recipe("label", *flags)
    file = tmp_path / "out.jsonl"
    file.write_bytes("\r\n".join(file.read_text().splitlines()[:3]).encode("utf-8-sig"))
    recipe("label", *flags)
    assert entities(tmp_path) == NAMES


@pytest.mark.parametrize(
    ("written", "finish"),
    [
        ("It purrs.TAG\n\nIt flies.TAG", "stop"),
        ("It purrs.TAG\n\nIt flies.TAG", "length"),
        ("It purrs.TAG\n\nIt flies.TAG It is cu", "length"),
        ("It purrs.TAG\n\nIt flies. <confidence> 1", "length"),
        ("It purrs.TAG\n\nIt flies. <conf", "length"),
        ("Let me see.TAG</think>It purrs.TAG\n\nIt flies.TAG", "stop"),
    ],
)
def test_a_trained_models_tags_are_taken_out(server, written, finish):
    text = written.replace("TAG", format_tag(9))
    server.fault = lambda handler, _: handler.stream([text], finish)
    lm = load_plain("trained", server.url)
    (draft,) = draft_answers(lm, [Question(question="Q?")], Decoding(), Cache(False), batch=1)
    assert (draft.answer, draft.texts) == ("It purrs.\n\nIt flies.", ["It purrs.", "It flies."])


def test_a_judge_that_is_down_costs_no_answer(server, flags, tmp_path):
    server.fault = lambda h, b: h.refuse(503) if b["model"] == "judge" else respond(h, b)
    with pytest.raises(SystemExit, match="503"):
        recipe("label", *flags)
    server.fault = respond
    recipe("label", *flags)
    assert entities(tmp_path) == NAMES
    assert sum(body["model"] != "judge" for body in server.bodies) == len(NAMES) + 1


@pytest.mark.parametrize("content", [OTHERS, OTHERS + '\n{"format_version":1,"que', "My notes"])
def test_another_file_is_left_alone(flags, tmp_path, content):
    (tmp_path / "out.jsonl").write_text(content)
    with pytest.raises(SystemExit, match=r"out\.jsonl"):
        recipe("label", *flags)
    assert (tmp_path / "out.jsonl").read_text() == content


def test_evidence_comes_from_wikipedia(serve, server, flags, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("lovec.data.wikipedia.sleep", lambda _: None)
    pages = {
        "A & B": {"extract": "A duo."},
        "Mercury": {"extract": "Or", "pageprops": {"disambiguation": ""}},
    }

    def page(handler):
        (title,) = parse_qs(urlparse(handler.path).query)["titles"]
        return handler.reply({"query": {"pages": [pages.get(title, {"missing": True})]}})

    wikipedia = serve()
    wikipedia.lists = lambda handler: handler.refuse(403)
    (tmp_path / "names.txt").write_text("A & B\nMercury\nZzz\n")
    flags = [tmp_path / "names.txt", *flags[1:], "--wikipedia", "--wikipedia-api", wikipedia.url]
    with pytest.raises(SystemExit, match=r"Can't get 'A & B'.*403"):
        recipe("label", *flags)
    wikipedia.lists = page
    recipe("label", *flags)
    assert entities(tmp_path) == ["A & B"]
    assert 'Evidence: "A duo."' in server.bodies[-1]["text"]
    assert "2 questions have no evidence" in caplog.text


def test_the_real_model_writes_and_the_local_judge_rates(lm, tmp_path, monkeypatch):
    monkeypatch.setattr(ConfidenceLM, "from_pretrained", lambda *_, **__: lm)
    data = tmp_path / "q.csv"
    data.write_text("Question;Evidence\nWhat is the capital of France?;Paris is France's capital.")
    recipe("label", data, "--output", tmp_path / "out.jsonl", "--max-new-tokens", 9)
    sentence = read(tmp_path / "out.jsonl")[0]["sentences"][0]
    assert "Paris" in sentence["text"]
    assert (sentence["factuality"] >= 8, -1 < sentence["mean_logprob"] < 0) == (True, True)


def test_a_question_past_the_context_window_stops_no_other(scripted, caplog):
    questions = [Question(question="Why? " * 999), Question(question="Q?")]
    lm = scripted(["Cats purr."], context_window=99)
    drafts = draft_answers(lm, questions, Decoding(), Cache(False), batch=2)
    assert [draft.texts for draft in drafts] == [[], ["Cats purr."]]
    assert "is not asked" in caplog.text


def test_a_served_model_gets_its_key_and_is_asked_anew(server, flags, tmp_path, monkeypatch):
    monkeypatch.setenv("LOVEC_URL_API_KEY", "sesame")
    recipe("label", *flags)
    assert "Bearer sesame" in [headers["Authorization"] for _, headers in server.requests]
    assert not list(tmp_path.glob(".*progress"))
    (tmp_path / "out.jsonl").unlink()
    server.fault = lambda h, b: respond(h, b) if b["model"] == "judge" else h.stream(["It purrs!"])
    recipe("label", *flags)
    assert read(tmp_path / "out.jsonl")[0]["answer"] == "It purrs!"
