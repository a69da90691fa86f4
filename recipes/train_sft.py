"""Train a LoRA adapter that scores its own sentences.

python recipes/train_sft.py  # the CPU config, on data/answers.jsonl
python recipes/train_sft.py --config my.yaml --learning_rate 3e-4 --resume
"""

import sys

from lovec.cli import train
from lovec.errors import exit_on_error


@exit_on_error()
def main(arguments: list[str]) -> None:
    train.main(["sft", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
