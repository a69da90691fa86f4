"""The handbook benchmark's counts, on a scripted model that has one answer to everything."""

import json

from lovec import ConfidenceLM, FolderRetriever
from tests.fakes import tagged
from tests.helpers import recipe, write


def test_right_wrong_and_declined_answers_are_counted_once(scripted, tmp_path, monkeypatch):
    lm = scripted(lambda prompt: tagged(("Refunds take 14 days.", 1 if "cats" in prompt else 9)))
    monkeypatch.setattr(ConfidenceLM, "from_pretrained", lambda name: lm)
    monkeypatch.setattr(
        "lovec.FolderRetriever", lambda docs: FolderRetriever(docs, embeddings=None)
    )
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/billing.md").write_text("Refunds take 14 days. Refunds cost $5.")
    questions = [
        ("fact", "How long do refunds take?", ["14"]),
        ("fact", "What do refunds cost?", ["5"]),
        ("unanswerable", "Are there refunds for cats?", []),
        ("small_talk", "Hi!", []),
    ]
    rows = [
        {"kind": kind, "messages": [{"role": "user", "content": asked}], "expect": expect}
        for kind, asked, expect in questions
    ]
    write(tmp_path / "questions.jsonl", rows)

    def counts():
        recipe("evaluate_handbook", tmp_path, "--output", tmp_path / "out")
        results = json.loads((tmp_path / "out/results.json").read_text())["results"]
        return {policy: list(figures.values())[:4] for policy, figures in results.items()}

    assert counts() == {"grounded": [1, 1, 1, 1], "plain": [1, 0, 2, 0]}
    lm.backend.seen.clear()
    counts()
    assert not any("efunds" in str(seen) for seen in lm.backend.seen)
