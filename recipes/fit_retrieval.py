"""Fit the bundled retrieval heads: lovec-3b's, or the small encoder's that other writers use.

python -m recipes.fit_retrieval encoder --real real/
python -m recipes.fit_retrieval lovec-3b --real real/

`real/` has the sets `staff`, `tool`, `clapnq`, `mtrag_govt` and `mtrag_cloud`. The heads learn from
training questions alone, and dev questions set the bar for `answers`. A stopped run resumes.
"""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from lovec.cache import Cache
from lovec.checkpoints.checkpoint import RETRIEVAL_FILE, Checkpoint
from lovec.fitting.retrieval import Example, fit_examples, read_examples, search_questions
from lovec.fitting.states import open_reader
from lovec.metrics import auroc
from lovec.retrieval.heads import ENCODER_HEADS, save_weights
from lovec.retrieval.readers import ENCODER, read_encoded
from recipes import retrieval_examples as sources

Reader = Callable[[Sequence[Example]], np.ndarray]

LENIENCY = {"encoder": 1.0, "lovec-3b": 1.7}
"""What is added to the log-odds of `answers`, chosen on dev questions. Half of the examples have
no answer, but most real questions do, and the check of each sentence is still to come."""


def encode_examples(cache: Cache, examples: Sequence[Example]) -> np.ndarray:
    """The encoder's first row for each example."""
    rows = []
    for claim in (example.claim for example in examples):
        key = [ENCODER, claim.question, [passage.full_text for passage in claim.passages]]
        if (stored := cache.get(key)) is None:
            np.save(file := io.BytesIO(), read_encoded(claim)[0].astype(np.float16))
            cache.put(key, stored := file.getvalue())
        rows.append(np.load(io.BytesIO(stored)))
    return np.stack(rows).astype(np.float32)


def fit(read: Reader, named: dict[str, list[Example]]) -> dict[str, np.ndarray]:
    """Fit heads on all the examples, and print their held-out figures for each source."""
    examples = [example for some in named.values() for example in some]
    origins = np.array([name for name, some in named.items() for _ in some])
    fits = fit_examples(examples, read(examples))
    for head, found in fits.items():
        labels = np.array([example.labels[head] for example in examples])
        for name in named:
            truth, log_odds = labels[origins == name], found.held_out[origins == name]
            print(
                f"{head}, {name}: AUROC {auroc(log_odds, 10 * truth):.3f}; says yes to "
                f"{sum(log_odds[truth] > 0)} of {sum(truth)} that are, and to "
                f"{sum(log_odds[~truth] > 0)} of {sum(~truth)} that aren't"
            )
    return {head: found.weights for head, found in fits.items()}


def fit_all(
    name: str, read: Reader, questions: list[Example], passages: dict[str, list[Example]]
) -> dict[str, np.ndarray]:
    """The weights of all three heads."""
    weights = fit(read, {"questions": questions}) | fit(read, passages)
    weights["answers"][-1] += LENIENCY[name]
    return weights


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reader", choices=list(LENIENCY))
    parser.add_argument("--real", type=Path, required=True, help="the folder of the sets")
    parser.add_argument("--cache", type=Path, default=Path("runs/retrieval-heads"))
    args = parser.parse_args(arguments)
    real, cache = args.real, Cache(args.cache)

    if args.reader == "encoder":
        questions = [row.example() for row in search_questions("train", "dev", "documents")]
        passages = {
            **{name: sources.single_passages(real, name) for name in ("staff", "tool")},
            "clapnq": sources.clapnq_examples(real, 120),
            **{
                name: sources.mtrag_examples(real, name, 40)
                for name in ("mtrag_govt", "mtrag_cloud")
            },
            "facts": sources.fact_examples(120),
        }
        weights = fit_all(args.reader, partial(encode_examples, cache), questions, passages)
        save_weights(weights, ENCODER_HEADS)
        return
    checkpoint = Checkpoint.find(args.reader)
    asked = search_questions("train")[:320] + search_questions("documents")
    questions = [row.example() for row in asked]
    passages = {name: sources.shared_contexts(real, name) for name in ("staff", "tool")}
    passages["facts"] = sources.fact_examples(120)[:80]
    with open_reader(checkpoint, cache) as reader:
        read = partial(read_examples, reader, progress=True)
        weights = fit_all(args.reader, read, questions, passages)
    save_weights(weights, checkpoint.folder / RETRIEVAL_FILE)


if __name__ == "__main__":
    main(sys.argv[1:])
