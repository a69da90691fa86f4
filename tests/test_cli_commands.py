"""Documents, servers, chat and files of questions on the command line."""

import csv
import io
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from lovec import Answer, BackendError, ConfidenceLM
from lovec.cache import Cache
from lovec.cli import batch, main
from lovec.cli.app import COMMANDS
from tests.fakes import PASSAGE, QUESTION, RIGHT, tagged


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "ada.md").write_text(f"# Ada\n\n{PASSAGE}\n")


@pytest.fixture
def install(scripted, monkeypatch):
    def start(script=lambda _: tagged((RIGHT, 8)), **options):
        lm = scripted(script, **options)
        monkeypatch.setattr(ConfidenceLM, "from_pretrained", lambda name, **_: lm)
        return lm.backend

    return start


@pytest.fixture
def pipe(monkeypatch):
    return lambda text: monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-8-sig")))
    )


DOCS = ["--model", "any", "--docs", "docs", "--keywords-only"]
CITED = f'[0.80] {RIGHT}\n       ada.md, Ada: "{PASSAGE}"\n'


def test_help_lists_every_command_and_loads_no_model_library(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    assert set(COMMANDS) <= set(capsys.readouterr().out.split())
    code = "import sys, lovec.cli.ask, lovec.cli.serve; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"torch", b"numpy", b"openai", b"fastapi", b"tantivy"} & set(loaded.split())


@pytest.mark.parametrize("command", [["ask", QUESTION], ["tag", QUESTION, RIGHT], ["chat"]])
def test_docs_show_the_quote_and_its_file(install, pipe, capsys, command):
    install()
    pipe(QUESTION)
    assert main([*command, *DOCS]) == 0
    assert capsys.readouterr() == (CITED, "")


def test_a_declined_answer_says_so_whatever_the_filter(install, capsys):
    install()
    flags = [
        *DOCS,
        "--threshold",
        "0.9",
        "--min-confidence",
        "0.5",
        "--decline-message",
        "No idea.",
    ]
    main(["ask", QUESTION, *flags])
    assert capsys.readouterr() == ("[declined] No idea.\n       nearest: ada.md, Ada\n", "")
    main(["ask", QUESTION, *flags, "--json"])
    answer = Answer.from_json(capsys.readouterr().out)
    assert (answer.declined, answer.text) == (True, "No idea.")


def test_a_cut_off_answer_says_so(install, capsys):
    install()
    main(["ask", QUESTION, "--max-new-tokens", "3"])
    assert "cut off" in capsys.readouterr().err


def test_url_and_scorer_reach_the_server(serve, capsys, monkeypatch):
    server, keys = serve([RIGHT], owner="openai"), []
    server.fault = lambda handler, _: keys.append(handler.headers["Authorization"])
    monkeypatch.setenv("LOVEC_URL_API_KEY", "sesame")
    scorer = SimpleNamespace(score=lambda claim: 0.8, fingerprint="fixed")
    monkeypatch.setattr("lovec.loading.scorers.EvidenceScorer", lambda device: scorer)
    flags = ["--url", server.url, "--scorer", "evidence", *DOCS, "--model", "base"]
    assert main(["ask", QUESTION, *flags]) == 0
    assert capsys.readouterr().out == CITED
    assert (server.bodies[-1]["model"], set(keys)) == ("base", {"Bearer sesame"})


def test_a_dash_reads_the_question_and_a_file_name_the_passage(install, pipe, capsys):
    model = install()
    pipe("Where is Oslo?\r\n")
    assert main(["ask", "-"]) == 0
    assert "user\nWhere is Oslo?<" in model.seen[0]
    main(["tag", QUESTION, RIGHT, "--context", "docs/ada.md", "--json"])
    evidence = Answer.from_json(capsys.readouterr().out.splitlines()[-1])[0].evidence
    assert (evidence.passage.name, evidence.quote) == ("docs/ada.md", PASSAGE)
    main(["tag", QUESTION, "docs/ada.md"])
    assert "use --file" in capsys.readouterr().err
    for name, cause in [("gone.md", "no file gone.md"), ("docs", "use --docs")]:
        assert main(["tag", QUESTION, RIGHT, "--context", name]) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ask", "Q?", "--url", "http://127.0.0.1:1/v1"], "--url needs --model"),
        (["ask", "Q?", "--threshold", "0.5"], "need --docs"),
        (["chat", "--docs", "docs", "--threshold", "6"], "--threshold must be"),
        (["ask", "Q?", "--docs", "gone"], "not a folder"),
        (["ask", "--file", "docs/ada.md"], "must end in .jsonl"),
        (["serve", "--api-key", ""], "key is empty"),
    ],
)
def test_bad_flags_are_refused_before_a_model_loads(monkeypatch, capsys, arguments, cause):
    monkeypatch.delattr(ConfidenceLM, "from_pretrained")
    assert main(arguments) == 2
    assert cause in capsys.readouterr().err


def test_chat_remembers_until_it_is_cleared(install, pipe):
    model = install()
    pipe("First?\n\nSecond?\n/clear\nThird?\n/exit\nFourth?\n")
    assert main(["chat", "--system", "Be brief."]) == 0
    second = next(prompt for prompt in model.seen if "Second?" in prompt)
    assert all(part in second for part in ("Be brief.", "First?", RIGHT))
    assert ("Third?" in model.seen[-1], "Second?" in model.seen[-1]) == (True, False)


def test_chat_outlives_the_window_and_a_message_that_never_fits(install, pipe, capsys):
    model = install(context_window=300)
    lines = [f"Question {n}: {'word ' * 30}?" for n in range(8)]
    pipe("\n".join([*lines, "word " * 400, f"Last: {'word ' * 150}?"]))
    assert main(["chat"]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"[0.80] {RIGHT}\n" * 9
    assert ("forgot the oldest" in printed.err, printed.err.count("too long")) == (True, 1)
    eighth = next(prompt for prompt in model.seen if "Question 7" in prompt)
    assert ("Question 6" in eighth, "Question 3" in eighth) == (True, False)


def test_ctrl_c_on_a_terminal_stops_one_answer(install, monkeypatch):
    model = install()
    typed = ["First?", "Second?"]

    def read(_):
        if not typed:
            raise EOFError
        return typed.pop(0)

    def interrupt(text, **_):
        if typed:
            raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr("builtins.input", read)
    monkeypatch.setattr("lovec.cli.terminal._print", interrupt)
    assert main(["chat"]) == 0
    assert ("Second?" in model.seen[-1], "First?" in model.seen[-1]) == (True, False)


def rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", "One, two?\r\n\r\nCafé?"),
        ("q.csv", 'Our list\nID;Question\n1;"One, two?"\n;\n2;Café?\n'),
        ("q.jsonl", '"One, two?"\n{"messages": [{"role": "user", "content": "Café?"}]}\n'),
    ],
)
def test_questions_of_any_format_give_json_lines(install, tmp_path, capsys, name, text):
    install()
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    assert main(["ask", "--file", name]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line)["question"] for line in lines] == ["One, two?", "Café?"]
    assert Answer.from_json(lines[1]).text == RIGHT


def test_a_failure_loses_nothing_and_is_all_that_is_asked_again(install, tmp_path):
    down = True

    def script(prompt):
        if down and "Q2?" in prompt:
            raise BackendError("The engine is down.")
        return tagged((RIGHT, 8))

    model = install(script)
    (tmp_path / "q.txt").write_text("Q1?\nQ2?\nQ3?\n")
    command = ["ask", "--file", "q.txt", "--output", "out/a.jsonl"]
    assert main(command) == 1
    errors = [row.get("error") for row in rows(tmp_path / "out/a.jsonl")]
    assert errors == [None, "The engine is down.", None]
    down, model.seen = False, []
    assert main(command) == 0
    assert [row["text"] for row in rows(tmp_path / "out/a.jsonl")] == [RIGHT] * 3
    assert all("Q2?" in prompt for prompt in model.seen)
    model.seen.clear()
    assert (main(command), model.seen) == (0, [])
    (tmp_path / "out/a.jsonl").unlink()
    main(command)
    assert any("Q1?" in prompt for prompt in model.seen)


def test_a_stopped_run_resumes_and_changed_documents_start_it_anew(install, tmp_path, monkeypatch):
    model, cached = install(), Cache.map

    def stop_at_the_second(cache, compute, numbers, **options):
        if numbers == [1]:
            raise KeyboardInterrupt
        return cached(cache, compute, numbers, **options)

    (tmp_path / "q.txt").write_text("Ada one?\nAda two?\n")
    command = ["ask", "--file", "q.txt", "--output", "a.jsonl", "--batch-size", "1", *DOCS]
    monkeypatch.setattr(Cache, "map", stop_at_the_second)
    assert (main(command), len(rows(tmp_path / "a.jsonl"))) == (130, 1)
    monkeypatch.setattr(Cache, "map", cached)
    model.seen.clear()
    assert (main(command), [row["id"] for row in rows(tmp_path / "a.jsonl")]) == (0, [1, 2])
    assert not any("Ada one?" in prompt for prompt in model.seen)
    (tmp_path / "docs" / "new.md").write_text("Ada wrote notes.")
    main(command)
    assert any("Ada one?" in prompt for prompt in model.seen)


def test_stopping_a_retry_keeps_the_other_answers_in_the_output(install, tmp_path, monkeypatch):
    def script(prompt):
        if "Q1?" in prompt:
            raise BackendError("The engine is down.")
        return tagged((RIGHT, 8))

    def interrupt(*_):
        raise KeyboardInterrupt

    install(script)
    (tmp_path / "q.txt").write_text("Q1?\nQ2?\nQ3?\n")
    command = ["ask", "--file", "q.txt", "--output", "a.jsonl", "--batch-size", "1"]
    assert main(command) == 1
    monkeypatch.setattr(batch, "runtime", SimpleNamespace(run_all=interrupt))
    assert (main(command), [row["id"] for row in rows(tmp_path / "a.jsonl")]) == (130, [2, 3])


def test_csv_cells_are_text_and_no_other_file_is_replaced(install, tmp_path, capsys):
    install()
    (tmp_path / "q.csv").write_text("id,question\n-7,=Ada()\nb,Zebras?\nc,\n")
    command = ["ask", "--file", "q.csv", *DOCS, "--output"]
    assert main([*command, "a.csv"]) == 1
    written = (tmp_path / "a.csv").read_bytes()
    first, *others = csv.DictReader(io.StringIO(written.decode("utf-8-sig")))
    assert list(first.values()) == [
        "'-7",
        "'=Ada()",
        RIGHT,
        "answered",
        "0.8",
        "ada.md",
        PASSAGE,
        "",
    ]
    assert [row["status"] for row in others] == ["declined", "failed"]
    assert main([*command, "q.csv"]) == main([*command, "a.csv", "--temperature", "1"]) == 2
    (tmp_path / "a.csv").write_bytes(written + b"my note")
    assert main([*command, "a.csv"]) == 2
    assert capsys.readouterr().err.count("Choose another --output") == 3
    assert (tmp_path / "a.csv").read_bytes() == written + b"my note"


def test_answers_stay_private_and_beside_the_output(install, tmp_path, monkeypatch):
    install()
    (tmp_path / "q.txt").write_text("Ada one?\nAda two?\n")
    (output := tmp_path / "out/a.jsonl").parent.mkdir()
    output.touch(0o600)
    attempt, seen = batch.attempt, []

    def look(*arguments):
        seen.extend(file.stat().st_mode & 0o077 for file in output.parent.rglob("*"))
        return attempt(*arguments)

    monkeypatch.setattr(batch, "attempt", look)
    assert main(["ask", "--file", "q.txt", "--output", str(output), "--batch-size", "1"]) == 0
    assert (len(seen), any(seen)) == (6, False)
    assert (list(output.parent.iterdir()), output.stat().st_mode & 0o777) == ([output], 0o600)
    assert RIGHT.encode() not in Cache().file.read_bytes()


def test_each_line_of_a_txt_file_is_a_question(install, tmp_path, capsys):
    install()
    lines = ["Who?", "Question, answer or comment: why?", "Question", "Tell me of Ada."]
    (tmp_path / "q.txt").write_text("\n".join(lines))
    assert main(["ask", "--file", "q.txt"]) == 0
    assert [json.loads(row)["question"] for row in capsys.readouterr().out.splitlines()] == lines


@pytest.mark.parametrize("flags", [[], ["--model", "lovec-3b"], ["--url", "u", "--model", "m"]])
def test_calibrating_another_model_needs_its_own_ratings(capsys, flags):
    with pytest.raises(SystemExit):
        main(["calibrate", "--output", "out", *flags])
    assert "--data is needed" in capsys.readouterr().err
