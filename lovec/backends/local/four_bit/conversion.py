"""Converting the publisher's safetensors to 4 bits, one tensor at a time."""

import math
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from safetensors import safe_open
from tqdm.auto import tqdm

from lovec.backends.local.four_bit.architecture import Architecture
from lovec.backends.local.four_bit.rounding import to_eight_bits, to_four_bits

EMBEDDINGS, OUTPUT = "model.embed_tokens", "lm_head"

Index: TypeAlias = dict[str, tuple[str, tuple[int, ...], int]]
"""Each array's type, shape and offset. Vectors keep the publisher's names. A matrix `NAME.weight`
becomes `NAME.q4` with `NAME.q4.scales`, or the same with `q8`."""

_SENSITIVE = ("k_proj", "v_proj")
"""Small matrices whose errors reach every later token. They keep 8 bits."""

_WEIGHTS_AT_ONCE = 2**17  # They stay in a core's own cache.
_ALIGNMENT = 64


def convert(
    files: Sequence[Path], target: Path, title: str, model: Architecture, threads: int | None
) -> Index:
    """Write the rounded arrays of `files` to `target`, with a progress bar. Return their index."""
    opened: dict[Path, Any] = {file: safe_open(file, "pt") for file in files}
    tensors = {
        name: (file, math.prod(stored.get_slice(name).get_shape()))
        for file, stored in opened.items()
        for name in stored.offset_keys()
    }
    if model.tied and f"{EMBEDDINGS}.weight" in tensors:
        tensors.pop(f"{OUTPUT}.weight", None)
    total = sum(size for _, size in tensors.values())
    index: Index = {}
    with (
        target.open("wb") as output,
        ThreadPool(threads) as pool,
        tqdm(total=total, desc=f"{title} to 4 bits, once", unit="", unit_scale=True) as bar,
    ):
        for name, (file, size) in tensors.items():
            with safe_open(file, "pt") as stored:  # Opened anew, so that what was read is freed.
                for key, array in _arrays(name, stored.get_tensor(name), model, pool):
                    if not np.isfinite(array).all():
                        raise ValueError(f"{name} holds weights that are not finite numbers")
                    output.write(bytes(-output.tell() % _ALIGNMENT))
                    index[key] = array.dtype.str, array.shape, output.tell()
                    output.write(array.data)
            bar.update(size)
    return index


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
