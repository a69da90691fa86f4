import json
from datetime import date

import pytest
from pydantic import ValidationError

from lovec import Answer, Evidence, InputError, Passage, Statement


def answer_of(*parts, suffix=""):
    answer = Answer(suffix=suffix)
    for prefix, text, confidence in parts:
        answer.add(Statement(text, confidence, prefix=prefix))
    return answer


@pytest.fixture
def answer():
    parts = ("", "A.", 0.2), (" ", "B.", 0.7), ("\n\n", "C.", 0.1), (" ", "D.", 0.9)
    return answer_of(*parts, suffix="\n")


@pytest.mark.parametrize("confidence", [7, -0.1, float("nan"), "0.5", True])
def test_a_confidence_is_a_number_from_0_to_1(confidence):
    with pytest.raises(ValidationError, match="confidence"):
        Statement("A.", confidence)


def test_a_statement_is_frozen_hashable_and_survives_json():
    statement = Statement("A.", 1, score=10, sources=[Passage("P", metadata={"page": 3})])
    with pytest.raises(ValidationError):
        statement.text = "B."
    assert {Statement.from_json(statement.to_json())} == {statement}
    with pytest.raises(InputError, match="confidence"):
        Statement.from_json('{"text": "A."}')


def test_any_metadata_becomes_json():
    passage = Passage("P", metadata={"day": date(2020, 1, 2), "odd": range(2), "type": int})
    written = json.loads(Statement("A.", 0.5, sources=[passage]).to_json())
    assert written["sources"][0]["metadata"]["day"] == "2020-01-02"


def test_statements_made_by_hand_are_joined_by_spaces():
    answer = Answer([Statement("A.", 0.1), Statement("B.", 0.9), Statement("C.", 0.9)])
    assert (answer.text, answer.filter(0.5).text) == ("A. B. C.", "B. C.")


def test_filter_keeps_breaks_and_moves_offsets(answer):
    kept = answer.filter(0.7)
    assert kept.text == "B.\n\nD.\n"
    assert [kept.text[s.start : s.end] for s in kept] == ["B.", "D."]
    assert answer.filter(0).text == answer.text == "A. B.\n\nC. D.\n"


def test_filtering_everything_leaves_no_text(answer):
    assert answer.filter(1).text == ""


def test_filter_lets_no_unscored_words_through():
    answer = answer_of(("<think>Guess.</think>", "A.", 0.9), suffix="<think>More.")
    assert answer.filter(0.5).text == "A."


@pytest.mark.parametrize("threshold", [7, -1, float("nan"), "0.7", None])
def test_a_bad_threshold_is_named(answer, threshold):
    with pytest.raises(InputError, match="from 0 to 1"):
        answer.filter(threshold)


def test_json_both_ways(answer):
    back = Answer.from_json(answer.to_json())
    assert (back, back.text) == (answer, answer.text)


def test_compact_json_holds_each_passage_once():
    passages = [Passage(f"Passage {i}. " * 50) for i in range(40)]
    evidence = Evidence(quote="Passage 7.", passage=passages[7])
    answer = Answer([Statement("A.", 0.5, sources=passages, evidence=evidence)] * 200)
    answer.append(Statement("B.", 0.5, sources=passages[:1]))
    compact = json.dumps(answer.to_dict(compact=True))
    assert compact.count(passages[7].text) == 1
    assert len(compact) < 80_000
    assert Answer.from_json(compact) == answer


@pytest.mark.parametrize(
    ("data", "cause"),
    [("{", "Expecting"), ("{}", "statements"), ('{"format_version": 2}', "newer release")],
)
def test_bad_json_is_named(data, cause):
    with pytest.raises(InputError, match=cause):
        Answer.from_json(data)


def test_the_notebook_view_shows_html_and_does_not_run_it():
    view = answer_of(
        ("<b>", "<script>x</script>", 0.9), (" ", "B.", 0.1), suffix="<i>"
    )._repr_html_()
    assert "&lt;b&gt;" in view
    assert "&lt;script&gt;x" in view
    assert "&lt;i&gt;" in view
    assert view.index("26,152,80") < view.index("0.90") < view.index("215,48,39")
