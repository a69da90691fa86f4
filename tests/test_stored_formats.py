"""Files that earlier releases wrote."""

import json

import pytest

from lovec import Answer, Calibrator, Evidence, InputError, Passage, Settings, Span, Statement
from lovec.evaluation.report import Report
from lovec.judges.local import Weights
from lovec.types.display import to_terminal
from lovec.types.rated import read_rated
from tests.helpers import ROOT, read

FIXTURES = ROOT / "tests/fixtures"


@pytest.mark.parametrize("version", [1, 2])
def test_settings_open_whole(version):
    stored = json.loads((FIXTURES / f"settings-v{version}/lovec_config.json").read_text())
    opened = Settings.load(FIXTURES / f"settings-v{version}").model_dump()
    assert opened == {"calibrator": None, **stored, "format_version": 2}


def test_settings_with_a_scorer_are_of_version_3(tmp_path):
    Settings(scorer="evidence", calibrator=Calibrator(c=1)).save(tmp_path)
    opened = Settings.load(tmp_path)
    assert (opened.format_version, opened.scorer, opened.calibrator.c) == (3, "evidence", 1)


def test_an_answer_of_version_1_opens_whole_and_takes_new_fields():
    stored = (FIXTURES / "answer-v1.json").read_text()
    answer = Answer.from_json(stored)
    assert answer.to_dict() == json.loads(stored)
    assert (answer[1].spans, answer[1].evidence, answer.declined) == ((), None, False)
    answer.add(Statement("More.", 0.2, spans=[Span(0, 4, 0.1)]))
    assert answer.to_dict()["format_version"] == 2
    assert Answer.from_json(answer.to_json()) == answer


def test_an_answer_from_a_newer_release_is_refused():
    with pytest.raises(InputError, match="Upgrade lovec"):
        Answer.from_json('{"format_version": 3, "statements": []}')


def test_ratings_open_whole():
    file = FIXTURES / "ratings-v1.jsonl"
    for row, stored in zip(read_rated([file], "test"), read(file), strict=True):
        sentences = stored.pop("sentences")
        assert row.model_dump().items() >= stored.items()
        assert [(s.text, s.factuality) for s in row.sentences] == [
            (s["text"], s["factuality"]) for s in sentences
        ]


def test_judge_weights_open_whole():
    stored = (FIXTURES / "judge-weights-v1.json").read_text()
    assert Weights.model_validate_json(stored).model_dump() == json.loads(stored)


def test_results_are_known_by_their_setup():
    folder = FIXTURES / "results-v1"
    setup = json.loads((folder / "results.json").read_text())["setup"]
    assert Report(folder, setup).setup == setup
    with pytest.raises(InputError, match="other results"):
        Report(folder, setup | {"split": "dev"})


def test_the_views_show_spans_and_evidence_as_text():
    passage = Passage("It is <b>14</b>\x1b[2J days.", metadata={"source": "<i>.md"})
    evidence = Evidence(quote=passage.text, passage=passage)
    statement = Statement("It is <3 days.", 0.2, spans=[Span(6, 8, 0.1)], evidence=evidence)
    assert to_terminal(statement, colour=False).splitlines() == [
        "[0.20] It is <3 days.",
        "       doubtful: <3",
        '       <i>.md: "It is <b>14</b>\\x1b[2J days."',
    ]
    assert "\x1b[4m<3\x1b[24m" in to_terminal(statement, colour=True)
    page = Answer([statement])._repr_html_()
    assert '">&lt;3</span>' in page
    assert "[1] &lt;i&gt;.md: &quot;It is &lt;b&gt;14" in page


def test_a_statement_that_was_pickled_with_fewer_fields_is_whole():
    state = Statement("A.", 0.5).__getstate__()
    state["__dict__"] = {k: v for k, v in state["__dict__"].items() if k not in ("kind", "spans")}
    (loaded := Statement.__new__(Statement)).__setstate__(state)
    assert (loaded.kind, loaded.spans) == ("claim", ())
