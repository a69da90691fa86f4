"""A converted model's folder: its arrays end to end, their index, and the graphs that use them."""

import json
import mmap
from pathlib import Path

import numpy as np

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
