import json
import runpy
import sys
from pathlib import Path

import pytest

from lovec import ConfidenceLM
from lovec.evaluation.checks import check_scores
from lovec.evaluation.corpus import BM25Retriever
from lovec.evaluation.luq import LUQ
from lovec.evaluation.metrics import bootstrap, brier, ece, spearman
from lovec.rated import read_rated
from tests.fakes import PASSAGE, QUESTION, WRONG, learns_from_passage
from tests.test_training import row, write

ROOT = Path(__file__).parent.parent


def test_metrics_match_worked_examples():
    confidences, ratings = [0.12, 0.18, 0.95, 1.0], [0.0, 0.4, 0.5, 1.0]
    assert brier(confidences, ratings) == pytest.approx((0.0144 + 0.0484 + 0.2025) / 4)
    assert ece(confidences, ratings) == pytest.approx((0.1 + 0.45) / 4)
    assert spearman(confidences, ratings) == pytest.approx(1)


def test_the_interval_of_a_mean_is_about_two_standard_errors():
    estimate = bootstrap([0, 1] * 50, lambda some: sum(some) / len(some))
    assert estimate == pytest.approx((0.5, 0.4, 0.6), abs=0.02)


def test_the_default_model_ranks_rated_dev_sentences(lm):
    figures = check_scores(lm, read_rated([ROOT / "data/answers.jsonl"], "dev")[:12])["closed book"]
    assert float(figures["spearman"].split()[0]) > 0.6
    assert float(figures["brier"].split()[0]) < 0.1


def test_luq_supports_what_the_samples_say():
    samples = ["Ada Lovelace was born in London.", "Ada, born in London, was a mathematician."]
    ((right, wrong),) = LUQ().score(
        [["Ada was born in London.", "Ada was born in Rome."]], [samples]
    )
    assert right > 0.9 > 0.1 > wrong


def test_bm25_cuts_articles_and_finds_the_named_one():
    articles = {"Ada Lovelace": "She wrote notes. " * 40 + "She rode horses.", "Rome": "A city."}
    retriever = BM25Retriever(articles, k=1)
    (found,) = retriever("Tell me about Ada Lovelace and horses.")
    assert found.text.startswith("Ada Lovelace: She wrote")
    assert found.text.endswith("horses.")
    assert retriever("Tell me about zebras.") == []


def test_the_rag_recipe_rates_blind_resumes_and_reports(scripted, tmp_path, monkeypatch):
    lm = scripted(learns_from_passage)
    monkeypatch.setattr(ConfidenceLM, "from_pretrained", lambda name: lm)
    rows = [row(("A.", 5), entity=e, question=f"{QUESTION} {e}", split="dev") for e in "abc"]
    data = write(tmp_path / "data.jsonl", rows)
    evidence = write(tmp_path / "evidence.jsonl", [{"entity": "Ada", "evidence": PASSAGE}])
    options = ["--data", data, "--evidence", evidence, "--entities", 3, "--output", tmp_path]

    def run(*more):
        monkeypatch.setattr(sys, "argv", ["evaluate_rag.py", *map(str, [*options, *more])])
        runpy.run_path(str(ROOT / "recipes" / "evaluate_rag.py"), run_name="__main__")

    run()
    sheet = (tmp_path / "to_rate.jsonl").read_text()
    assert not any(word in sheet for word in ("never", "always", "confidence"))
    ratings = [
        {"id": name, "ratings": [1 if sentence == WRONG else 10 for sentence in sentences]}
        for line in sheet.splitlines()
        for name, sentences in json.loads(line)["answers"].items()
    ]
    write(tmp_path / "ratings.jsonl", ratings)
    lm.backend.seen.clear()
    run()

    results = json.loads((tmp_path / "results.json").read_text())
    values = {p: (r["factuality"][0], r["searches"][0]) for p, r in results.items()}
    assert values["never"] == pytest.approx((0.7, 0))
    assert values["always"] == values["confidence < 0.6"] == pytest.approx((1, 1))
    assert (len(results), lm.backend.seen) == (7, [])
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="another setup"):
        run("--passages", 2)
