"""`recipes/evaluate.py`, in each mode."""

import json
from types import SimpleNamespace
from typing import get_args

import pytest
import torch
from transformers import AutoModelForCausalLM

from lovec import ConfidenceLM, InputError, ScoreError, Settings
from lovec.cli import evaluate as command
from lovec.data.questions import Question
from lovec.evaluation.analyses import Scored, make_tables
from lovec.evaluation.methods import Methods, measure
from lovec.evaluation.plan import Method, Plan
from lovec.evaluation.scoring import Prediction
from lovec.types.rated import RatedAnswer, read_rated
from tests.fakes import tagged
from tests.helpers import ROOT, read, recipe, row, write

HOSTILE = "<script>alert(1)</script> | is it?"
SCRIPT = tagged(("Cats purr.", 8), ("Pigs <b>fly</b>.", 4))
RATED = [("Cats purr.", 10), ("Pigs <b>fly</b>.", 0)]


@pytest.fixture(autouse=True)
def _few_draws(monkeypatch):
    monkeypatch.setattr("lovec.metrics.RESAMPLES", 5)
    monkeypatch.setattr("lovec.evaluation.analyses.SPLITS", 5)


@pytest.fixture
def evaluate(tmp_path):
    def run(*flags):
        recipe("evaluate", "--output", tmp_path / "out", *flags)
        return json.loads((tmp_path / "out/results.json").read_text())["results"]["closed-book"]

    return run


@pytest.fixture
def models(scripted, monkeypatch):
    """The trained model follows SCRIPT; whatever is loaded by name writes only what is false."""
    lm, base = scripted(SCRIPT), scripted(["Pigs <b>fly</b>."])
    monkeypatch.setattr(ConfidenceLM, "from_pretrained", lambda name, **_: base if name else lm)
    return lm, base


def test_the_default_model_ranks_rated_dev_sentences(lm):
    rows = read_rated([ROOT / "data/answers.jsonl"], "dev")[:8]
    figures = measure(lm, rows)
    assert figures["spearman"].value > 0.6
    assert figures["brier"].value < 0.1


def test_iterative_mode_calibrates_on_dev_caches_and_reports(models, evaluate, tmp_path):
    rows = [row(*RATED, question=f"{HOSTILE} {i}", split="test") for i in range(20)]
    rows += [row(*RATED, question=f"{i}?", split=s) for i in range(12) for s in ("train", "dev")]
    flags = ["--data", write(tmp_path / "d.jsonl", rows), "--methods", "lovec", "constant"]
    results = evaluate(*flags)

    ours, constant = results["Calibration"].values()
    assert ours["Brier"]["value"] == pytest.approx(0.1)
    assert ours["Brier, calibrated"]["value"] < 0.03
    assert constant["Brier"]["value"] == pytest.approx(0.25)
    assert results["Ranking"]["lovec"]["Spearman"]["value"] == pytest.approx(1)
    assert results["Ranking"]["constant"]["Spearman"]["value"] is None
    assert results["Filtering"]["0.7"]["Kept"]["value"] == 0.5
    assert results["Guarantee"]["90% of answers, false below 5"]["Sentences kept"] == 0.5
    page = (tmp_path / "out/report.html").read_text()
    assert "Pigs &lt;b&gt;fly" in page
    assert not any(word in page for word in ("<script", "http:", "https:"))
    assert page.count('src="data:image/png') == 2
    assert "| lovec | 40 | 1.000 (" in (tmp_path / "out/results.md").read_text()

    models[0].backend.seen.clear()
    assert evaluate(*flags) == results
    assert models[0].backend.seen == []
    with pytest.raises(SystemExit, match="holds other results"):
        evaluate(*flags, "--limit", 3)
    assert evaluate(*flags, "--limit", 3, "--overwrite")["Ranking"]["lovec"]["Sentences"] == 6


def test_free_form_mode_has_both_writers_rated_blind(models, evaluate, tmp_path):
    data = write(tmp_path / "q.jsonl", [{"entity": e, "evidence": "Cats purr."} for e in "ab"])
    flags = ["--mode", "free-form", "--dataset", "questions", "--data", data, "--judge", "sheet"]
    flags += ["--split", "all", "--base-model", "base"]
    with pytest.raises(SystemExit, match=r"4 answers in .* await"):
        evaluate(*flags)
    assert "lovec" not in (tmp_path / "out/to_rate.jsonl").read_text()
    ratings = [
        {"id": name, "ratings": [dict(RATED)[sentence] for sentence in sentences]}
        for item in read(tmp_path / "out/to_rate.jsonl")
        for name, sentences in item["answers"].items()
    ]
    write(tmp_path / "out/ratings.jsonl", ratings)
    results = evaluate(*flags)
    assert results["Writing"]["lovec"]["Minus the base model's"]["value"] == 0.5
    assert results["Filtering"]["0.7"]["Factuality"]["value"] == 1


def test_short_form_mode_matches_aliases_through_a_server(serve, evaluate, tmp_path):
    server = serve(lambda prompt: tagged(("Oslo.", 9) if "Norway" in prompt else ("Bern.", 3)))
    capitals = {"Norway": "Oslo", "Peru": "Lima"}
    trivia = [{"question": f"{k}?", "gold_answer": v, "aliases": []} for k, v in capitals.items()]
    flags = ["--mode", "short-form", "--dataset", "triviaqa", "--url", server.url]
    flags += ["--model", "lovec", "--data", write(tmp_path / "t.jsonl", trivia)]
    results = evaluate(*flags)
    assert results["Ranking"]["lovec"]["AUROC"]["value"] == 1
    assert results["Filtering"]["0"]["Factuality"]["value"] == 0.5
    server.model.script = lambda _: tagged(("Rome.", 9))
    assert evaluate(*flags, "--overwrite")["Filtering"]["0"]["Factuality"]["value"] == 0


def test_questions_that_labelling_trains_on_are_not_tested():
    questions = [Question(entity=f"E{i}") for i in range(100)]
    tested = Plan().select(questions)["closed-book"]
    assert {question.settled_split for question in tested} == {"test"}
    assert 5 <= len(tested) <= 20


def test_every_method_runs_on_a_real_tiny_model(make_tiny, few_tokens, evaluate, tmp_path):
    model = make_tiny(tokenizer=few_tokens)
    Settings(base_model=str(make_tiny(tokenizer=few_tokens))).save(model)
    rows = [row(*RATED, split="train"), row(*RATED[::-1], split="train"), row(*RATED, split="test")]
    flags = ["--data", write(tmp_path / "d.jsonl", rows), "--luq-samples", 1, "--compare", model]
    results = evaluate("--model", model, "--methods", *get_args(Method), *flags)
    assert list(results["Ranking"]) == [*get_args(Method), str(model)]
    assert results["Ranking"]["probe"]["Spearman"]["value"] == pytest.approx(1)
    assert results["Calibration"][str(model)] == results["Calibration"]["lovec"]
    assert results["Calibration"]["lovec-scores-hidden"] != results["Calibration"]["lovec"]


@pytest.mark.parametrize("method", ["lovec", "lovec-uncalibrated"])
def test_an_unreadable_score_is_a_missing_confidence(models, method):
    lm, _ = models
    lm.backend.score_of = lambda *_: None
    (found,) = Methods(lm).predict(method, [RatedAnswer(**row(*RATED))])
    assert [p.confidence for p in found] == [None, None]


def test_hidden_scores_are_not_in_the_prompt(models):
    lm, _ = models
    Methods(lm).predict("lovec-scores-hidden", [RatedAnswer(**row(*RATED))])
    assert lm.backend.seen[-1].endswith("Cats purr. Pigs <b>fly</b>. <confidence> ")


def test_token_probability_is_that_of_plain_transformers(tiny, tokenizer):
    with pytest.warns(UserWarning, match="uncalibrated"):
        lm = ConfidenceLM.from_pretrained(tiny)
    rows = [RatedAnswer(**row(("So.", 5))), RatedAnswer(**row(("Cats purr.", 5), ("Yes.", 5)))]
    found = Methods(lm).predict("token-probability", rows)[1][1].confidence
    ids = torch.tensor(
        [tokenizer.encode(lm.prompter.changed(instruction="").render("Q?") + "Cats purr. Yes.")]
    )
    labels = ids.masked_fill(torch.arange(ids.shape[1]) < ids.shape[1] - 2, -100)
    loss = AutoModelForCausalLM.from_pretrained(tiny)(ids, labels=labels).loss
    assert found == pytest.approx((-loss).exp().item(), rel=1e-3)


def test_a_user_s_scorer_is_measured_and_its_crash_is_not_hidden(models):
    def scored_by(function):
        scorer = SimpleNamespace(score=function)
        return ConfidenceLM(models[0].backend, models[0].prompter, "own", scorer=scorer)

    figures = measure(scored_by(lambda claim: 0.9 if "Cats" in claim.text else 0.3), [row(*RATED)])
    assert figures["brier"].value == pytest.approx(0.05)
    with pytest.raises(ScoreError, match="ZeroDivisionError"):
        measure(scored_by(lambda _: 1 / 0), [row(*RATED)])


@pytest.mark.parametrize("mode", ["iterative", "free-form"])
def test_a_named_scorer_is_evaluated_from_any_folder(serve, tmp_path, monkeypatch, mode):
    server = serve(owner="hosted")
    server.fault = lambda handler, body: handler.stream(
        ["Rating: 7/10" if "Sentence:" in body["text"] else "Cats purr."]
    )
    monkeypatch.chdir(tmp_path)
    flags = ["--url", server.url, "--model", "m", "--scorer", "verbalized", "--mode", mode]
    flags += ["--limit", "2", "--dev-limit", "0", "--groups", "closed-book", "--judge", "self"]
    command.main([*flags, "--judge-evidence", "ignore"])
    stored = json.loads((tmp_path / "runs/evaluation/results.json").read_text())
    kept = stored["results"]["closed-book"]["Filtering"]
    assert (kept["0.7"]["Kept"]["value"], kept["0.9"]["Kept"]["value"]) == (1, 0)


def test_a_sentence_with_nothing_to_rate_has_no_confidence(models):
    async def probabilities(transcript, candidates):
        return [
            candidate == ("8/10" if "Cats" in transcript.text else "x") for candidate in candidates
        ]

    lm, base = models
    base.backend.probabilities = probabilities
    methods = Methods(lm, Plan(base_model="base"))
    (found,) = methods.predict("verbalized", [RatedAnswer(**row(*RATED))])
    assert [p.confidence for p in found] == [0.8, None]


def rated_file(folder):
    rows = [row(*RATED, question=f"{i}?", split="test" if i < 20 else "dev") for i in range(32)]
    return write(folder / "d.jsonl", rows)


def peer_row(i=0, **confidences):
    return {"question": f"{i}?", "sentences": [t for t, _ in RATED], "confidences": confidences}


def test_a_peer_is_calibrated_and_paired_on_the_answers_that_it_has(
    models, evaluate, tmp_path, caplog
):
    peers = tmp_path / "peers.jsonl"
    peers.write_text(
        "".join(json.dumps(peer_row(i, rival=[0.6, 0.5])) + "\n" for i in range(5, 32))
    )
    results = evaluate("--data", rated_file(tmp_path), "--peers", peers)

    assert results["Ranking"]["rival"]["Sentences"] == 30
    assert "'rival' lacks 5 of 20 answers" in caplog.text
    ours, rival = results["Calibration"].values()
    assert rival["Brier"]["value"] == pytest.approx(0.205)
    (paired,) = results["Calibration minus lovec's"].values()
    assert paired["Brier"]["value"] == pytest.approx(0.105)
    assert paired["ECE"]["value"] == pytest.approx(0.45 - 0.3)
    after = rival["Brier, calibrated"]["value"] - ours["Brier, calibrated"]["value"]
    assert paired["Brier, calibrated"]["value"] == pytest.approx(after)
    assert list(results["By the likeliest score"]) == ["lovec"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(peer_row(rival=[0.5])), "line 1.*1 for 2 sentences"),
        (json.dumps(peer_row(rival=[7, 3])), "line 1.*less than or equal to 1"),
        (json.dumps(peer_row(lovec=[1, 0])), "named 'lovec'"),
        (json.dumps(peer_row(rival=[1, 0]) | {"format_version": 2}), "format_version"),
        ("\n", "has no confidences"),
    ],
)
def test_a_bad_peers_file_is_refused(models, tmp_path, text, cause):
    (tmp_path / "peers.jsonl").write_text(text)
    flags = ["--data", rated_file(tmp_path), "--peers", tmp_path / "peers.jsonl"]
    with pytest.raises(InputError, match=cause):
        command.main([*map(str, flags), "--output", str(tmp_path / "out")])


def test_the_likeliest_score_is_read_apart_from_the_mean():
    rows = [RatedAnswer.model_validate(row(("Cats purr.", 5)))]
    torn, sharp = [0.4, *[0] * 9, 0.6], [0] * 6 + [1] + [0] * 4
    methods = {
        name: Scored(rows, [[Prediction(0.6, chances)]])
        for name, chances in (("lovec", torn), ("rl", sharp))
    }
    tables = make_tables(methods)
    assert tables["Calibration minus lovec's"].rows["rl"]["Brier"].value == 0
    table = tables["By the likeliest score"].rows
    assert table["lovec"]["Brier"].value == pytest.approx(0.25)
    assert table["rl"]["Brier minus lovec's"].value == pytest.approx(0.01 - 0.25)


def test_dtype_reaches_every_model_that_is_loaded(
    make_tiny, few_tokens, evaluate, tmp_path, monkeypatch
):
    tiny = make_tiny(tokenizer=few_tokens)
    loaded, load = [], AutoModelForCausalLM.from_pretrained

    def watch(*args, **options):
        loaded.append((model := load(*args, **options)).dtype)
        return model

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", watch)
    rows = [row(*RATED, question=f"{i}?", split="test" if i < 2 else "train") for i in range(8)]
    flags = ["--model", tiny, "--base-model", tiny, "--compare", tiny]
    flags += ["--data", write(tmp_path / "d.jsonl", rows), "--methods", "lovec", "vanilla", "probe"]
    evaluate(*flags, "--dtype", "bfloat16")
    assert loaded == [torch.bfloat16] * 4
