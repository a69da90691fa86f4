"""The data, regressions and figures behind a probe, against values worked out another way."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from lovec import Passage
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.data.bundled import bundled_path
from lovec.fitting.corpus import bundled_sources, within_budget
from lovec.fitting.examples import Example
from lovec.fitting.regression import classifier, logistic, ridge
from lovec.fitting.report import Figures
from lovec.scorers import Claim, Score
from lovec.scorers.probe import Probe, doubtful_spans
from lovec.scorers.reading import Reading
from lovec.scorers.signals import linear
from lovec.types.records import read_lines
from lovec.types.statement import Span
from recipes.labelled_answers import balanced, read_labelled, read_ragtruth
from recipes.truth_figures import Scored, best_threshold, ragtruth_figures, twin_figures
from tests.helpers import ROOT


@pytest.mark.parametrize("columns", [80, 6], ids=["wide", "tall"])
def test_a_ridge_and_its_held_out_values_are_those_of_refitting(columns):
    random = np.random.default_rng(0)
    rows = random.normal(3, 2, (50, columns)).astype(np.float32)
    targets, weights, groups = random.random(50), random.uniform(0.5, 2, 50), np.arange(50) % 5
    weights[:3] = 0
    found = ridge(rows, targets, groups, weights, 0.5)
    scaled = (rows - rows.mean(0)) / rows.std(0)

    def refitted(used):
        return Ridge(0.5 * columns).fit(scaled[used], targets[used], weights[used]).predict(scaled)

    assert linear(found.weights, rows) == pytest.approx(refitted(groups >= 0), abs=1e-4)
    assert found.held_out[groups == 2] == pytest.approx(
        refitted(groups != 2)[groups == 2], abs=1e-4
    )


@pytest.mark.parametrize("columns", [400, 4], ids=["wide", "tall"])
def test_a_classifier_gives_the_log_odds_of_new_rows(columns):
    random = np.random.default_rng(0)
    signal = random.normal(0, 2, 2300)
    rows = (signal[:, None] + random.normal(0, 0.1, (2300, columns))).astype(np.float32)
    labels = random.random(2300) < 1 / (1 + np.exp(-signal))
    found = classifier(rows[:300], labels[:300], np.arange(300))
    slope, bias = np.polyfit(signal[300:], linear(found.weights, rows[300:]), 1)
    assert (slope, bias) == pytest.approx((1, 0), abs=0.3)


def stored_probe_scores(probe, passages):
    """The sentence and the states for which the fixtures' `scores.json` was written."""
    chat = [{"role": "user", "content": "How big is it?"}]
    claim = Claim("The hall seats 220 people.", chat, tuple(passages))
    offsets = np.array([(0, 3), (3, 8), (8, 14), (14, 18), (18, 25), (25, 26)])
    states = np.sin(np.arange(120, dtype=np.float32)).reshape(10, 3, 4)
    return probe.judge(claim, Reading(states[:6], states[6:], offsets))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_probe_scores_as_it_did_in_the_release_that_wrote_it(version):
    folder = ROOT / f"tests/fixtures/probe-v{version}"
    for then in json.loads((folder / "scores.json").read_text()):
        now = stored_probe_scores(Probe.load(folder), map(Passage, then["passages"]))
        assert now.confidence == pytest.approx(then["confidence"], abs=1e-5)
        spans = [(span.start, span.end, span.confidence) for span in now.spans]
        np.testing.assert_allclose(spans, sorted(then["spans"]), atol=1e-5)


def test_words_in_a_passages_metadata_are_not_missing_from_it():
    probe = Probe.load(ROOT / "tests/fixtures/probe-v2")
    plain, titled, spelled = (
        stored_probe_scores(probe, [passage]).confidence
        for passage in (
            Passage("It seats 220."),
            Passage("It seats 220.", metadata={"title": "Hall"}),
            Passage("title: Hall\nIt seats 220."),
        )
    )
    assert plain != titled == spelled


@pytest.mark.parametrize(("log_odds", "kind"), [(3, "no_claim"), (-3, "claim")])
def test_a_sentence_that_reads_as_a_lead_in_is_a_claim_if_it_is_false(log_odds, kind):
    probe = Probe.load(ROOT / "tests/fixtures/probe-v2")
    heads, always = probe.heads["closed_book"], np.zeros_like(probe.kinds["no_claim"])
    always[-1], sentence = 1, np.zeros_like(heads.sentence)
    sentence[:, -1] = log_odds
    probe = replace(
        probe, heads={"closed_book": heads._replace(sentence=sentence)}, kinds={"no_claim": always}
    )
    score = stored_probe_scores(probe, [])
    assert (score.kind, bool(score.spans)) == (kind, kind == "claim")


def test_the_logistic_regression_is_the_usual_one():
    random = np.random.default_rng(0)
    rows = random.normal(1, 2, (200, 3))
    targets = rows[:, 0] + random.normal(0, 2, 200) > 1
    usual = LogisticRegression(C=1e6).fit(rows, targets).decision_function(rows)
    found = logistic(rows, targets * 1.0, np.ones(200), 1e-6)
    assert linear(found, rows) == pytest.approx(usual, abs=0.01)


def test_spans_are_runs_of_doubtful_words():
    places = np.array([(0, 3), (4, 7), (8, 11), (12, 15)])

    def spans(confidence, *words):
        return [(s.start, s.end) for s in doubtful_spans(confidence, np.array(words), places)]

    assert spans(0.2, 0.4, 0.99, 0.3, 0.1) == [(0, 3), (8, 15)]
    assert spans(0.6, 0.99, 0.9, 0.99, 0.99) == [(4, 7)]
    assert spans(0.95, 0.99, 0.9, 0.99, 0.99) == []


def test_no_test_question_is_fitted_on():
    fitted_on = {(e.question, e.context) for source in bundled_sources() for e in source.examples}
    for name in ("twins", "twins_with_context", "varied_answers"):
        rows = read_lines(bundled_path(f"data/{name}.jsonl"), Example)
        assert not fitted_on & {(e.question, e.context) for e in rows if e.split == "test"}


def test_a_budget_takes_whole_twins_from_every_source_and_more_only_adds():
    sources = bundled_sources()
    small, large = (
        within_budget(sources, n, lambda text: len(text) // 4, " (") for n in (5000, 20000)
    )
    for less, more, whole in zip(small, large, sources, strict=True):
        assert 0 < len(less.examples) < len(more.examples) < len(whole.examples)
        assert less.examples == more.examples[: len(less.examples)]
    items = [example.question for example in small[0].examples]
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
    figures = Figures.of([one.pair for one in scored])
    assert figures == (4, roc_auc_score([0, 1, 0, 1], [0.2, 0.9, 0.8, 0.6]), 0.5, 0.5)
    assert twin_figures(scored)["worst span hits"] == 0.5


def test_labelled_answers_become_ratings_and_are_balanced_by_question(tmp_path):
    rows = [
        {"question": "Why?", "split": split, "sentences": [{"text": text, "supported": true}]}
        for text, true, split in [
            ("A.", True, "train"),
            ("B.", False, "train"),
            ("C.", False, "train"),
            ("D.", True, "test"),
        ]
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    true, false = balanced(read_labelled(file, "train"), each=1)
    assert (true.answer, true.ratings, false.ratings) == ("A.", [10], [0])


def test_ragtruth_marks_become_ratings_and_f1(tmp_path):
    row = {"task": "qa", "split": "test", "question": "When?", "context": ["It opens at 9."]}
    rows = [
        row | {"answer": "It opens at 9. It is free.", "spans": [{"start": 21, "end": 25}]},
        row | {"answer": "At 9.", "spans": []},
        row | {"answer": "At 8.", "spans": [], "task": "summary"},
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    wrong, right = read_ragtruth(file, "test")
    assert [(s.factuality, s.spans) for s in wrong.sentences] == [(10, []), (0, [(6, 10)])]
    scored = [
        Scored(wrong, wrong.sentences[0], Score(0.9)),
        Scored(wrong, wrong.sentences[1], Score(0.22, [Span(3, 10, 0.32), Span(0, 2, 0.6)])),
        Scored(right, right.sentences[0], Score(0.4)),
    ]
    figures = ragtruth_figures(scored, 0.5, 0.5)
    assert figures["answer F1"].value == pytest.approx(2 / 3)
    assert figures["span F1"].value == pytest.approx(2 * 4 / (7 + 4))
    assert best_threshold(scored) == 0.25
