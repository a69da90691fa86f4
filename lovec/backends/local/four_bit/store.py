"""The 4-bit copies on disk: making one, checking it at load, and deleting old ones.

A copy is a folder with the arrays end to end in one file, their index, and a checksum of both.
"""

import json
import mmap
import os
import shutil
import time
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from filelock import FileLock
from xxhash import xxh3_128, xxh3_128_hexdigest

from lovec.backends.local.files import model_file, weight_files
from lovec.backends.local.four_bit.architecture import Architecture
from lovec.backends.local.four_bit.conversion import Index, convert
from lovec.backends.local.four_bit.rounding import restored
from lovec.checkpoints.checkpoint import Checkpoint

VERSION = 4
"""The version of the format and the rounding. Each version has folders of its own."""

ARRAYS, INDEX, CHECKSUM = "weights.bin", "index.json", "checksum"

_DAYS_IF_REPLACED, _DAYS_IF_UNUSED = 7, 90


class Weights:
    """A 4-bit copy, mapped into memory. It stays readable even if its folder is deleted.

    Attributes:
        arrays: The arrays, by the names in `index`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.index: Index = json.loads((folder / INDEX).read_bytes())
        with (folder / ARRAYS).open("rb") as file:
            self.memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self.arrays: dict[str, np.ndarray] = {
            name: np.ndarray(shape, dtype, self.memory, offset)
            for name, (dtype, shape, offset) in self.index.items()
        }

    def rows(self, matrix: str, which: Any = slice(None)) -> np.ndarray:
        """Return rows of a matrix in float32, from the most bits that it is stored in."""
        bits = 8 if f"{matrix}.q8" in self.arrays else 4
        levels, scales = (self.arrays[f"{matrix}.q{bits}{part}"] for part in ("", ".scales"))
        return restored(levels[which], scales[which], bits)

    def release(self) -> None:
        """Give back the memory of the pages that were read. They are read again if needed."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self.memory.madvise(mmap.MADV_DONTNEED)


def load_weights(checkpoint: Checkpoint, threads: int | None = None) -> Weights:
    """Open the model's 4-bit copy. If it is missing or damaged, make it first."""
    source, cache_dir = (
        model_file(checkpoint, "config.json").parent,
        checkpoint.hub.get("cache_dir"),
    )
    name, revision = checkpoint.weights.replace("/", "--"), source.name
    if is_local := Path(checkpoint.weights).expanduser().is_dir():
        files = [source / "config.json", *sorted(source.glob("*.safetensors"))]
        name = f"{source.resolve().name}-{xxh3_128_hexdigest(bytes(source.resolve()))}"
        marks = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        revision = xxh3_128_hexdigest(repr(marks).encode())
    cache = Path(cache_dir, "lovec") if cache_dir else huggingface_hub.cached_assets_path("lovec")
    folder = cache.expanduser() / f"four-bit-{VERSION}" / name / revision
    if not _is_whole(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_whole(folder):  # Another process may have made it meanwhile.
                files = [model_file(checkpoint, file) for file in weight_files(checkpoint)]
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(0o700)  # The model may be private.
                index = convert(
                    files, folder / ARRAYS, checkpoint.weights, Architecture(checkpoint), threads
                )
                (folder / INDEX).write_text(json.dumps(index), encoding="utf-8")
                (folder / CHECKSUM).write_bytes(_checksum(folder))
    with suppress(OSError):  # A cache may be read-only.
        os.utime(folder / INDEX)
        _delete_old(folder, 0 if is_local else _DAYS_IF_REPLACED)
    return Weights(folder)


def _checksum(folder: Path) -> bytes:
    with (folder / ARRAYS).open("rb") as file:
        digest = file_digest(file, lambda: xxh3_128((folder / INDEX).read_bytes()))
    return digest.hexdigest().encode()


def _is_whole(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return (folder / CHECKSUM).read_bytes() == _checksum(folder)
    return False


def _delete_old(current: Path, days_if_replaced: int) -> None:
    """Delete the copies that have not been loaded for long: sooner if `current` replaces them."""
    for other in set(current.parents[2].glob("four-bit-*/*/*/")) - {current}:
        times = [max(file.stat().st_atime, file.stat().st_mtime) for file in other.iterdir()]
        days = days_if_replaced if other.parent.name == current.parent.name else _DAYS_IF_UNUSED
        if time.time() - max(times, default=time.time()) > days * 86400:
            shutil.rmtree(other, ignore_errors=True)
