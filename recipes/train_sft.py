"""Train a LoRA adapter that scores its own sentences.

python recipes/train_sft.py  # the CPU config, on data/answers.jsonl
python recipes/train_sft.py --config my.yaml --learning_rate 3e-4 --resume
"""

import sys
from pathlib import Path

from lovec.errors import exit_on_error, needs_extra


@exit_on_error()
def main(arguments: list[str]) -> None:
    with needs_extra("train"):
        from lovec.training.config import parse_config
        from lovec.training.sft import ScoreSFTConfig, train_sft

    default = Path(__file__).parent / "configs" / "sft_cpu.yaml"
    print(f"Saved the adapter in {train_sft(parse_config(ScoreSFTConfig, arguments, default))}")


if __name__ == "__main__":
    main(sys.argv[1:])
