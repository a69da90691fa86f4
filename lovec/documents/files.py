"""Which documents a folder holds, and whether they have changed."""

import os
import time
from collections.abc import Collection, Iterable
from operator import attrgetter
from pathlib import Path
from typing import TypeAlias

Stamp: TypeAlias = tuple[int, ...] | None
"""What changes when a file or a folder's list does. None for one that can't be reached."""

_FILES_ALWAYS_CHECKED = 2000
_SECONDS_BETWEEN_CHECKS = 1.0
_IGNORED = (".", "~$", "__MACOSX", "node_modules")
_STAMP = attrgetter("st_mtime_ns", "st_ctime_ns", "st_size")


class Listing:
    """A folder at one moment, without hidden files and lock files.

    Attributes:
        files: By path.
        problems: Why a folder's files are missing, by path.
    """

    def __init__(self, root: Path, suffixes: Collection[str]) -> None:
        self.files: dict[str, Stamp] = {}
        self.problems: dict[str, str] = {}
        self._folders: dict[str, Stamp] = {}
        self._checked = time.monotonic()
        waiting, seen = [str(root)], set()
        for folder in waiting:
            if (real := os.path.realpath(folder)) in seen:  # Links can make a circle.
                continue
            seen.add(real)
            self._folders[folder] = _stamp(folder)
            try:
                for entry in sorted(os.scandir(folder), key=attrgetter("name")):
                    if entry.name.startswith(_IGNORED):
                        continue
                    if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                        waiting.append(entry.path)
                    elif os.path.splitext(entry.name)[1].lower() in suffixes:
                        self.files[entry.path] = _stamp(entry.path)
            except OSError as error:
                self.problems[folder] = f"Can't read the folder {folder}: {error.strerror}."

    def is_current(self) -> bool:
        """Whether nothing has changed. Many files' contents are checked once a second at most."""
        if not _unchanged(self._folders.items()):
            return False
        now = time.monotonic()
        is_recent = now - self._checked < _SECONDS_BETWEEN_CHECKS
        if is_recent and len(self.files) > _FILES_ALWAYS_CHECKED:
            return True
        if unchanged := _unchanged(self.files.items()):
            self._checked = now
        return unchanged


def _unchanged(stamps: Iterable[tuple[str, Stamp]]) -> bool:
    return all(_stamp(path) == stamp for path, stamp in stamps)


def _stamp(path: str) -> Stamp:
    try:
        return _STAMP(os.stat(path))
    except OSError:
        return None
