"""Fit a model's calibrator on rated answers that it was not trained on, and save the two.

python recipes/calibrate.py --model runs/sft --output runs/sft-calibrated
"""

import argparse
import sys

from lovec import ConfidenceLM
from lovec.calibration.calibrator import DEFAULT_PULL
from lovec.errors import exit_on_error
from lovec.types.rated import read_rated


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="default: the bundled adapter")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"], help="their dev rows")
    parser.add_argument("--pull", type=float, default=DEFAULT_PULL, help="toward no change")
    parser.add_argument("--output", required=True, help="may be the model's own folder")
    args = parser.parse_args(arguments)
    rows = read_rated(args.data, "dev")
    lm = ConfidenceLM.from_pretrained(args.model).calibrate(rows, pull=args.pull)
    lm.save_pretrained(args.output)
    print(f"Saved in {args.output}, with the calibrator {lm.settings.calibrator}")


if __name__ == "__main__":
    main(sys.argv[1:])
