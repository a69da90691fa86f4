"""Time the evidence scorer of two checkouts, taking turns on the same LFQA answers.

OMP_NUM_THREADS=1 python recipes/time_evidence.py lfqa.jsonl.gz OLD_CHECKOUT .
"""

import argparse
import gzip
import json
import multiprocessing
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any


@cache
def scorer(checkout: str) -> Any:
    """A checkout's evidence scorer."""
    sys.path.insert(0, checkout)
    from lovec.scorers.evidence import EvidenceScorer

    return EvidenceScorer()


def seconds(checkout: str, row: dict[str, Any]) -> float:
    """The CPU time that a checkout takes for one answer."""
    found = scorer(checkout)
    from lovec import Passage, Statement, runtime
    from lovec.scorers import Claim
    from lovec.scorers.running import run_scorer

    chat = [{"role": "user", "content": row["question"]}]
    said = [Statement(sentence["text"], 0.5) for sentence in row["sentences"]]
    passages, start = tuple(map(Passage, row["context"])), time.process_time()
    for index, one in enumerate(said):
        runtime.run(run_scorer(found, Claim(one.text, chat, passages, said[:index]), None))
    return time.process_time() - start


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lfqa")
    parser.add_argument("checkouts", nargs="+")
    parser.add_argument("--answers", type=int, default=4)
    args = parser.parse_args(arguments)
    with gzip.open(args.lfqa, "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if row["split"] == "test"]
    first, *rows = random.Random(0).sample(rows, 1 + args.answers)
    spawn = multiprocessing.get_context("spawn")
    pools = {checkout: ProcessPoolExecutor(1, spawn) for checkout in args.checkouts}
    turns = [
        [pool.submit(seconds, checkout, row).result() for checkout, pool in pools.items()]
        for row in [first | {"sentences": first["sentences"][:1]}, *rows]
    ]
    count = sum(len(row["sentences"]) for row in rows)
    for checkout, (loading, *times) in zip(pools, zip(*turns, strict=True), strict=True):
        print(f"{checkout}: {sum(times) / count:.3f} s for each of {count}; first {loading:.1f} s")
        pools[checkout].shutdown()


if __name__ == "__main__":
    main(sys.argv[1:])
