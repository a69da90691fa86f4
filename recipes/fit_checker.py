"""Fit the checker's bundled weights anew. Each part needs those before it.

python -m recipes.fit_checker scales kind evidence consistency judge --data DIR

docs/results/checker.md says what DIR holds.
"""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from tqdm import tqdm

from lovec.errors import exit_on_error
from lovec.fitting.regression import logistic, ridge
from lovec.judges.local import with_history
from lovec.scorers import checker
from lovec.scorers.encoder import MATRICES, Encoder
from lovec.scorers.evidence import support
from lovec.scorers.pairs import Features, pair_of
from lovec.types.passage import Passage
from recipes.checker_data import (
    OWN,
    RAGTRUTH,
    Labelled,
    answers,
    rated_answers,
    rows_of,
    sentences,
    wikibio,
)

EVIDENCE = (
    "support",
    "log-odds of entailment",
    "word pairs in the evidence",
    "missing words",
    "missing names",
    "missing numbers",
)
CONSISTENCY = ("support", "chance of entailment", "chance of contradiction")
HEAD_PENALTY = 4

SUPPORTED = 0.68
"""The share of true sentences that confidences are calibrated for."""

CLAIM_LEAD = 1.5
"""The log-odds by which another kind must beat `claim`, since only claims are held to account."""


def save_heads(heads: dict[str, Tensor]) -> None:
    file = checker.BUNDLED / "heads.safetensors"
    kept = load_file(file) if file.exists() else {}
    save_file({name: head.float().clone() for name, head in (kept | heads).items()}, file)
    checker.load.cache_clear()


def fit_scales(data: Path) -> None:
    """Even out each matrix's input channels against its weights (SmoothQuant, Xiao et al.)."""
    save_heads({})
    tensors, sizes = load_file(checker.download("model.safetensors")), dict[str, Tensor]()
    encoder = Encoder(tensors, {})

    def watched(name: str, product: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def watch(rows: Tensor) -> Tensor:
            size = (rows / rows.abs().amax(1, keepdim=True)).pow(4).mean(0) ** 0.25
            sizes[name] = size.maximum(sizes.get(name, size))
            return product(rows)

        return watch

    encoder.products = {
        key: watched("{}.{}".format(*key), p) for key, p in encoder.products.items()
    }
    model = checker.load("cpu")._replace(encoder=encoder)
    for file in (OWN / "twins_with_context.jsonl", data / "real/claimverify.jsonl.gz"):
        for one in sentences(answers(file, "train"), 10):
            model.read(pair_of(one.claim))
    for name, size in sizes.items():
        layer, matrix = name.split(".")
        weight = tensors[f"deberta.encoder.layer.{layer}.{MATRICES[matrix]}.weight"].float()
        sizes[name] = (size.clamp(min=size.median() / 2) / weight.abs().amax(0)).sqrt()
    save_heads(sizes)


def fit_kind(data: Path) -> None:
    """Tell claims from refusals and from sentences that claim nothing."""
    kinds = {row["text"]: row["kind"] for row in rows_of(OWN / "kinds_of_sentences.jsonl")}
    for name in ("kinds", "twins_faults", "twins_support"):
        for answer in answers(OWN / f"{name}.jsonl", "train", "dev"):
            kinds |= {one.claim.text: one.kind for one in answer if one.kind in checker.KINDS}
    wrong = [
        one
        for one in sentences(answers(data / RAGTRUTH, "train", task="qa"))
        if not one.label and not one.claim.text.endswith(":") and "assage" not in one.claim.text
    ]
    twins = [one for one in sentences(answers(OWN / "twins_faults.jsonl")) if one.kind == "twin"]
    real = sentences(answers(data / "real/claimverify.jsonl.gz", "train"), 60)
    kinds |= {one.claim.text: "claim" for one in [*wrong[:80], *twins[:140], *real]}

    model = checker.load("cpu")
    table = np.stack([model.read_alone(text).numpy() for text in kinds])
    labels = [checker.KINDS.index(kind) for kind in kinds.values()]
    scaler, fit = StandardScaler(), LogisticRegression(C=0.05)
    pipeline, lead = make_pipeline(scaler, fit), np.array([CLAIM_LEAD, 0, 0])
    held_out = cross_val_predict(pipeline, table, labels, method="decision_function") + lead
    print(f"Held out; a row for each of {checker.KINDS}:")
    print(confusion_matrix(labels, held_out.argmax(1)))
    pipeline.fit(table, labels)
    slopes = fit.coef_ / scaler.scale_
    bias = fit.intercept_ - slopes @ scaler.mean_ + lead
    save_heads({"kind": torch.tensor(np.column_stack([slopes, bias])).contiguous()})


def training_sets(data: Path) -> dict[str, list[Labelled]]:
    """Seeded samples of the sentences that the evidence scorer is fitted on."""
    twins = [OWN / "twins_with_context.jsonl", OWN / "twins_support.jsonl"]
    ragtruth = sentences(answers(data / RAGTRUTH, "train", task="qa"))
    return {
        "twins": sentences([a for file in twins for a in answers(file, "train", "dev")], 450),
        "ragtruth": [s for s in ragtruth if not s.label] + [s for s in ragtruth if s.label][:450],
        "faults": sentences(answers(OWN / "twins_faults.jsonl", "train")),
        **{
            name: sentences(answers(data / f"real/{name}.jsonl.gz", "train"), count)
            for name, count in (("claimverify", 300), ("expertqa", 100), ("wice", 100))
        },
    }


def balanced(labels: np.ndarray, supported: float) -> np.ndarray:
    """Weights with a mean of 1, under which that share of the sentences is supported."""
    is_true = labels > 0.5
    share = float(is_true.mean())
    return np.asarray(np.where(is_true, supported / share, (1 - supported) / (1 - share)))


def table_of(rows: Sequence[Features], names: Sequence[str]) -> np.ndarray:
    return np.array([[row[name] for name in names] for row in rows], float)


def save_weights(file: Path, names: Sequence[str], fitted: np.ndarray) -> None:
    *slopes, intercept = fitted.astype(float).round(4).tolist()
    weights = checker.Weights(intercept=intercept, slopes=dict(zip(names, slopes, strict=True)))
    file.write_text(weights.model_dump_json(indent=2) + "\n", encoding="utf-8")


def fit_evidence(data: Path) -> None:
    """A ridge head on the claim's states, then a logistic map of its held-out value and more."""
    sets, model = training_sets(data), checker.load(None)
    every = [one for some in sets.values() for one in some]
    labels = [np.array([one.label for one in some]) for some in sets.values()]
    targets, sources = np.concatenate(labels), np.repeat(list(sets), list(map(len, labels)))
    pairs = [pair_of(one.claim) for one in every]
    verdicts, states = zip(*map(model.read, tqdm(pairs, "Reading", disable=None)), strict=True)
    affirmed = np.array([not pair.is_denied for pair in pairs])
    groups = np.array([crc32(one.claim.passages[0].text.encode()) % 5 for one in every])
    even = np.concatenate([balanced(some, 0.5) for some in labels]) * affirmed
    head = ridge(torch.stack(states).cpu().numpy(), targets - 0.5, groups, even, HEAD_PENALTY)
    save_heads({"support": torch.tensor(head.weights)})

    rows = [
        checker.describe(one.claim, pair, verdict.tolist(), value)
        for one, pair, verdict, value in zip(every, pairs, verdicts, head.held_out, strict=True)
    ]
    table, weights = table_of(rows, EVIDENCE), [balanced(some, SUPPORTED) for some in labels]
    fitted = logistic(table, targets, np.concatenate(weights))
    save_weights(checker.BUNDLED / "evidence.json", EVIDENCE, fitted)
    saved = checker.Weights.bundled("evidence")
    confidences = np.array([support(saved, row) for row in rows])
    for name in sets:
        own = sources == name
        print(f"{name}, held out: AUROC {roc_auc_score(targets[own] > 0.5, confidences[own]):.3f}")
    own = sources == "ragtruth"
    found = dict(zip((one.claim.text for one in sets["ragtruth"]), confidences[own], strict=True))
    print(f"RAGTruth's threshold: {answer_threshold(data, found):.2f}")


def answer_threshold(data: Path, confidences: dict[str, float]) -> float:
    """The threshold with the best answer F1 on RAGTruth's train rows, as a sample foretells it."""
    train, kind = answers(data / RAGTRUTH, "train", task="qa"), cache(checker.Checker().kind)
    right = {one.claim.text for answer in train for one in answer if one.label}

    def f1(threshold: float) -> float:
        low = {t for t, value in confidences.items() if value < threshold and kind(t) == "claim"}
        rate = len(low & right) / len(right & confidences.keys())
        counts = np.zeros((2, 2))
        for answer in train:
            missed = math.prod(1 - (rate if s.label else s.claim.text in low) for s in answer)
            counts[int(all(one.label for one in answer))] += (1 - missed, missed)
        return float(2 * counts[0, 0] / (counts[0, 0] + counts.sum() - counts[1, 1]))

    return max((step / 20 for step in range(1, 13)), key=f1)


def fit_consistency(data: Path) -> None:
    """A logistic map of the features' means over four samples."""
    chosen, check = wikibio(data, "train"), checker.Checker()
    rows = [
        table_of(
            [check.features(replace(one.claim, passages=(Passage(s),))) for s in samples],
            CONSISTENCY,
        ).mean(axis=0)
        for one, samples, _ in tqdm(chosen, "Reading", disable=None)
    ]
    labels = np.array([one.label for one, _, _ in chosen])
    fitted = logistic(np.array(rows), labels, balanced(labels, SUPPORTED))
    save_weights(checker.BUNDLED / "consistency.json", CONSISTENCY, fitted)


def fit_judge(data: Path) -> None:
    """A ridge regression from the features to model-labelled ratings, on 130 answers."""
    check, rows, ratings, groups = checker.Checker(), [], [], []
    chosen = rated_answers(data, "dev", 70) + rated_answers(data, "train", 60)
    for number, answer in enumerate(chosen):
        seen = [check.features(one.claim) for one in answer]
        for index, one in enumerate(answer):
            if one.label is not None:
                rows.append(with_history(seen[: index + 1]))
                ratings.append(10 * one.label)
                groups.append(number)
    names = list(rows[0])
    fit = ridge(table_of(rows, names), np.array(ratings), np.array(groups), penalty=1)
    print(f"Held out: Spearman {spearmanr(fit.held_out, ratings).statistic:.3f}")
    save_weights(checker.BUNDLED / "judge.json", names, fit.weights)


PARTS = {
    "scales": fit_scales,
    "kind": fit_kind,
    "evidence": fit_evidence,
    "consistency": fit_consistency,
    "judge": fit_judge,
}


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True, help="the folder of labelled sets")
    args = parser.parse_args(arguments)
    for part in args.parts:
        PARTS[part](args.data)


if __name__ == "__main__":
    main(sys.argv[1:])
