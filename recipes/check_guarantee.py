"""Check `guarantee`: fit a threshold on half of the test answers, and try it on the rest."""

import argparse
import random
import sys
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from lovec import ConfidenceLM, Guarantee
from lovec.calibration.guarantee import Pairs, surest_false
from lovec.data.bundled import own_or_bundled
from lovec.errors import exit_on_error
from lovec.evaluation.analyses import Scored
from lovec.evaluation.methods import Methods
from lovec.evaluation.tables import Table
from lovec.types.rated import read_rated

SPLITS = 1000
PROMISES = ((0.9, 5), (0.9, 7), (0.8, 5), (0.95, 5))


def check_guarantee(answers: Sequence[Pairs], level: float, false_below: float) -> dict[str, float]:
    """Return how the promise fares, as means over many random splits of the answers."""
    answers, draws, trials = [pairs for pairs in answers if pairs], random.Random(0), []
    for _ in range(SPLITS):
        shuffled, half = draws.sample(answers, len(answers)), len(answers) // 2
        threshold = Guarantee.fit(shuffled[:half], level, false_below).threshold
        rest = shuffled[half:]
        clean = fmean(surest_false(pairs, false_below) < threshold for pairs in rest)
        kept = fmean(confidence >= threshold for pairs in rest for confidence, _ in pairs)
        trials.append((clean, kept, threshold))
    names = ("Answers with no false sentence kept", "Sentences kept", "Threshold")
    return dict(zip(names, np.mean(trials, axis=0).tolist(), strict=True))


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="lovec-360m")
    parser.add_argument("--data", type=own_or_bundled, default="data/answers.jsonl")
    args = parser.parse_args(arguments)
    rows = [row for row in read_rated([args.data], "test") if row.source != "bios"]
    lm = ConfidenceLM.from_pretrained(args.model)
    pairs = Scored(rows, Methods(lm).predict("lovec", rows)).pairs
    promises = {
        f"{level:.0%} of answers, false below {below}": check_guarantee(pairs, level, below)
        for level, below in PROMISES
    }
    print(Table("Promise", promises).to_markdown())


if __name__ == "__main__":
    main(sys.argv[1:])
