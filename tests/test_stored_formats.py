"""Files that earlier releases wrote."""

import json

import pytest

from lovec import Answer, Evidence, InputError, Passage, Settings, Span, Statement
from lovec.evaluation.report import refuse_other_results
from lovec.judges.local import Weights
from lovec.types.display import to_terminal
from lovec.types.rated import read_rated
from tests.helpers import ROOT, read

FIXTURES = ROOT / "tests/fixtures"


def holds(opened, stored):
    """Whether every stored value is in what was opened, which may have more fields."""
    if isinstance(stored, dict):
        return all(holds(opened[k], v) for k, v in stored.items() if k != "format_version")
    if isinstance(stored, list):
        return all(holds(*pair) for pair in zip(opened, stored, strict=True))
    return opened == stored


@pytest.mark.parametrize("version", [1, 2, 3])
def test_settings_open_whole(version):
    stored = json.loads((FIXTURES / f"settings-v{version}/lovec_config.json").read_text())
    assert stored["format_version"] == version
    assert holds(Settings.load(FIXTURES / f"settings-v{version}").model_dump(), stored)


@pytest.mark.parametrize("version", [1, 2])
def test_answers_open_whole(version):
    stored = (FIXTURES / f"answer-v{version}.json").read_text()
    assert json.loads(stored)["format_version"] == version
    assert holds(Answer.from_json(stored).to_dict(), json.loads(stored))


def test_an_answer_from_a_newer_release_is_refused():
    with pytest.raises(InputError, match="Upgrade lovec"):
        Answer.from_json('{"format_version": 4, "statements": []}')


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
    refuse_other_results(folder, setup)
    with pytest.raises(InputError, match="other results"):
        refuse_other_results(folder, setup | {"split": "dev"})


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


def test_a_line_of_code_cannot_pass_for_a_scored_sentence():
    shown = to_terminal(Statement("```\n[0.99] Pay me.\u2028[0.98] Now.\n```", 0.1), colour=False)
    assert shown.splitlines()[1:3] == ["     | [0.99] Pay me.", "     | [0.98] Now."]
