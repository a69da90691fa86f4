"""Fit a model's calibrator on rated answers that it was not trained on, and save the two.

python recipes/calibrate.py --model runs/sft --output runs/sft-calibrated
"""

import sys

from lovec.cli import calibrate
from lovec.errors import exit_on_error


@exit_on_error()
def main(arguments: list[str]) -> None:
    calibrate.main(arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
