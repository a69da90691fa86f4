"""Go on training an SFT adapter, by DPO.

python recipes/train_dpo.py  # the CPU config, on data/answers.jsonl
python recipes/train_dpo.py --model runs/sft --data rated.jsonl --output_dir runs/mine
"""

import sys
from pathlib import Path

from lovec.errors import exit_on_error, needs_extra


@exit_on_error()
def main(arguments: list[str]) -> None:
    with needs_extra("train"):
        from lovec.training.config import parse_config
        from lovec.training.dpo import ScoreDPOConfig, train_dpo

    default = Path(__file__).parent / "configs" / "dpo_cpu.yaml"
    print(f"Saved the adapter in {train_dpo(parse_config(ScoreDPOConfig, arguments, default))}")


if __name__ == "__main__":
    main(sys.argv[1:])
