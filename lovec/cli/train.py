"""Train a LoRA adapter that scores its own sentences: by SFT, and then by DPO, ORPO or GRPO."""

import argparse
import gc
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lovec.data.bundled import bundled_path, own_or_bundled
from lovec.errors import needs_extra
from lovec.types.rated import read_ratings

METHODS = ("sft", "dpo", "orpo", "grpo")


def parse(arguments: Sequence[str]) -> tuple[Callable[[Any], Path], Any]:
    """Return the function that trains by the method, and its checked config."""
    parser = argparse.ArgumentParser(
        prog="lovec train",
        usage="%(prog)s METHOD [--config FILE] [--FIELD VALUE ...]",
        description=__doc__,
        epilog="Without --config, the method's CPU config runs. `lovec train METHOD --help` lists "
        "the fields, such as --model, --data, --output_dir and --resume.",
    )
    parser.add_argument("method", choices=METHODS)
    method = parser.parse_args(arguments[:1]).method
    with needs_extra("train"):
        from lovec.training.config import parse_config
        from lovec.training.methods import TRAINERS

    kind, train = TRAINERS[method]
    default = bundled_path(f"recipes/configs/{method}_cpu.yaml")
    return train, parse_config(kind, list(arguments[1:]), default)


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec train METHOD [--config FILE] [--FIELD VALUE ...]`."""
    train, config = parse(sys.argv[1:] if arguments is None else arguments)
    folder = train(config)
    gc.collect()  # A trainer holds its model in reference cycles.
    if not config.should_save:  # Of several processes, one reports.
        return
    if config.held_out_answers:
        _compare(config, folder)
    print(f"Saved the adapter in {folder}. Load it with:\n")
    print(f"    lm = ConfidenceLM.from_pretrained({str(folder)!r})")


def _compare(config: Any, folder: Path) -> None:
    from lovec.evaluation.before_after import report_change
    from lovec.evaluation.selection import pick

    rows = [row for file in config.files for row in read_ratings(file)]
    if dev := pick([r for r in rows if r.split == "dev" and r.is_rated], config.held_out_answers):
        print(report_change(own_or_bundled(config.model), folder, dev))
        print(f"The reliability plot is {folder / 'reliability.png'}")
    else:
        print("The data has no rated dev answers, so there is no table of before and after.")
