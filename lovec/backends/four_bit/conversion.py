"""Converting the publisher's safetensors once, into a cache that processes share."""

import hashlib
import json
import mmap
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path, snapshot_download
from safetensors import safe_open
from tqdm.auto import tqdm

from lovec.backends.four_bit.architecture import Architecture
from lovec.backends.four_bit.rounding import to_eight_bits, to_four_bits

VERSION = 2
"""Of the cache's format and of the rounding. Each version has folders of its own."""

EMBEDDINGS = "model.embed_tokens.weight"
OUTPUT = "lm_head.weight"

_SENSITIVE = ("k_proj.weight", "v_proj.weight")
"""Small matrices whose errors reach every later token. They keep 8 bits."""

_WEIGHTS_AT_ONCE = 2**17  # They stay in a core's own cache.
_ALIGNMENT = 64


class Converted:
    """A converted model's arrays, mapped from disk.

    Vectors keep their names. A matrix is `NAME.q4` with `NAME.q4.scales`, or the same with `q8`.
    """

    def __init__(self, folder: Path) -> None:
        self._index = json.loads((folder / "index.json").read_bytes())
        with (folder / "weights.bin").open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def __contains__(self, name: str) -> bool:
        return name in self._index

    def __getitem__(self, name: str) -> np.ndarray:
        dtype, shape, offset = self._index[name]
        return np.ndarray(shape, dtype, self._memory, offset)

    def release(self) -> None:
        """Give back the pages that were read. They are read again if needed."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._memory.madvise(mmap.MADV_DONTNEED)


def converted(weights: str, config_file: Path, model: Architecture, threads: int) -> Converted:
    """The model in 4 bits, from the cache if it is there."""
    source = config_file.parent
    if local := Path(weights).expanduser().is_dir():
        files = [config_file, *sorted(source.glob("model*.safetensors"))]
        marks = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        name, revision = source.resolve().name, hashlib.sha256(repr(marks).encode()).hexdigest()
    else:
        name, revision = weights, source.name
    folder = cached_assets_path("lovec", f"four-bit-{VERSION}", name) / revision
    if not folder.exists():
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                if not local:
                    patterns = ["model*.safetensors", "model.safetensors.index.json"]
                    snapshot_download(weights, revision=revision, allow_patterns=patterns)
                unfinished = folder.with_suffix(".part")
                shutil.rmtree(unfinished, ignore_errors=True)
                unfinished.mkdir()
                _convert(source, unfinished, name, model, threads)
                unfinished.rename(folder)
    return Converted(folder)


def _convert(source: Path, target: Path, title: str, model: Architecture, threads: int) -> None:
    files = [source / "model.safetensors"]
    if not files[0].exists():
        if not (listing := source / "model.safetensors.index.json").exists():
            raise FileNotFoundError(f"there is no {files[0].name} in {source}")
        shards = json.loads(listing.read_bytes())["weight_map"].values()
        files = [source / shard for shard in sorted(set(shards))]
    tensors = {}
    for file in files:
        with safe_open(file, "pt") as stored:
            for name in stored.keys():  # noqa: SIM118
                tensors[name] = file, stored.get_slice(name).get_shape()
    if model.tied:
        tensors.pop(OUTPUT, None)
    total = sum(int(np.prod(shape)) for _, shape in tensors.values())
    index = {}
    with (
        (target / "weights.bin").open("wb") as output,
        ThreadPoolExecutor(threads) as pool,
        tqdm(total=total, desc=f"{title} to 4 bits, once", unit="", unit_scale=True) as bar,
    ):
        for name, (file, shape) in tensors.items():
            with safe_open(file, "pt") as stored:  # Opened anew, so that what was read is let go.
                is_output = name == (EMBEDDINGS if model.tied else OUTPUT)
                for key, array in _arrays(
                    name, stored.get_tensor(name), is_output, model.group, pool
                ):
                    if not np.isfinite(array).all():
                        raise ValueError(f"{name} holds weights that are not finite numbers")
                    output.write(bytes(-output.tell() % _ALIGNMENT))
                    index[key] = array.dtype.str, array.shape, output.tell()
                    output.write(array.data)
            bar.update(int(np.prod(shape)))
        output.flush()
        os.fsync(output.fileno())
    with (target / "index.json").open("w", encoding="utf-8") as listed:
        json.dump(index, listed)
        listed.flush()
        os.fsync(listed.fileno())


def _arrays(
    name: str, tensor: Any, is_output: bool, group: int, pool: ThreadPoolExecutor
) -> Iterator[tuple[str, np.ndarray]]:
    def rounded(
        key: str, rounding: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
    ) -> Iterator[tuple[str, np.ndarray]]:
        parts = tensor.split(max(1, _WEIGHTS_AT_ONCE // tensor.shape[1]))
        levels, scales = zip(
            *pool.map(lambda p: rounding(p.float().numpy(), group), parts), strict=True
        )
        yield key, np.concatenate(levels)
        yield f"{key}.scales", np.concatenate(scales)

    if tensor.ndim < 2:
        yield name, tensor.float().numpy()
        return
    precise = name in (EMBEDDINGS, OUTPUT) or name.endswith(_SENSITIVE)
    if precise:
        yield from rounded(f"{name}.q8", to_eight_bits)
    if is_output or not precise:
        yield from rounded(f"{name}.q4", to_four_bits)
