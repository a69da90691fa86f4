"""Go on training an SFT adapter, by ORPO.

python recipes/train_orpo.py  # the CPU config, on data/answers.jsonl
python recipes/train_orpo.py --model runs/sft --data rated.jsonl --output_dir runs/mine
"""

import sys

from lovec.cli import train
from lovec.errors import exit_on_error


@exit_on_error()
def main(arguments: list[str]) -> None:
    train.main(["orpo", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
