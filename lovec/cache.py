"""Results of slow calls, kept on disk so that no run computes them twice."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from lovec.errors import InputError

Item = TypeVar("Item")

CacheFolder: TypeAlias = str | Path | bool
"""A cache's folder. True is lovec's folder in the Hugging Face cache; False keeps nothing."""


class Cache:
    """Values under JSON keys, in one SQLite file that processes share and only its owner reads."""

    def __init__(self, folder: CacheFolder = True) -> None:
        from huggingface_hub import cached_assets_path

        folder = cached_assets_path("lovec") if folder is True else folder
        self.file = Path(folder).expanduser() / "cache-v1.sqlite" if folder else None

    def map(
        self,
        compute: Callable[[list[Item]], Sequence[Any]],
        items: Sequence[Item],
        *,
        scope: object,
        chunk: int,
        key: Callable[[Item], object] = lambda item: item,
        label: str | None = None,
    ) -> list[Any]:
        """The value for each item. Missing ones are computed, and stored, a chunk at a time.

        Args:
            compute: Gives the values of some items. None is passed on but not stored.
            scope: All else that the values depend on.
            key: The part of an item that its value depends on, as JSON-ready values.
            label: The title of a progress bar, if there is to be one.
        """
        from tqdm.auto import tqdm

        names = [_name([scope, key(item)]) for item in items]
        with self._database() as database:
            query = "SELECT name, value FROM results WHERE name = ?"
            found = dict(row for name in names for row in database.execute(query, [name]))
        missing = list({n: i for n, i in zip(names, items, strict=True) if n not in found}.items())
        with tqdm(total=len(missing), desc=label, disable=not (label and missing)) as bar:
            for start in range(0, len(missing), chunk):
                some = dict(missing[start : start + chunk])
                values = zip(some, compute(list(some.values())), strict=True)
                new = {name: json.dumps(value) for name, value in values if value is not None}
                with self._database() as database:
                    database.executemany("REPLACE INTO results VALUES (?, ?)", new.items())
                found |= new
                bar.update(len(some))
        return [json.loads(found.get(name, "null")) for name in names]

    def get(self, key: object) -> bytes | None:
        """The bytes that `put` stored under a key of JSON-ready values, if any."""
        with self._database() as database:
            rows = database.execute("SELECT value FROM results WHERE name = ?", [_name(key)])
            return next((value for (value,) in rows), None)

    def put(self, key: object, value: bytes) -> None:
        """Store bytes under a key of JSON-ready values."""
        with self._database() as database:
            database.execute("REPLACE INTO results VALUES (?, ?)", [_name(key), value])

    def clear(self) -> None:
        """Forget all values."""
        if self.file:
            self.file.unlink(missing_ok=True)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            if self.file:
                self.file.parent.mkdir(0o700, parents=True, exist_ok=True)
                if not self.file.exists():  # Closing an open database's file would undo its locks.
                    self.file.touch(0o600)
                self.file.chmod(0o600)
            with closing(sqlite3.connect(self.file or ":memory:", timeout=60)) as opened, opened:
                opened.execute("CREATE TABLE IF NOT EXISTS results (name PRIMARY KEY, value)")
                yield opened
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Can't use the cache {self.file}: {error}") from error


def _name(key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()
