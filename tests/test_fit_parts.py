"""The data, regressions and figures behind a probe, against values worked out another way."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from lovec.checkpoints.checkpoint import Checkpoint
from lovec.data.bundled import bundled_path
from lovec.evaluation.truth import best_thresholds, ragtruth_figures, twin_figures
from lovec.fitting.corpus import packaged, within
from lovec.fitting.examples import Example
from lovec.fitting.ragtruth import read_ragtruth
from lovec.fitting.regression import logistic, tall_ridge, wide_ridge
from lovec.fitting.report import Figures, Scored
from lovec.scorers import Score
from lovec.scorers.probe import Probe, doubtful_spans
from lovec.scorers.signals import linear
from lovec.types.records import read_lines
from lovec.types.statement import Span


@pytest.mark.parametrize(("ridge", "columns"), [(wide_ridge, 80), (tall_ridge, 6)])
def test_a_ridge_and_its_held_out_values_are_those_of_refitting(ridge, columns):
    random = np.random.default_rng(0)
    rows = random.normal(3, 2, (50, columns)).astype(np.float32)
    targets, weights, groups = random.random(50), random.uniform(0.5, 2, 50), np.arange(50) % 5
    found = ridge(rows, targets, weights, groups, 0.5)
    scaled, base = (rows - rows.mean(0)) / rows.std(0), np.average(targets, weights=weights)

    def refitted(used):
        model = Ridge(0.5 * columns, fit_intercept=False)
        return model.fit(scaled[used], targets[used] - base, weights[used]).predict(scaled) + base

    assert linear(found.weights, rows) == pytest.approx(refitted(groups >= 0), abs=1e-4)
    assert found.held_out[groups == 2] == pytest.approx(
        refitted(groups != 2)[groups == 2], abs=1e-4
    )


def test_the_logistic_regression_is_the_usual_one():
    random = np.random.default_rng(0)
    rows = random.normal(1, 2, (200, 3))
    targets = rows[:, 0] + random.normal(0, 2, 200) > 1
    usual = LogisticRegression(C=1e6).fit(rows, targets).decision_function(rows)
    found = logistic(rows, targets * 1.0, np.ones(200), 1e-6)
    assert linear(found, rows) == pytest.approx(usual, abs=0.01)


def test_spans_are_runs_of_doubtful_words_worst_first():
    places = np.array([(0, 3), (4, 7), (8, 11), (12, 15)])

    def spans(confidence, *words):
        return [(s.start, s.end) for s in doubtful_spans(confidence, np.array(words), places)]

    assert spans(0.2, 0.4, 0.99, 0.3, 0.1) == [(8, 15), (0, 3)]
    assert spans(0.6, 0.99, 0.9, 0.99, 0.99) == [(4, 7)]
    assert spans(0.95, 0.99, 0.9, 0.99, 0.99) == []


def test_no_test_question_is_fitted_on():
    fitted_on = {(e.question, e.context) for source in packaged() for e in source.examples}
    for name in ("twins", "twins_with_context", "varied_answers"):
        rows = read_lines(bundled_path(f"data/{name}.jsonl"), Example)
        assert not fitted_on & {(e.question, e.context) for e in rows if e.split == "test"}


def test_a_budget_takes_whole_twins_from_every_source_and_more_only_adds():
    sources = packaged()
    small, large = (within(sources, n, lambda text: len(text) // 4, " (") for n in (5000, 20000))
    for less, more, whole in zip(small, large, sources, strict=True):
        assert 0 < len(less.examples) < len(more.examples) < len(whole.examples)
        assert less.examples == more.examples[: len(less.examples)]
    items = [example.item for example in small[0].examples]
    assert {items.count(item) for item in items} == {2}


def test_the_bundled_probe_is_for_smollm3():
    checkpoint = Checkpoint.find("lovec-3b")
    assert checkpoint.weights == "HuggingFaceTB/SmolLM3-3B"
    assert checkpoint.settings.calibrator is not None
    assert Probe.load(checkpoint.folder).width == 2048


def test_twin_figures():
    texts = ["Cats bark.", "Cats purr.", "Cows fly.", "Cows moo."]
    sentences = [
        {"text": text, "factuality": 10 * (i % 2), "kind": "twin", "span": [5, 8]}
        for i, text in enumerate(texts)
    ]
    example = Example(question="What do they do?", sentences=sentences)
    scores = [Score(0.2, [Span(5, 9, 0.1)]), Score(0.9), Score(0.8, [Span(0, 4, 0.6)]), Score(0.6)]
    scored = [Scored(example, *pair) for pair in zip(example.sentences, scores, strict=True)]
    assert Figures.of(scored) == (4, roc_auc_score([0, 1, 0, 1], [0.2, 0.9, 0.8, 0.6]), 0.5, 0.5)
    assert twin_figures(scored)["worst span hits"] == 0.5


def test_ragtruth_marks_become_ratings_and_f1(tmp_path):
    row = {"task": "qa", "split": "test", "question": "When?", "context": ["It opens at 9."]}
    rows = [
        row | {"answer": "It opens at 9. It is free.", "spans": [{"start": 21, "end": 25}]},
        row | {"answer": "At 9.", "spans": []},
        row | {"answer": "At 8.", "spans": [], "task": "summary"},
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    wrong, right = (marked.example() for marked in read_ragtruth(file, "test"))
    assert [(s.factuality, s.spans) for s in wrong.sentences] == [(10, []), (0, [(6, 10)])]
    scored = [
        Scored(wrong, wrong.sentences[0], Score(0.9)),
        Scored(wrong, wrong.sentences[1], Score(0.22, [Span(3, 10, 0.32), Span(0, 2, 0.6)])),
        Scored(right, right.sentences[0], Score(0.4)),
    ]
    figures = ragtruth_figures(scored, 0.5, 0.5)
    assert figures["answer F1"].value == pytest.approx(2 / 3)
    assert figures["span F1"].value == pytest.approx(2 * 4 / (7 + 4))
    assert best_thresholds(scored) == (0.25, 0.35)
