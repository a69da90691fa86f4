"""The cache of converted models, which processes share and a kill can't spoil."""

import hashlib
import os
import shutil
from pathlib import Path

import huggingface_hub
from filelock import FileLock

from lovec.backends.local.four_bit.architecture import Architecture
from lovec.backends.local.four_bit.store import VERSION, Converted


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
        from lovec.backends.local.four_bit.conversion import convert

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
