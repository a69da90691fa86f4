"""Fit the local judge on train and dev answers, and measure it on answers that it has not seen.

python recipes/fit_judge.py --evidence evidence.jsonl.gz --wikibio wiki_bio.jsonl.gz
"""

import argparse
import random
import sys
from pathlib import Path

from lovec.data.catalog import load_questions, with_evidence
from lovec.errors import InputError, exit_on_error
from lovec.evaluation.judging import check_judge, fit_weights
from lovec.judges import LocalJudge


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--evidence", required=True, help="a file of entity and evidence")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"], help="ratings files")
    parser.add_argument("--train-answers", type=int, default=170, help="used beside all of dev")
    parser.add_argument("--wikibio", help="also measure against this file's human labels")
    parser.add_argument("--output", type=Path, help="where to save the weights")
    args = parser.parse_args(arguments)
    if args.output and args.output.exists():
        raise InputError(f"{args.output} exists. Remove it, or choose another --output.")

    questions = with_evidence(load_questions("rated", args.data, args.evidence))
    train, dev, test = (
        [q for q in questions if q.split == split and q.source != "bios"]
        for split in ("train", "dev", "test")
    )
    unseen = {"test": test, "WikiBio": args.wikibio and load_questions("wikibio", [args.wikibio])}
    weights = fit_weights(dev + random.Random(0).sample(train, len(train))[: args.train_answers])
    if args.output:
        args.output.write_text(weights.model_dump_json(indent=2) + "\n", encoding="utf-8")
    for name, some in unseen.items():
        for metric, estimate in (check_judge(LocalJudge(weights), some) if some else {}).items():
            print(f"{name}, {metric}: {estimate}")


if __name__ == "__main__":
    main(sys.argv[1:])
