"""Fit the checker's weights, one part at a time, in this order.

python -m recipes.fit_checker scales kind --data DIR --output lovec/scorers/weights

docs/results/checker.md says what DIR holds.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from lovec.errors import exit_on_error
from lovec.scorers import checker
from lovec.scorers.encoder import MATRICES, Encoder
from lovec.scorers.pairs import pair_of
from recipes.checker_data import OWN, answers, rows_of, sentences

CLAIM_LEAD = 1.5
"""The log-odds by which another kind must beat `claim`, since only claims are held to account."""


def save_heads(output: Path, heads: dict[str, Tensor]) -> None:
    file = output / "heads.safetensors"
    kept = load_file(file) if file.exists() else {}
    save_file({name: head.float().clone() for name, head in (kept | heads).items()}, file)
    checker.load.cache_clear()


def fit_scales(data: Path, output: Path) -> None:
    """Even out each matrix's input channels against its weights (SmoothQuant, Xiao et al.)."""
    save_heads(output, {})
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
    model = checker.load("cpu", output)._replace(encoder=encoder)
    for file in (OWN / "twins_with_context.jsonl", data / "real/claimverify.jsonl.gz"):
        for one in sentences(answers(file, "train"), 10):
            model.read(pair_of(one.claim))
    for name, size in sizes.items():
        layer, matrix = name.split(".")
        weight = tensors[f"deberta.encoder.layer.{layer}.{MATRICES[matrix]}.weight"].float()
        sizes[name] = (size.clamp(min=size.median() / 2) / weight.abs().amax(0)).sqrt()
    save_heads(output, sizes)


def fit_kind(data: Path, output: Path) -> None:
    """Tell claims from refusals and from sentences that claim nothing."""
    kinds = {row["text"]: row["kind"] for row in rows_of(OWN / "kinds_of_sentences.jsonl")}
    for name in ("kinds", "twins_faults", "twins_support"):
        for answer in answers(OWN / f"{name}.jsonl", "train", "dev"):
            kinds |= {one.claim.text: one.kind for one in answer if one.kind in checker.KINDS}
    wrong = [
        one
        for one in sentences(answers(data / "public/ragtruth.jsonl.gz", "train", task="qa"))
        if not one.label and not one.claim.text.endswith(":") and "assage" not in one.claim.text
    ]
    twins = [one for one in sentences(answers(OWN / "twins_faults.jsonl")) if one.kind == "twin"]
    real = sentences(answers(data / "real/claimverify.jsonl.gz", "train"), 60)
    kinds |= {one.claim.text: "claim" for one in [*wrong[:80], *twins[:140], *real]}

    model = checker.load("cpu", output)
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
    save_heads(output, {"kind": torch.tensor(np.column_stack([slopes, bias])).contiguous()})


PARTS = {"scales": fit_scales, "kind": fit_kind}


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True, help="the folder of labelled sets")
    parser.add_argument("--output", type=Path, required=True, help="the folder of weights")
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        PARTS[part](args.data, args.output)


if __name__ == "__main__":
    main(sys.argv[1:])
