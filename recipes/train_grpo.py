"""Go on training an SFT adapter, by GRPO on fixed text or free-form.

python recipes/train_grpo.py  # from recipes/reproduced/sft, on data/answers.jsonl
python recipes/train_grpo.py --config recipes/configs/grpo_free_cpu.yaml --evidence evidence.jsonl
"""

import sys

from lovec.cli import train
from lovec.errors import exit_on_error


@exit_on_error()
def main(arguments: list[str]) -> None:
    train.main(["grpo", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
