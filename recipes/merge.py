"""Fold an adapter into its base model, for engines that take no LoRA.

python recipes/merge.py --model runs/dpo --output runs/dpo-merged
"""

import argparse
import sys
from pathlib import Path

from lovec.errors import exit_on_error
from lovec.training.export import save_merged


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="lovec-360m", help="the adapter")
    parser.add_argument("--output", type=Path, default=Path("runs/merged"))
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    args = parser.parse_args(arguments)
    save_merged(args.model, args.output, args.dtype)
    print(f"Saved the merged model in {args.output}")


if __name__ == "__main__":
    main(sys.argv[1:])
