"""The cache of converted models, which processes share and a kill can't spoil.

A model's folder holds its arrays end to end, their index, and the ONNX graphs that refer to them.
"""

import hashlib
import json
import mmap
import os
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
from filelock import FileLock

from lovec.backends.four_bit.architecture import Architecture
from lovec.errors import ModelLoadError

VERSION = 3
"""Of the folder's format, the rounding and the graphs. Each version has folders of its own."""

ARRAYS, INDEX = "weights.bin", "index.json"
EMBEDDINGS, OUTPUT = "model.embed_tokens", "lm_head"

Index = dict[str, tuple[str, tuple[int, ...], int]]
"""Each array's type, shape and offset. Vectors keep the publisher's names. A matrix `NAME.weight`
becomes `NAME.q4` with `NAME.q4.scales`, or the same with `q8`."""


class Converted:
    """A converted model on disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            index: Index = json.loads((folder / INDEX).read_bytes())
            with (folder / ARRAYS).open("rb") as file:
                self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            self.arrays: dict[str, np.ndarray] = {
                name: np.ndarray(shape, dtype, self._memory, offset)
                for name, (dtype, shape, offset) in index.items()
            }
        except (OSError, TypeError, ValueError) as error:
            raise ModelLoadError(
                f"The 4-bit copy in {folder} is damaged ({error}). Delete that folder, and it "
                "will be made again."
            ) from error

    def release(self) -> None:
        """Give back the pages that were read. They are read again if needed."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._memory.madvise(mmap.MADV_DONTNEED)


def converted(weights: str, config_file: Path, model: Architecture, threads: int) -> Converted:
    """The model in 4 bits, from the cache if it is there."""
    source = config_file.parent
    if local := Path(weights).expanduser().is_dir():
        files = [config_file, *sorted(source.glob("*.safetensors"))]
        marks = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        name, revision = source.resolve().name, hashlib.sha256(repr(marks).encode()).hexdigest()
    else:
        name, revision = weights, source.name
    cache = huggingface_hub.cached_assets_path("lovec")
    folder = cache / f"four-bit-{VERSION}" / name.replace("/", "--") / revision
    if not folder.exists():
        from lovec.backends.four_bit.conversion import convert

        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                if not local:
                    huggingface_hub.snapshot_download(
                        weights, revision=revision, allow_patterns="model*.safetensors*"
                    )
                unfinished = folder.with_suffix(".part")
                shutil.rmtree(unfinished, ignore_errors=True)
                unfinished.mkdir()
                convert(source, unfinished, name, model, threads)
                for file in unfinished.iterdir():
                    with file.open("r+b") as written:
                        os.fsync(written.fileno())
                unfinished.rename(folder)
    return Converted(folder)
