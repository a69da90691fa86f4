"""`calibrate`, `guarantee`, and the settings that keep a calibrator."""

import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lovec import Calibrator, ConfidenceLM, Guarantee, InputError
from lovec.evaluation.analyses import check_guarantee
from tests.fakes import tagged
from tests.helpers import recipe, row, write

ROWS = [row(("Cats purr.", 6), ("Pigs fly.", 1), ("So.", None))] * 30


@pytest.fixture
def overconfident(scripted):
    return scripted(tagged(("Cats purr.", 9), ("Pigs fly.", 7)))


def test_calibration_brings_confidences_to_the_ratings_and_does_not_stack(overconfident, tmp_path):
    lm = overconfident.calibrate(ROWS * 10)
    first = lm.settings.calibrator
    assert lm is overconfident
    assert [s.confidence for s in lm.generate("Q?")] == pytest.approx([0.6, 0.1], abs=0.02)
    assert [s.score for s in lm.generate("Q?")] == [9, 7]
    assert lm.calibrate(write(tmp_path / "r.jsonl", ROWS * 10)).settings.calibrator == first


def test_a_strong_pull_changes_next_to_nothing(overconfident):
    answer = overconfident.calibrate(ROWS, pull=1e4).generate("Q?")
    assert [s.confidence for s in answer] == pytest.approx([0.9, 0.7], abs=0.01)


def test_rows_need_no_offsets(overconfident):
    sentences = [{"text": "Cats purr.", "factuality": 6}, {"text": "Pigs fly.", "factuality": 1}]
    fitted = overconfident.calibrate([{"question": "Q?", "sentences": sentences}] * 30).settings
    assert fitted.calibrator == overconfident.calibrate(ROWS).settings.calibrator


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=18, max_size=30))
def test_a_calibrator_never_reorders(pairs):
    calibrator = Calibrator.fit([*pairs, (0.9, 0.0), (0.1, 1.0)])
    mapped = [calibrator(confidence) for confidence in np.linspace(0, 1, 21)]
    assert 0 <= mapped[0] < mapped[-1] <= 1
    assert mapped == sorted(mapped)


def test_a_calibrator_is_saved_with_the_model(tiny, tmp_path):
    data = write(tmp_path / "r.jsonl", [{**one, "split": "dev"} for one in ROWS[:10]])
    with pytest.warns(UserWarning, match="uncalibrated"):
        recipe("calibrate", "--model", tiny, "--data", data, "--output", tmp_path / "m")
    assert set(json.loads((tmp_path / "m/lovec_config.json").read_text())["calibrator"]) == set(
        "abc"
    )
    with warnings.catch_warnings(action="error"):
        lm = ConfidenceLM.from_pretrained(tmp_path / "m")
    mean = np.mean([s.confidence for s in lm.tag("Q?", ["Cats purr.", "Pigs fly."])])
    assert mean == pytest.approx(0.35, abs=0.05)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda lm: lm.calibrate(ROWS[:9]), "20 rated sentences or more, and there are 18"),
        (lambda lm: lm.calibrate([row(("A.", 5))] * 30), "same rating"),
        (lambda lm: lm.calibrate([*ROWS, row(("A.", 0.5))]), "answer 30: sentences.0.factuality"),
        (lambda lm: lm.calibrate([row(("A.", 0), ("B.", 1))] * 30), "from 0 to 10"),
        (lambda lm: lm.calibrate(ROWS, pull=-1), "above 0"),
        (lambda lm: lm.calibrate(ROWS[0]), "list of rows"),
        (lambda lm: lm.guarantee(ROWS[:8]), "9 rated answers or more, and there are 8"),
        (lambda lm: lm.guarantee(ROWS, level=90), "between 0 and 1"),
        (lambda lm: lm.guarantee(ROWS, false_below=0.5), "from 1 to 10"),
    ],
)
def test_bad_input_is_refused_before_the_model_runs(overconfident, call, cause):
    with pytest.raises(InputError, match=cause):
        call(overconfident)
    assert (overconfident.backend.seen, overconfident.settings.calibrator) == ([], None)


def test_the_threshold_drops_false_sentences_and_no_more(overconfident):
    found = overconfident.guarantee(ROWS[:9])
    assert overconfident.generate("Q?").filter(found.threshold).text == "Cats purr."
    assert (found.answers, found.kept) == (9, 0.5)
    assert overconfident.guarantee(ROWS, false_below=1).threshold == 0
    assert overconfident.guarantee(ROWS, false_below=7).kept == 0


def test_certain_falsehoods_leave_no_threshold():
    with pytest.raises(InputError, match="No threshold"):
        Guarantee.fit([[(1.0, 0.0)]] * 20)


@pytest.mark.parametrize("level", [0.8, 0.9])
def test_the_guarantee_holds_over_1000_splits_and_is_tight(level):
    draws = np.random.default_rng(0)
    answers = [
        [(c, float(draws.random() < c)) for c in draws.random(4).tolist()] for _ in range(98)
    ]
    clean = check_guarantee(answers, level, 5)["Answers with no false sentence kept"]
    assert clean == pytest.approx(level, abs=0.006)  # 49 to fit on: exactly the level, on average.
