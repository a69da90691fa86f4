import io
import pty
import sys

import pytest

from lovec import Answer, ConfidenceLM
from lovec.cli import main
from tests.fakes import tagged


@pytest.fixture
def model(scripted, monkeypatch):
    model = scripted(tagged(("Cats purr.", 9), ("Dogs bark.", 2)))
    monkeypatch.setattr(ConfidenceLM, "from_pretrained", lambda name, **_: model)
    return model


def test_a_pipe_gets_plain_lines(model, capsys):
    assert main(["ask", "Q?"]) == 0
    assert capsys.readouterr().out == "[0.90] Cats purr.\n[0.20] Dogs bark.\n"


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(model, monkeypatch, no_color, coloured):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with open(terminal, "w") as output, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stdout", output)
        main(["ask", "Q?"])
        assert shown.read(1000).startswith(b"\x1b[32m[0.90]" if coloured else b"[0.90]")


@pytest.mark.parametrize("command", [["ask", "Q?"], ["tag", "Q?", "Cats purr. Dogs bark."]])
def test_min_confidence_and_json(model, capsys, command):
    main([*command, "--min-confidence", "0.5"])
    assert capsys.readouterr() == (
        "[0.90] Cats purr.\n",
        "lovec: left out 1 of 2 sentences, under 0.5\n",
    )
    main([*command, "--min-confidence", "0.5", "--json"])
    assert Answer.from_json(capsys.readouterr().out).text == "Cats purr."


def test_options_may_stand_between_the_question_and_the_text(model, capsys):
    main(["tag", "Q?", "--json", "Cats purr."])
    assert Answer.from_json(capsys.readouterr().out).text == "Cats purr."


def test_tag_reads_a_pipe_or_a_file_as_windows_saves_it(model, capsys, monkeypatch, tmp_path):
    data = "Cats purr.\r\nDogs bark.\r\n".encode("utf-8-sig")
    (tmp_path / "a.txt").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    main(["tag", "Q?"])
    main(["tag", "Q?", "--file", str(tmp_path / "a.txt")])
    assert capsys.readouterr().out == "[0.90] Cats purr.\n[0.20] Dogs bark.\n" * 2


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_escape_codes_are_shown_not_run(model, capsys, flags):
    main(["tag", "Q?", "Red \x1b[31m and \x9b2J \u202e bell \x07.", *flags])
    shown = capsys.readouterr().out
    assert "1b[31m" in shown
    assert shown.strip().isprintable()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (
            ["ask", "Q?", "--min-confidence", "7"],
            2,
            "--min-confidence must be a number from 0 to 1",
        ),
        (["ask", " "], 2, "The prompt is empty"),
        (["ask", "Q?", "--max-new-tokens", "0"], 2, "max_new_tokens"),
        (["tag", "Q?", "--file", "not/there.txt"], 2, "Can't read not/there.txt"),
        (["tag", "-"], 2, "only one of the question"),
        (["ask", "-", "--context", "-"], 2, "only one of the question"),
        (["ask", "Q?", "--model", "runs/not/there"], 1, "runs/not/there"),
    ],
)
def test_errors_name_their_cause(capsys, arguments, status, cause):
    assert main(arguments) == status
    printed = capsys.readouterr()
    assert (printed.out, cause in printed.err) == ("", True)
