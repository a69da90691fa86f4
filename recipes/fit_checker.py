"""Fit the checker's bundled weights anew. Each part needs those before it.

python -m recipes.fit_checker scales kind evidence judge consistency --data DIR

docs/results/checker.md says what DIR holds.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self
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
from lovec.fitting.regression import classifier, logistic, ridge
from lovec.scorers import checker
from lovec.scorers.encoder import MATRICES, Encoder
from lovec.scorers.evidence import support
from lovec.scorers.pairs import Features, Pair, pair_of
from lovec.scorers.signals import sigmoid
from recipes.checker_data import (
    OWN,
    RAGTRUTH,
    Labelled,
    answer_f1,
    answers,
    lowest_claim,
    rated_answers,
    rows_of,
    sample_features,
    sampled_twins,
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
CONSISTENCY = (
    "rating",
    "entailment",
    "chance of entailment",
    "chance of contradiction",
    "words in the premise",
)
JUDGE = ("rating", "chance of entailment")
HEAD_PENALTY, RATING_PENALTY = 4, 2

RAGTRUTH_WEIGHT = 0.45
"""What a sentence of RAGTruth counts, since it has as many as all the other sets together."""

TWIN_WEIGHTS = {"judge": 0.4, "consistency": 0.7}
"""What a twin counts in these fits. Without twins, both miss a wrong or invented detail."""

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


def training_twins() -> dict[str, list[Labelled]]:
    """Model-written sentences with passages, in a right and a wrong version."""
    files = [OWN / "twins_with_context.jsonl", OWN / "twins_support.jsonl"]
    return {
        "twins": sentences([a for file in files for a in answers(file, "train", "dev")], 450),
        "faults": sentences(answers(OWN / "twins_faults.jsonl", "train")),
    }


def training_sets(data: Path) -> dict[str, list[Labelled]]:
    """Seeded samples of the sentences that the evidence scorer is fitted on. RAGTruth is whole."""
    return {
        "ragtruth": [one for a in answers(data / RAGTRUTH, "train", task="qa") for one in a],
        **training_twins(),
        **{
            name: sentences(answers(data / f"real/{name}.jsonl.gz", "train"), count)
            for name, count in (("claimverify", 300), ("expertqa", 100), ("wice", 100))
        },
    }


class Read(NamedTuple):
    """The NLI model's reading of some sentences."""

    pairs: list[Pair]
    verdicts: list[list[float]]
    states: np.ndarray
    groups: np.ndarray
    affirmed: np.ndarray

    @classmethod
    def of(cls, some: Sequence[Labelled]) -> Self:
        pairs, model = [pair_of(one.claim) for one in some], checker.load(None)
        verdicts, states = zip(*map(model.read, tqdm(pairs, "Reading", disable=None)), strict=True)
        return cls(
            pairs,
            [verdict.tolist() for verdict in verdicts],
            torch.stack(states).cpu().numpy(),
            np.array([crc32(one.claim.passages[0].text.encode()) for one in some]),
            np.array([not pair.is_denied for pair in pairs]),
        )

    def features(self, some: Sequence[Labelled], values: np.ndarray) -> list[Features]:
        """The sentences' features, with a head's held-out values as `support` and as `rating`."""
        return [
            checker.describe(one.claim, pair, verdict, value, value)
            for one, pair, verdict, value in zip(
                some, self.pairs, self.verdicts, values, strict=True
            )
        ]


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
    sets = training_sets(data)
    every = [one for some in sets.values() for one in some]
    labels = [np.array([one.label for one in some]) for some in sets.values()]
    targets, sources = np.concatenate(labels), np.repeat(list(sets), list(map(len, labels)))
    read = Read.of(every)

    def weights(supported: float) -> np.ndarray:
        even = np.concatenate([balanced(some, supported) for some in labels])
        return np.where(sources == "ragtruth", RAGTRUTH_WEIGHT * even, even)

    head = ridge(
        read.states, targets - 0.5, read.groups, weights(0.5) * read.affirmed, HEAD_PENALTY
    )
    save_heads({"support": torch.tensor(head.weights)})
    rows = read.features(every, head.held_out)
    fitted = logistic(table_of(rows, EVIDENCE), targets, weights(SUPPORTED))
    save_weights(checker.BUNDLED / "evidence.json", EVIDENCE, fitted)
    saved = checker.Weights.bundled("evidence")
    confidences = np.array([support(saved, row) for row in rows])
    for name in sets:
        own = sources == name
        print(f"{name}, held out: AUROC {roc_auc_score(targets[own] > 0.5, confidences[own]):.3f}")
    print_threshold(answers(data / RAGTRUTH, "train", task="qa"), confidences)


def print_threshold(train: Sequence[list[Labelled]], confidences: np.ndarray) -> None:
    """Print the threshold with the best answer F1, from the sentences' confidences in order."""
    thresholds, values = np.arange(1, 11) / 20, iter(confidences)
    lowest = np.array([lowest_claim(a, [next(values) for _ in a]) for a in train])
    wrong = np.array([not all(one.label for one in answer) for answer in train])
    found = [answer_f1(wrong, lowest < t, np.ones(len(train))) for t in thresholds]
    print(f"RAGTruth, held out: answer F1 {max(found):.3f} at {thresholds[np.argmax(found)]}")


def fit_consistency(data: Path) -> None:
    """A logistic map of the features' means over the samples."""
    real, twins = wikibio(data, "train"), sampled_twins("train", 90)
    labels = [np.array([one.label for one, _ in some]) for some in (real, twins)]
    weights = [balanced(some, SUPPORTED) for some in labels]
    weights[1] *= TWIN_WEIGHTS["consistency"]
    table = table_of(sample_features(real + twins), CONSISTENCY)
    fitted = logistic(table, np.concatenate(labels), np.concatenate(weights))
    save_weights(checker.BUNDLED / "consistency.json", CONSISTENCY, fitted)


def fit_judge(data: Path) -> None:
    """A head from the claim's states to model-labelled ratings, then a linear map to 0-10."""
    chosen = rated_answers(data, "dev", 70) + rated_answers(data, "train", 160)
    rated = [one for answer in chosen for one in answer if one.label is not None]
    every = rated + [one for some in training_twins().values() for one in some]
    read = Read.of(every)
    targets = np.array([one.label for one in every])
    weights = np.where(np.arange(len(every)) < len(rated), 1, TWIN_WEIGHTS["judge"])
    head = classifier(read.states, targets, read.groups, weights * read.affirmed, RATING_PENALTY)
    save_heads({"rating": torch.tensor(head.weights)})
    rows = read.features(every, sigmoid(head.held_out))
    fit = ridge(table_of(rows, JUDGE), 10 * targets, read.groups, weights)
    found = spearmanr(fit.held_out[: len(rated)], targets[: len(rated)]).statistic
    print(f"Held out, on {len(rated)} rated sentences: Spearman {found:.3f}")
    save_weights(checker.BUNDLED / "judge.json", JUDGE, fit.weights)


PARTS = {
    "scales": fit_scales,
    "kind": fit_kind,
    "evidence": fit_evidence,
    "judge": fit_judge,
    "consistency": fit_consistency,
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
