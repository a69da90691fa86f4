"""Train a LoRA adapter that scores its own sentences.

python recipes/train_sft.py                      # the CPU config, on data/answers.jsonl
python recipes/train_sft.py --config my.yaml --learning_rate 3e-4 --resume
"""

import os
import sys
from pathlib import Path

from lovec.errors import LovecError
from lovec.training.sft import ScoreSFTConfig, train_sft

DEFAULT_CONFIG = Path(__file__).parent / "configs" / "sft_cpu.yaml"


def main(arguments: list[str]) -> None:
    from trl import TrlParser

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if "--config" not in arguments:
        arguments = ["--config", str(DEFAULT_CONFIG), *arguments]
    try:
        parser = TrlParser(ScoreSFTConfig)  # type: ignore[arg-type]
        (config,) = parser.parse_args_and_config(arguments)
        print(f"Saved the adapter in {train_sft(config)}")
    except (LovecError, ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
