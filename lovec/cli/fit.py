"""`lovec fit`: give an open chat model a scorer."""

import argparse
from collections.abc import Sequence

from lovec.cli.terminal import tell


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="lovec fit",
        description="Fit a probe on a chat model's middle layers, from rated answers that come "
        "with lovec. If it is stopped, the same command goes on where it was.",
    )
    parser.add_argument("model", metavar="MODEL", help="its folder or Hub id")
    parser.add_argument("--output", metavar="DIR", required=True, help="the folder to save in")
    parser.add_argument(
        "--data", metavar="FILE", nargs="+", action="extend", default=[], help="your own ratings"
    )
    parser.add_argument(
        "--tokens", type=int, help="how much of lovec's data to read (default: 100000)"
    )
    parser.add_argument(
        "--backend", choices=("4bit", "transformers"), help="default: 4bit on a CPU, if it can"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: the best there is)")
    parser.add_argument("--overwrite", action="store_true", help="replace a probe in DIR")
    args = parser.parse_args(arguments)

    from lovec.fitting import fit

    report = fit(**vars(args))
    tell(f"Saved in {args.output}. Use it as --model or --scorer, or in from_pretrained.")
    print(report)
    if report.warning:
        tell(f"warning: {report.warning}")
