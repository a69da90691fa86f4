"""Train a LoRA adapter that scores its own sentences: by SFT, and then by DPO, ORPO or GRPO."""

import argparse
import gc
import sys
from collections.abc import Sequence
from typing import Any

from lovec.data.bundled import bundled_path, own_or_bundled
from lovec.errors import InputError, needs_extra

with needs_extra("train"):
    from trl import TrlParser
    from yaml import YAMLError

    from lovec.evaluation.before_after import report_change
    from lovec.training.methods import METHODS
    from lovec.training.run import run_training


def parse(arguments: Sequence[str]) -> tuple[Any, Any]:
    """Return the method's config, from its file and flags, and the function for its trainer."""
    parser = argparse.ArgumentParser(
        prog="lovec train",
        usage="%(prog)s METHOD [--config FILE] [--FIELD VALUE ...]",
        description=__doc__,
        epilog="`lovec train METHOD --help` lists the fields, such as --model, --data, "
        "--output_dir and --resume.",
        add_help=len(arguments) < 2,
        allow_abbrev=False,
    )
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("--config", type=own_or_bundled, help="default: the method's CPU config")
    args, flags = parser.parse_known_args(arguments)
    kind, make_trainer = METHODS[args.method]
    file = args.config or bundled_path(f"recipes/configs/{args.method}_cpu.yaml")
    try:
        (config,) = TrlParser(kind).parse_args_and_config(["--config", str(file), *flags])  # type: ignore[arg-type]
    except (ValueError, TypeError, OSError, YAMLError) as error:
        raise InputError(f"Bad config. {error}") from error
    return config, make_trainer


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec train METHOD [--config FILE] [--FIELD VALUE ...]`."""
    config, make_trainer = parse(sys.argv[1:] if arguments is None else arguments)
    folder = run_training(config, make_trainer)
    gc.collect()  # A trainer holds its model in reference cycles.
    if config.should_save:  # Of several processes, one reports.
        if count := config.held_out_answers:
            print(report_change(own_or_bundled(config.model), folder, config.files, count))
        print(f"Saved the adapter in {folder}. Load it with:\n")
        print(f"    lm = ConfidenceLM.from_pretrained({str(folder)!r})")
