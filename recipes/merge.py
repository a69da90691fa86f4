"""Fold an adapter into its base model, for engines that take no LoRA.

python recipes/merge.py --model runs/dpo --output runs/dpo-merged
"""

import argparse
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM

from lovec.backends.local.weights import with_adapter
from lovec.checkpoints.checkpoint import Checkpoint, load_tokenizer, loading
from lovec.errors import InputError, exit_on_error
from lovec.training.export import describe


def save_merged(adapter: str | Path, folder: Path, dtype: str) -> None:
    """Fold an adapter into its base model, and save the whole with tokenizer, settings and card."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Choose another.")
    checkpoint = Checkpoint.find(adapter)
    if checkpoint.adapter is None:
        raise InputError(f"{checkpoint.name} is a full model: there is no adapter to merge.")
    with loading(f"the model {checkpoint.weights}"):
        base = AutoModelForCausalLM.from_pretrained(
            checkpoint.weights, dtype=dtype, **checkpoint.hub
        )
    adapted = with_adapter(base, checkpoint.adapter, checkpoint.weights)
    adapted.merge_and_unload().save_pretrained(folder)
    load_tokenizer(checkpoint.weights, **checkpoint.hub).save_pretrained(folder)
    settings = checkpoint.settings.model_copy(update={"base_model": checkpoint.weights})
    origin = f"The adapter `{checkpoint.folder.name}` is merged into these {dtype} weights."
    describe(folder, settings, "transformers", origin)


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
