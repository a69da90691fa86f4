"""Labelled sentences with their passages, for fitting and measuring the checker.

Each reader returns answers in a seeded shuffled order, so that any prefix is a fair sample.
"""

import gzip
import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from lovec.scorers.base import Claim
from lovec.scorers.checker import Checker
from lovec.scorers.pairs import Features, mean_features
from lovec.text.citations import split_citations
from lovec.text.prompts import to_messages
from lovec.text.sentences import split_sentences
from lovec.types.passage import Passage, to_passages
from lovec.types.statement import Statement

OWN = Path(__file__).parent.parent / "data"
RAGTRUTH = "public/ragtruth.jsonl.gz"


class Labelled(NamedTuple):
    """A sentence, its label from 0 to 1 or None, and its row's `kind`."""

    claim: Claim
    label: float | None
    kind: str | None = None


Sampled = tuple[Labelled, list[str]]
"""A sentence, and other answers by its writer."""


def rows_of(file: Path, *splits: str) -> list[dict[str, Any]]:
    """The rows of a JSON lines file that are in these splits, or all."""
    with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if not splits or row["split"] in splits]
    return random.Random(0).sample(rows, len(rows))


def claims(question: str | None, context: object, texts: Iterable[str]) -> list[Claim]:
    """The sentences of one answer, as a scorer gets them: without their citations."""
    said = [Statement(text, 0.5) for text in texts]
    chat, passages = to_messages(question or "What does it say?"), to_passages(context)
    bare = [split_citations(statement.text, passages).text for statement in said]
    return [Claim(text, chat, passages, said[:i]) for i, text in enumerate(bare)]


def labelled(row: dict[str, Any]) -> list[Labelled]:
    """The sentences of a row that has `supported` or `factuality` for each, or RAGTruth's spans."""
    if "spans" in row:
        places = split_sentences(row["answer"])
        found = claims(row["question"], row["context"], (row["answer"][a:b] for a, b in places))
        marked = [any(s["start"] < b and a < s["end"] for s in row["spans"]) for a, b in places]
        return [Labelled(claim, float(not m)) for claim, m in zip(found, marked, strict=True)]
    found = claims(row["question"], row.get("context"), (s["text"] for s in row["sentences"]))
    answer = []
    for claim, sentence in zip(found, row["sentences"], strict=True):
        rating = (
            10 * sentence["supported"] if "supported" in sentence else sentence.get("factuality")
        )
        label = None if rating is None else rating / 10
        answer.append(Labelled(claim, label, sentence.get("kind")))
    return answer


def answers(file: Path, *splits: str, task: str | None = None) -> list[list[Labelled]]:
    """The labelled answers of a file. `task` picks one of RAGTruth's."""
    return [labelled(row) for row in rows_of(file, *splits) if row.get("task") == task]


def sentences(some: Iterable[list[Labelled]], count: int | None = None) -> list[Labelled]:
    """A seeded sample of the distinct sentences that have a label."""
    distinct = {
        (one.claim.text, one.claim.passages): one
        for answer in some
        for one in answer
        if one.label is not None
    }
    return random.Random(0).sample(list(distinct.values()), len(distinct))[:count]


def lowest_claim(answer: Sequence[Labelled], confidences: Sequence[float]) -> float:
    """The lowest confidence of an answer's claims, or 1 if none is under 0.5."""
    low = sorted((v, one.claim.text) for one, v in zip(answer, confidences, strict=True) if v < 0.5)
    return next((value for value, text in low if Checker().kind(text) == "claim"), 1.0)


def answer_f1(wrong: np.ndarray, flagged: np.ndarray, weights: np.ndarray) -> float:
    """The F1 of flagging the answers that are wrong, each with a weight."""
    return float(2 * weights @ (wrong & flagged) / (weights @ wrong + weights @ flagged))


def wikibio(data: Path, split: str) -> list[Sampled]:
    """GPT-3's sentences, each with four of its other answers.

    The set has no splits: `train` is 80 biographies, drawn at random, and `test` is 119 others.
    """
    rows = rows_of(data / "public/wiki_bio_gpt3_hallucination.jsonl.gz")
    return [
        (Labelled(claim, float(label == "accurate")), row["gpt3_text_samples"][:4])
        for row in (rows[:80] if split == "train" else rows[119:])
        for claim, label in zip(
            claims("Write a biography.", None, row["gpt3_sentences"]),
            row["annotation"],
            strict=True,
        )
    ]


def sampled_twins(split: str, count: int) -> list[Sampled]:
    """The twin sentences of so many answers. Each one's sample is its answer with no mistake.

    Each answer also gives a half-supported sentence, of the kind `joined`: its last two
    in one, with a sample that lacks the last.
    """
    rows, right = rows_of(OWN / "twins.jsonl", split), dict[str, dict[int, str]]()
    for row in rows:
        true = {i: s["text"] for i, s in enumerate(row["sentences"]) if s["factuality"] == 10}
        right.setdefault(row["item"], {}).update(true)
    found: list[Sampled] = []
    for row in rows[:count]:
        *rest, last = (text for _, text in sorted(right[row["item"]].items()))
        found += [(one, [" ".join([*rest, last])]) for one in labelled(row) if one.kind == "twin"]
        joined = f"{rest[-1].rstrip('.')}, and {last[0].lower()}{last[1:]}"
        (claim,) = claims(row["question"], None, [joined])
        found.append((Labelled(claim, 0.0, "joined"), [" ".join(rest)]))
    return found


def sample_features(some: Sequence[Sampled]) -> list[Features]:
    """Each sentence's features, averaged over its samples."""
    read = Checker().features
    return [
        mean_features([read(replace(one.claim, passages=(Passage(s),))) for s in samples])
        for one, samples in tqdm(some, "Reading", disable=None)
    ]


def rated_answers(data: Path, split: str, count: int) -> list[list[Labelled]]:
    """The small model's answers from memory, each with its entity's article as the passage."""
    articles = {row["entity"]: row["evidence"] for row in rows_of(data / "evidence.jsonl.gz")}
    rows = [row for row in rows_of(OWN / "answers.jsonl", split) if row["source"] != "bios"]
    return [labelled(row | {"context": articles[row["entity"]]}) for row in rows[:count]]
