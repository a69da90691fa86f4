"""Fit lovec-3b: `lovec fit` on SmolLM3-3B, with the train rows of RAGTruth's QA task besides.

python recipes/fit_3b.py --ragtruth ragtruth.jsonl.gz --output runs/lovec-3b
"""

import argparse
import sys

from lovec.errors import exit_on_error
from lovec.evaluation.truth import best_thresholds
from lovec.fitting import fit
from lovec.fitting.corpus import Source
from lovec.fitting.ragtruth import read_ragtruth

MODEL = "HuggingFaceTB/SmolLM3-3B"


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ragtruth", required=True, help="see docs/fit.md for its format")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tokens", type=int, default=10**7, help="of our data (default: all)")
    parser.add_argument("--output", required=True)
    args = parser.parse_args(arguments)
    examples = [row.example() for row in read_ragtruth(args.ragtruth, "train")]
    more = [Source("RAGTruth", examples, natural=True)]
    report = fit(args.model, args.output, tokens=args.tokens, more=more)
    answers, spans = best_thresholds(report.scored["RAGTruth"])
    print(f"{report}\n\nFor evaluate_3b.py: --thresholds {answers} {spans}")


if __name__ == "__main__":
    main(sys.argv[1:])
