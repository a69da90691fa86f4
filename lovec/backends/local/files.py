"""Finding a model's files, in its folder or on the Hub."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError

from lovec.checkpoints.checkpoint import Checkpoint, loading

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def model_file(checkpoint: Checkpoint, name: str) -> Path:
    """Return the path of one of the model's files, after downloading it if need be."""
    if (folder := Path(checkpoint.weights).expanduser()).is_dir():
        return folder / name
    return Path(huggingface_hub.hf_hub_download(checkpoint.weights, name, **checkpoint.hub))


def read_json(checkpoint: Checkpoint, name: str) -> Any:
    """Return the contents of one of the model's JSON files, or None if it has no such file."""
    with suppress(EntryNotFoundError, FileNotFoundError):
        return json.loads(model_file(checkpoint, name).read_bytes())
    return None


def weight_files(checkpoint: Checkpoint) -> list[str]:
    """Return the names of the model's safetensors files. Print their size if a download is due."""
    index = read_json(checkpoint, "model.safetensors.index.json")
    names = sorted(set(index["weight_map"].values())) if index else ["model.safetensors"]
    folder = model_file(checkpoint, "config.json").parent
    with suppress(OSError, ValueError, EntryNotFoundError):  # The download itself will say why.
        size = sum(
            huggingface_hub.hf_hub_download(
                checkpoint.weights, name, dry_run=True, **checkpoint.hub
            ).file_size
            or 0
            for name in names
            if not (folder / name).exists() and not Path(checkpoint.weights).expanduser().is_dir()
        )
        if size:
            print(f"Downloading {checkpoint.weights} ({size / 1e9:.1f} GB), once.", file=sys.stderr)
    return names


def read_tokenizer(checkpoint: Checkpoint) -> "PreTrainedTokenizerBase":
    """Load the model's tokenizer. One of the generic class loads without torch, seconds sooner."""
    import transformers

    with loading(f"the tokenizer of {checkpoint.weights}"):
        kind = (read_json(checkpoint, "tokenizer_config.json") or {}).get("tokenizer_class")
        is_generic = kind in ("PreTrainedTokenizerFast", "TokenizersBackend")
        reader = transformers.PreTrainedTokenizerFast if is_generic else transformers.AutoTokenizer
        return cast(
            "PreTrainedTokenizerBase", reader.from_pretrained(checkpoint.weights, **checkpoint.hub)
        )
