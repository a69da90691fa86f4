"""`lovec evaluate`: measure a scorer's confidences, and the baselines', against ratings.

python recipes/evaluate.py --model runs/sft --split dev
"""

import sys

from lovec.cli import evaluate
from lovec.errors import exit_on_error


@exit_on_error()
def main(arguments: list[str]) -> None:
    evaluate.main(arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
