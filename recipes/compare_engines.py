"""Score a sample of the twins on one engine, and compare that with another engine's scores.

python recipes/compare_engines.py 4bit.json
python recipes/compare_engines.py vllm.json --against 4bit.json --options '{"backend": "vllm"}'

Two runs let each engine have an environment of its own. If one is cut short, the sentences
that both scored are compared.
"""

import argparse
import json
import random
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from lovec import ConfidenceLM

DATA = Path(__file__).parents[1] / "data"


def score(lm: ConfidenceLM, items: int) -> Iterator[tuple[float, bool]]:
    """Yield the confidence and the truth of each twin sentence, in so many shuffled dev items."""
    files = (DATA / "twins.jsonl", DATA / "twins_with_context.jsonl")
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    names = sorted({row["item"] for row in rows if row["split"] == "dev"})
    random.Random(0).shuffle(names)
    for row in (row for name in names[:items] for row in rows if row["item"] == name):
        sentences = [sentence["text"] for sentence in row["sentences"]]
        context = [row["context"]] if "context" in row else None
        answer = lm.tag(row["question"], sentences, context=context)
        for statement, sentence in zip(answer, row["sentences"], strict=True):
            if sentence["kind"] == "twin":
                yield statement.confidence, sentence["factuality"] > 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, help="the scores; if it exists, it is only read")
    parser.add_argument("--against", type=Path, help="the output of another run")
    parser.add_argument("--model", default="lovec-3b")
    parser.add_argument("--options", type=json.loads, default={}, help="of from_pretrained")
    parser.add_argument("--items", type=int, default=8)
    args = parser.parse_args()

    if not args.output.exists():
        with closing(ConfidenceLM.from_pretrained(args.model, **args.options)) as lm:
            found = []
            for pair in score(lm, args.items):
                found.append(pair)
                args.output.write_text(json.dumps(found))
    files = {file: json.loads(file.read_bytes()) for file in (args.output, args.against) if file}
    shared, runs = min(map(len, files.values())), []
    for file, pairs in files.items():
        scores, truth = np.array(pairs[:shared]).T
        true, false = scores[truth == 1], scores[truth == 0]
        auroc = mannwhitneyu(true, false).statistic / (len(true) * len(false))
        print(
            f"{file.name}: {len(scores)} sentences, AUROC {auroc:.3f}, "
            f"Brier {np.square(scores - truth).mean():.3f}, mean confidence {scores.mean():.3f}"
        )
        runs.append(scores)
    if args.against:
        change = np.abs(runs[0] - runs[1])
        print(f"Change in confidence: mean {change.mean():.4f}, largest {change.max():.4f}")


if __name__ == "__main__":
    main()
