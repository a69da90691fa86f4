"""Go on training an SFT adapter, by GRPO on fixed text or free-form.

python recipes/train_grpo.py  # the CPU config, on data/answers.jsonl
python recipes/train_grpo.py --config recipes/configs/grpo_free_cpu.yaml --evidence evidence.jsonl
"""

import sys
from pathlib import Path

from lovec.errors import exit_on_error, needs_extra


@exit_on_error()
def main(arguments: list[str]) -> None:
    with needs_extra("train"):
        from lovec.training.config import parse_config
        from lovec.training.grpo import ScoreGRPOConfig, train_grpo

    default = Path(__file__).parent / "configs" / "grpo_cpu.yaml"
    print(f"Saved the adapter in {train_grpo(parse_config(ScoreGRPOConfig, arguments, default))}")


if __name__ == "__main__":
    main(sys.argv[1:])
