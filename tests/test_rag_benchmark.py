import json
import shutil

import pytest

from lovec import ConfidenceLM
from lovec.backends.base import Chunk
from lovec.evaluation.corpus import BM25Retriever
from lovec.evaluation.rag_runs import TOKEN, Benchmark
from lovec.types.rated import RatedAnswer
from tests.fakes import FIRST, LAST, PASSAGE, QUESTION, RIGHT, WRONG, learns_from_passage
from tests.helpers import read, recipe, row, write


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
        recipe("evaluate_rag", *options, *more)

    with pytest.raises(SystemExit, match="await their ratings"):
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
    values = {p: (r["factuality"]["value"], r["searches"]["value"]) for p, r in results.items()}
    assert values["never"] == pytest.approx((0.7, 0))
    assert values["always"] == values["confidence < 0.6"] == pytest.approx((1, 1))
    assert (len(results), lm.backend.seen) == (7, [])
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="another setup"):
        run("--passages", 2)

    run("--entities", 2, "--policies", "never", "always", "default")
    policies = ["never", "confidence < 0.6", "always"]
    assert list(json.loads((tmp_path / "results.json").read_text())) == policies
    assert (len(read(tmp_path / "answers.jsonl")), lm.backend.seen) == (6, [])
    write(evidence, [{"entity": "Ada", "evidence": "Ada Lovelace rode horses."}])
    run("--policies", "always")
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["always"]["factuality"]["value"] == pytest.approx(0.7)


def test_the_token_trigger_fires_as_often_as_ours_on_the_least_likely_token(scripted, tmp_path):
    lm = scripted(learns_from_passage)
    script = lm.backend.continue_text

    async def with_logprobs(transcript, decoding):
        async for chunk in script(transcript, decoding):
            yield Chunk(chunk.text, chunk.cut_off, -5 if chunk.text == " worked" else -0.1)

    lm.backend.continue_text = with_logprobs
    rows, file = [RatedAnswer(**row(question=QUESTION))], tmp_path / "answers.jsonl"
    options = {"setup": "", "max_new_tokens": 99, "batch_size": 1}
    benchmark = Benchmark(lm, lambda _: [PASSAGE], rows, file, **options)
    benchmark.run_all([], [TOKEN])
    ours, flare = ([searched for _, searched in run.decisions] for run in benchmark.runs)
    assert (ours, flare) == ([False, True, False], [False, False, True])
    assert [run.sentences for run in benchmark.runs] == [[FIRST, s, LAST] for s in (RIGHT, WRONG)]


def test_answers_that_the_first_release_stored_are_kept_and_used(scripted, tmp_path):
    lm, file = scripted(learns_from_passage), tmp_path / "answers.jsonl"

    def run(*policies):
        options = {"setup": "", "max_new_tokens": 99, "batch_size": 1}
        rows = [RatedAnswer(**row(question=QUESTION))]
        Benchmark(lm, lambda _: [PASSAGE], rows, file, **options).run_all([], policies)
        return sorted(file.read_text().splitlines())

    stored = run("never", "always")
    shutil.rmtree(tmp_path / "cache")
    lm.backend.seen.clear()
    assert (run("never"), lm.backend.seen) == (stored, [])
