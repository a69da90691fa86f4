"""Fit a scorer's calibrator on rated answers that it was not trained on, and save the two."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from lovec.calibration.calibrator import DEFAULT_PULL
from lovec.checkpoints.checkpoint import claim_folder
from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.model import ConfidenceLM
from lovec.scorers.base import needs_passages
from lovec.types.rated import read_rated, to_rated

logger = logging.getLogger(__name__)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The command's flags."""
    parser = argparse.ArgumentParser(prog="lovec calibrate", description=__doc__)
    parser.add_argument("--model", help="default: the bundled adapter")
    parser.add_argument("--scorer", help="a name or a folder; default: the model's own")
    parser.add_argument("--url", help="an OpenAI-compatible API that serves --model")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"], help="ratings files")
    parser.add_argument("--split", default="dev", choices=["train", "dev", "test", "all"])
    parser.add_argument("--pull", type=float, default=DEFAULT_PULL, help="toward no change")
    parser.add_argument("--output", required=True, help="may be the model's own folder")
    parser.add_argument("--overwrite", action="store_true", help="replace another model there")
    args = parser.parse_args(arguments)
    if args.url and not (args.model and args.scorer):
        parser.error("--url needs --model and --scorer")
    return args


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec calibrate --output DIR`."""
    args = parse(arguments)
    files = [own_or_bundled(file) for file in args.data]
    if args.split == "all":
        rows = [row for file in files for row in to_rated(file)]
    else:
        rows = read_rated(files, args.split)
    output = Path(args.output).expanduser().resolve()
    if args.url or not args.model or Path(args.model).expanduser().resolve() != output:
        claim_folder(output, overwrite=args.overwrite)

    if args.url:
        lm = ConfidenceLM.from_server(args.url, args.model, scorer=args.scorer)
    else:
        lm = ConfidenceLM.from_pretrained(args.model, scorer=args.scorer)
    if needs_passages(lm.scorer):
        count, rows = len(rows), [row for row in rows if row.passages]
        if not rows:
            raise InputError(f"This scorer needs passages, and none of {count} rows has a context.")
        if len(rows) < count:
            logger.warning("%d answers have no context: left out.", count - len(rows))
    lm.calibrate(rows, pull=args.pull).save_pretrained(output, overwrite=args.overwrite)
    print(f"Saved in {args.output}, with the calibrator {lm.settings.calibrator}")
