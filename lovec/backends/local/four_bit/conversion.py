"""Converting the publisher's safetensors to 4 bits, one tensor at a time."""

import json
import math
from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from tqdm.auto import tqdm

from lovec.backends.local.four_bit.architecture import Architecture
from lovec.backends.local.four_bit.graphs import write_graphs
from lovec.backends.local.four_bit.rounding import to_eight_bits, to_four_bits
from lovec.backends.local.four_bit.store import ARRAYS, EMBEDDINGS, INDEX, OUTPUT, Index

_SENSITIVE = ("k_proj", "v_proj")
"""Small matrices whose errors reach every later token. They keep 8 bits."""

_WEIGHTS_AT_ONCE = 2**17  # They stay in a core's own cache.
_ALIGNMENT = 64


def convert(source: Path, target: Path, title: str, model: Architecture, threads: int) -> None:
    """Fill the folder `target`, with a progress bar."""
    tensors = _listed(source)
    if model.tied and f"{EMBEDDINGS}.weight" in tensors:
        tensors.pop(f"{OUTPUT}.weight", None)
    total = sum(size for _, size in tensors.values())
    index: Index = {}
    with (
        (target / ARRAYS).open("wb") as output,
        ThreadPool(threads) as pool,
        tqdm(total=total, desc=f"{title} to 4 bits, once", unit="", unit_scale=True) as bar,
    ):
        for name, (file, size) in tensors.items():
            with safe_open(file, "pt") as stored:  # Opened anew, so that what was read is let go.
                for key, array in _arrays(name, stored.get_tensor(name), model, pool):
                    if not np.isfinite(array).all():
                        raise ValueError(f"{name} holds weights that are not finite numbers")
                    output.write(bytes(-output.tell() % _ALIGNMENT))
                    index[key] = array.dtype.str, array.shape, output.tell()
                    output.write(array.data)
            bar.update(size)
    (target / INDEX).write_text(json.dumps(index), encoding="utf-8")
    write_graphs(target, model, index)


def _listed(source: Path) -> dict[str, tuple[Path, int]]:
    """Each tensor's file and number of weights."""
    files = [source / "model.safetensors"]
    if not files[0].exists():
        if not (listing := source / "model.safetensors.index.json").exists():
            raise FileNotFoundError(f"{source} has no safetensors. Use backend='transformers'.")
        shards = json.loads(listing.read_bytes())["weight_map"].values()
        files = [source / shard for shard in sorted(set(shards))]
    tensors = {}
    for file in files:
        with safe_open(file, "pt") as stored:
            for name in stored.keys():  # noqa: SIM118
                tensors[name] = file, math.prod(stored.get_slice(name).get_shape())
    return tensors


def _arrays(
    name: str, tensor: Any, model: Architecture, pool: ThreadPool
) -> Iterator[tuple[str, np.ndarray]]:
    if tensor.ndim < 2:
        yield name, tensor.float().numpy()
        return
    name = name.removesuffix(".weight")
    precise = name in (EMBEDDINGS, OUTPUT) or name.endswith(_SENSITIVE)
    roundings = {"q8": to_eight_bits} if precise else {}
    if not precise or name == (EMBEDDINGS if model.tied else OUTPUT):
        roundings["q4"] = to_four_bits
    parts = tensor.split(max(1, _WEIGHTS_AT_ONCE // tensor.shape[1]))
    for kind, rounding in roundings.items():
        rounded = pool.map(lambda part: rounding(part.float().numpy(), model.group), parts)  # noqa: B023
        levels, scales = zip(*rounded, strict=True)
        yield f"{name}.{kind}", np.concatenate(levels)
        yield f"{name}.{kind}.scales", np.concatenate(scales)
