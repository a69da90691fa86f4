"""`FolderRetriever`: search a folder of documents."""

from __future__ import annotations

import hashlib
import os
import threading
import warnings
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lovec.cache import CacheFolder
from lovec.documents.files import OTHER_KIND, Listing, list_files
from lovec.errors import InputError, ModelLoadError, printable
from lovec.types.checks import check_count, check_text
from lovec.types.passage import Passage

if TYPE_CHECKING:
    from lovec.documents.embeddings import Embedder
    from lovec.documents.index import Index

EMBEDDING_MODEL = "ibm-granite/granite-embedding-107m-multilingual"

_LONGEST_QUERY = 2000
_NAMED = 10
_SECONDS_TO_WAIT_FOR_AN_UPDATE = 0.5


class FolderRetriever:
    """Finds the sections of a folder's documents that bear on a query.

    It reads PDF, Word, Excel, PowerPoint, CSV, HTML, Markdown, reStructuredText and more. It
    follows changes to the folder, and threads can share it.

    Args:
        path: The folder. Its subfolders are read too.
        k: The most passages for a query.
        embeddings: The folder or Hub id of a sentence-transformers model, for search by meaning
            as well as by keywords. None for keywords alone.
        max_embedded: If given, a folder with more characters is searched by keywords alone.
        cache: The folder that keeps embeddings between runs. False keeps none.
        device: Where the embedding model runs, such as "cpu". By default, a GPU if there is one.
        follow_links: Whether to read links that lead outside the folder or to hidden files.

    Attributes:
        skipped: Why a file, or a part of it, was left out, by its path in the folder.

    Example:
        >>> FolderRetriever("docs/")("Our card got declined")[0].metadata
        {'source': 'billing.md', 'heading': 'Billing > Failed payments'}
    """

    def __init__(
        self,
        path: str | Path,
        k: int = 6,
        *,
        embeddings: str | Path | None = EMBEDDING_MODEL,
        max_embedded: int | None = None,
        cache: CacheFolder = True,
        device: str | None = None,
        follow_links: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise InputError(f"The documents must be given as a folder's path, not {path!r}.")
        if max_embedded is not None:
            check_count(max_embedded, "max_embedded")
        self.path, self.k = Path(path).expanduser().absolute(), check_count(k, "k")
        self.embeddings, self.max_embedded, self.cache = embeddings, max_embedded, cache
        self.device, self.follow_links = device, follow_links
        self.skipped: dict[str, str] = {}
        self._lock = threading.Lock()
        self._files: dict[tuple[str, object], tuple[list[Passage], str | None]] = {}
        self._snapshot = self._read(list_files(self.path, follow_links))

    def __call__(self, query: str, *, earlier: str = "") -> list[Passage]:
        """Return the best passages first. Their metadata has `source`, `heading` and `page`.

        The search that meets a new or changed file reads it. Others go on meanwhile, and wait only
        if they would return a passage of a file that has changed.

        Args:
            query: A question, or a few words.
            earlier: In a chat, the user's message before, which may name what `query` is about.
        """
        query = check_text(query, "The query").strip()[:_LONGEST_QUERY]
        earlier = check_text(earlier, "The earlier message").strip()[: _LONGEST_QUERY // 4]
        now = self._update(_SECONDS_TO_WAIT_FOR_AN_UPDATE)
        then, index = self._snapshot
        found = self._best(index, query, earlier)
        if any(now.get(str(passage.name)) != then.get(str(passage.name)) for passage in found):
            self._update(-1)  # Another thread is reading the changes, and this answer needs them.
            found = self._best(self._snapshot[1], query, earlier)
        return found

    def _best(self, index: Index, query: str, earlier: str) -> list[Passage]:
        best: dict[str, Passage] = {}  # By text, so that a file's copy takes no place.
        for passage in index.search(query, earlier) if query else ():
            best.setdefault(passage.text, passage)
            if len(best) == self.k:
                break
        return list(best.values())

    @property
    def fingerprint(self) -> str:
        """A cache key for what searches find: it changes with the documents and the options."""
        self._update(-1)
        _, index = self._snapshot
        described = ["ranking 3", self.k, index.embedder and self.embeddings, index.passages]
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks deep-copy what they are given.

    def __reduce__(self) -> tuple[Any, ...]:
        names = ("path", "k", "embeddings", "max_embedded", "cache", "device", "follow_links")
        return partial(type(self), **{name: getattr(self, name) for name in names}), ()

    def _update(self, patience: float) -> Listing:
        """List the folder, and read what has changed.

        Args:
            patience: The seconds to wait for another thread that is reading. -1 has no limit.
        """
        if not self._lock.acquire(timeout=patience):
            return list_files(self.path, self.follow_links)
        try:
            listing = list_files(self.path, self.follow_links)
            if listing != self._snapshot[0]:
                self._snapshot = self._read(listing)
            return listing
        finally:
            self._lock.release()

    def _read(self, listing: Listing) -> tuple[Listing, Index]:
        """The listing, and an index of its files. Only new and changed files are read."""
        from lovec.documents.index import Index
        from lovec.documents.reading import read_passages

        self._files = {
            (name, stamp): ([], stamp)
            if isinstance(stamp, str)
            else self._files.get((name, stamp)) or read_passages(self.path, name)
            for name, stamp in listing.items()
        }
        skipped = {name: printable(why) for (name, _), (_, why) in self._files.items() if why}
        news = [why for name, why in skipped.items() if self.skipped.get(name) != why]
        news.sort(key=lambda why: why.endswith(OTHER_KIND))  # A site's pictures come last.
        self.skipped = skipped
        if news[_NAMED:]:
            news[_NAMED:] = [f"{len(news) - _NAMED} more, which `skipped` lists."]
        if news:
            warnings.warn("\n".join(f"Skipped: {why}" for why in news), stacklevel=3)
        passages = [passage for found, _ in self._files.values() for passage in found]
        if not passages:
            raise InputError(
                f"{self.path} has no readable document. {next(iter(skipped.values()), '')}".strip()
            )
        is_small = not self.max_embedded or sum(len(p.text) for p in passages) <= self.max_embedded
        return listing, Index(passages, self._embedder if is_small else None)

    @cached_property
    def _embedder(self) -> Embedder | None:
        if self.embeddings is None:
            return None
        from lovec.documents.embeddings import Embedder

        try:
            return Embedder(str(self.embeddings), self.cache, self.device)
        except ModelLoadError as error:
            if self.embeddings != EMBEDDING_MODEL:
                raise
            warnings.warn(f"Searching by keywords alone. {error}", stacklevel=5)
            return None
