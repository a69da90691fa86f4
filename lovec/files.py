"""Writing files safely: each is replaced in one step, and a folder has one writer at a time."""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from lovec.errors import InputError


def replace_file(file: Path, content: bytes) -> None:
    """Write a file, and the folders above it. One that exists keeps its permissions."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with draft_folder(file.parent) as drafts:
        (draft := Path(drafts, file.name)).write_bytes(content)
        put_in_place(draft, file)


def progress_folder(output: Path) -> Path:
    """Where a long run keeps its unfinished work, beside its output."""
    return output.with_name(f".{output.name}.progress")


def draft_folder(parent: Path) -> TemporaryDirectory[str]:
    """A private, temporary folder for files that will be moved to `parent`."""
    return TemporaryDirectory(prefix=".lovec-", dir=parent)


def put_in_place(draft: Path, file: Path) -> None:
    """Move a finished draft over a file, whose permissions it takes."""
    if file.exists():
        shutil.copymode(file, draft)
    draft.replace(file)


def sole_writer(lock: Path, folder: Path) -> AbstractContextManager[object]:
    """Hold the file `lock` for a run that writes to `folder`. A second run is refused."""
    try:
        return FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}.") from None
