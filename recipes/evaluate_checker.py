"""Measure the evidence scorer, the consistency scorer and the local judge on seeded samples.

python -m recipes.evaluate_checker lfqa twins ragtruth wikibio judge --data DIR

docs/results/checker.md says what DIR holds. Intervals are 95%, by bootstrap.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from lovec import ConfidenceLM, Passage
from lovec.errors import exit_on_error
from lovec.judges import Case, LocalJudge
from lovec.scorers.checker import Checker, Weights
from lovec.scorers.evidence import support
from recipes.checker_data import (
    OWN,
    RAGTRUTH,
    Labelled,
    Sampled,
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

PASS = 0.7
RAGTRUTH_THRESHOLD = 0.45
"""What `fit_checker` chose on the train rows."""

MARKED, CLEAN = 80, 110
"""How many RAGTruth answers are read, with an error and without."""

CHECKER = Checker()


def evidence(one: Labelled) -> float:
    """The evidence scorer's confidence."""
    return support(Weights.bundled("evidence"), CHECKER.features(one.claim))


def interval(metric: Callable[..., float], *columns: np.ndarray) -> str:
    draws = np.random.default_rng(0).integers(len(columns[0]), size=(500, len(columns[0])))
    low, high = np.percentile([metric(*(c[draw] for c in columns)) for draw in draws], [2.5, 97.5])
    return f"{metric(*columns):.3f} ({low:.3f} to {high:.3f})"


def auroc(is_true: np.ndarray, values: np.ndarray) -> float:
    return float(np.sign(values[is_true][:, None] - values[~is_true]).mean() / 2 + 0.5)


def figures(some: Sequence[Labelled], confidences: Sequence[float]) -> str:
    is_true, values = np.array([one.label for one in some]) > 0.5, np.array(confidences)
    true, false = (np.mean(values[part] >= PASS) for part in (is_true, ~is_true))
    return (
        f"{len(some)} sentences; AUROC {interval(auroc, is_true, values)}; at {PASS}: true "
        f"{true:.3f}, false {false:.3f}, balanced accuracy {(true + 1 - false) / 2:.3f}"
    )


def labelled_set(name: str, split: str, count: int, data: Path) -> str:
    some = sentences(answers(data / f"real/{name}.jsonl.gz", split), count)
    return figures(some, list(map(evidence, some)))


def twins(data: Path) -> str:
    some = [one for answer in answers(OWN / "twins_with_context.jsonl", "test") for one in answer]
    return figures(some, list(map(evidence, some)))


def ragtruth(data: Path) -> str:
    """Answers with a marked error and without, weighted as in the whole test split."""
    test = answers(data / RAGTRUTH, "test", task="qa")
    clean = [answer for answer in test if all(one.label for one in answer)]
    marked = [answer for answer in test if not all(one.label for one in answer)]
    chosen, is_marked = marked[:MARKED] + clean[:CLEAN], np.arange(MARKED + CLEAN) < MARKED
    weights = np.where(is_marked, len(marked) / MARKED, len(clean) / CLEAN)
    scored = [[(one, evidence(one)) for one in answer] for answer in chosen]
    lowest = np.array([lowest_claim(*zip(*answer, strict=True)) for answer in scored])
    f1 = interval(answer_f1, is_marked, lowest < RAGTRUTH_THRESHOLD, weights)
    some, values = zip(*(pair for answer in scored for pair in answer), strict=True)
    return f"answer F1 {f1}; {figures(some, values)}"


def consistency(chosen: Sequence[Sampled]) -> str:
    some, weights = [one for one, _ in chosen], Weights.bundled("consistency")
    values = np.array([weights.probability(row) for row in sample_features(chosen)])
    joined = np.array([one.kind == "joined" for one in some])
    rest = figures([one for one in some if one.kind != "joined"], values[~joined].tolist())
    return f"{rest}; {sum(values[joined] >= PASS)} of {sum(joined)} half-supported ones pass"


def judge(data: Path) -> str:
    chosen = rated_answers(data, "test", 171)
    cases = [
        Case([one.claim.text for one in a], a[0].claim.passages[0].text, a[0].claim.question)
        for a in chosen
    ]
    pairs = [
        (one.label, rating / 10)
        for answer, ratings in zip(chosen, LocalJudge(cache=False).rate_batch(cases), strict=True)
        for one, rating in zip(answer, ratings, strict=True)
        if one.label is not None and rating is not None
    ]
    labels, values = np.array(pairs).T
    spearman = interval(lambda *both: spearmanr(*both).statistic, labels, values)
    brier = interval(np.mean, (labels - values) ** 2)
    return f"{len(pairs)} sentences; Spearman {spearman}; Brier {brier}"


def faults(data: Path) -> str:
    """The rows of `faults/scoring.jsonl`, beside DIR, that land on the wrong side."""
    lm, wrong = ConfidenceLM.from_pretrained(scorer="evidence"), []
    for row in (rows := rows_of(data.parent / "faults/scoring.jsonl")):
        metadata = row.get("metadata") or [{}] * len(row["context"])
        context = [Passage(t, metadata=m) for t, m in zip(row["context"], metadata, strict=True)]
        (said,) = lm.tag(row["question"], [row["text"]], context=context)
        if (said.confidence >= PASS) != row["supported"]:
            wrong.append(f"{said.confidence:.2f} {row['text']}")
    return f"{len(rows) - len(wrong)} of {len(rows)} are right; not {wrong}"


SETS: dict[str, Callable[[Path], str]] = {
    "lfqa-dev": partial(labelled_set, "lfqa", "dev", 350),
    "lfqa": partial(labelled_set, "lfqa", "test", 600),
    **{n: partial(labelled_set, n, "test", 80) for n in ("claimverify", "expertqa", "wice")},
    "twins": twins,
    "ragtruth": ragtruth,
    "wikibio": lambda data: consistency(wikibio(data, "test")),
    "sampled-twins": lambda data: consistency(sampled_twins("test", 162)),
    "judge": judge,
    "faults": faults,
}


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--data", type=Path, required=True, help="the folder of labelled sets")
    args = parser.parse_args(arguments)
    for name in args.sets:
        print(f"{name}: {SETS[name](args.data)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
