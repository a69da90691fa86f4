"""Go on training an SFT adapter, by ORPO.

python recipes/train_orpo.py  # the CPU config, on data/answers.jsonl
python recipes/train_orpo.py --model runs/sft --data rated.jsonl --output_dir runs/mine
"""

import sys
from pathlib import Path

from lovec.errors import exit_on_error, needs_extra


@exit_on_error()
def main(arguments: list[str]) -> None:
    with needs_extra("train"):
        from lovec.training.config import parse_config
        from lovec.training.orpo import ScoreORPOConfig, train_orpo

    default = Path(__file__).parent / "configs" / "orpo_cpu.yaml"
    print(f"Saved the adapter in {train_orpo(parse_config(ScoreORPOConfig, arguments, default))}")


if __name__ == "__main__":
    main(sys.argv[1:])
