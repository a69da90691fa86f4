"""Train a LoRA adapter that scores its own sentences: by SFT, and then by DPO, ORPO or GRPO."""

import argparse
import sys
from collections.abc import Sequence

from lovec.data.bundled import bundled_path
from lovec.errors import needs_extra

METHODS = ("sft", "dpo", "orpo", "grpo")


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec train METHOD [--config FILE] [--FIELD VALUE ...]`."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="lovec train",
        usage="%(prog)s METHOD [--config FILE] [--FIELD VALUE ...]",
        description=__doc__,
        epilog="Without --config, the method's CPU config runs. `lovec train METHOD --help` lists "
        "the fields, such as --model, --data, --output_dir and --resume.",
    )
    parser.add_argument("method", choices=METHODS)
    method = parser.parse_args(given[:1]).method
    with needs_extra("train"):
        from lovec.training.config import parse_config
        from lovec.training.methods import TRAINERS

    kind, train = TRAINERS[method]
    config = parse_config(kind, given[1:], bundled_path(f"recipes/configs/{method}_cpu.yaml"))
    print(f"Saved the adapter in {train(config)}")
