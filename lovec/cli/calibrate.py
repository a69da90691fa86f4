"""Fit a scorer's calibrator on rated answers that it was not trained on, and save the two."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from lovec.calibration.calibrator import DEFAULT_PULL
from lovec.checkpoints.checkpoint import BUNDLED_ADAPTER, Checkpoint
from lovec.checkpoints.saving import check_target
from lovec.checkpoints.settings import Settings
from lovec.cli import options
from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.scorers.base import needs_passages
from lovec.types.rated import read_rated, to_rated

logger = logging.getLogger(__name__)

_BUNDLED_ANSWERS = "data/answers.jsonl"


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec calibrate --data FILE --output DIR`."""
    parser = argparse.ArgumentParser(prog="lovec calibrate", description=__doc__)
    options.add_model(parser)
    parser.add_argument("--data", nargs="+", help="ratings files of this model's answers")
    parser.add_argument("--split", default="dev", choices=["dev", "test", "all"])
    parser.add_argument("--pull", type=float, default=DEFAULT_PULL, help="toward no change")
    parser.add_argument("--output", required=True, help="may be the model's own folder")
    parser.add_argument("--overwrite", action="store_true", help="replace another model there")
    args = parser.parse_args(arguments)
    if not args.data and (args.url or not args.model or not _wrote_bundled_answers(args.model)):
        parser.error("--data is needed: the bundled ratings are of SmolLM2-360M's answers alone")
    files = [own_or_bundled(file) for file in args.data or [_BUNDLED_ANSWERS]]
    if args.split == "all":
        rows = [row for file in files for row in to_rated(file)]
    else:
        rows = read_rated(files, args.split)
    output = Path(args.output).expanduser().resolve()
    if args.url or not args.model or Path(args.model).expanduser().resolve() != output:
        check_target(output, overwrite=args.overwrite)

    lm = options.load_model(args)
    if needs_passages(lm.scorer):
        count, rows = len(rows), [row for row in rows if row.passages]
        if not rows:
            raise InputError(f"This scorer needs passages, and none of {count} rows has a context.")
        if len(rows) < count:
            logger.warning("%d answers have no context: left out.", count - len(rows))
    lm.calibrate(rows, pull=args.pull).save_pretrained(output, overwrite=args.overwrite)
    print(f"Saved in {args.output}, with the calibrator {lm.settings.calibrator}")


def _wrote_bundled_answers(model: str) -> bool:
    """Whether a model is, or was trained from, the one whose answers the bundled ratings rate."""
    return Checkpoint.find(model).weights == Settings.load(BUNDLED_ADAPTER).base_model
