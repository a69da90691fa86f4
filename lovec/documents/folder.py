"""`FolderRetriever`: search a folder of documents."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from lovec.cache import Place
from lovec.documents.files import Listing, Stamp
from lovec.errors import InputError, ModelLoadError, printable
from lovec.text.facts import facts_in
from lovec.types.checks import check_text
from lovec.types.passage import Passage

if TYPE_CHECKING:
    import numpy as np

    from lovec.documents.chunks import Chunk
    from lovec.documents.embeddings import Embedder

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_KEYWORD_WEIGHT = 0.015
"""What a point of BM25 adds to a cosine. One rare word in common is worth 3 to 8 points."""

_UNRELATED = 0.15
_KEYWORD_HITS = 100
_LONGEST_QUERY = 2000


class _Entry(NamedTuple):
    source: str
    position: int
    chunk: Chunk


class FolderRetriever:
    """Finds the sections of Markdown, text, HTML and PDF files that bear on a query.

    It follows changes to the folder, and threads can share it.

    Args:
        path: The folder. Its subfolders are read too.
        k: The most passages for a query.
        embeddings: The folder or Hub id of a mean-pooled sentence-embedding model, for search
            by meaning as well as by keywords. None for keywords alone.
        max_embedded: A folder with more characters of text is searched by keywords alone.
        cache: The folder that keeps embeddings between runs. False keeps none.

    Attributes:
        skipped: Why each unreadable file was left out, by its path in the folder.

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
        max_embedded: int = 500_000,
        cache: Place = True,
    ) -> None:
        from lovec.documents.keywords import Keywords

        if not isinstance(path, str | os.PathLike) or path == "":
            raise InputError(f"The documents must be given as a folder's path, not {path!r}.")
        for name, number in (("k", k), ("max_embedded", max_embedded)):
            if isinstance(number, bool) or not isinstance(number, int) or number < 1:
                raise InputError(f"{name} must be 1 or more, not {number!r}.")
        self.path, self.k = Path(path).expanduser().absolute(), k
        self.embeddings, self.max_embedded, self._cache = embeddings, max_embedded, cache
        self.skipped: dict[str, str] = {}
        self._lock = threading.Lock()
        self._listing: Listing | None = None
        self._files: dict[str, tuple[Stamp, list[int], str | None]] = {}
        self._entries: dict[int, _Entry] = {}
        self._numbers = itertools.count()
        self._keywords = Keywords()
        self._embedder: Embedder | None = None
        self._vectors: dict[int, np.ndarray] = {}
        self._refresh()

    def __call__(self, query: str) -> list[Passage]:
        """The best passages, best first. Their metadata has `source`, `heading` and `page`."""
        query = check_text(query, "The query").strip()[:_LONGEST_QUERY]
        with self._lock:
            self._refresh()
            scores = self._keywords.search(query, max(self.k, _KEYWORD_HITS))
            if query and self._embedder and self._vectors:
                meaning = self._embedder.query(query)
                cosines = ((n, float((rows @ meaning).max())) for n, rows in self._vectors.items())
                scores = {
                    n: cosine + _KEYWORD_WEIGHT * scores.get(n, 0)
                    for n, cosine in cosines
                    if n in scores or cosine > _UNRELATED
                }
            best: dict[str, Passage] = {}  # By text, so that a file's copy takes no place.
            for number in sorted(scores, key=lambda n: (-scores[n], self._entries[n][:2])):
                if len(best) < self.k and (text := self._entries[number].chunk.text) not in best:
                    best[text] = _passage(self._entries[number], scores[number])
            return list(best.values())

    @property
    def fingerprint(self) -> str:
        """A cache key for what searches find: it changes with the documents and the options."""
        with self._lock:
            self._refresh()
            model = str(self.embeddings) if self._vectors else None
            described = repr([self.k, model, sorted(self._entries.values())])
        return hashlib.sha256(described.encode()).hexdigest()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks deep-copy what they are given.

    def __reduce__(self) -> tuple[Any, ...]:
        make = partial(
            type(self),
            embeddings=self.embeddings,
            max_embedded=self.max_embedded,
            cache=self._cache,
        )
        return make, (self.path, self.k)

    def _refresh(self) -> None:
        from lovec.documents.reading import READERS

        if self._listing and self._listing.is_current():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.path} is not a folder. Give the folder of the documents.")
        listing = Listing(self.path, READERS)
        self._read_changes(listing.files)
        problems = {path: why for path, (*_, why) in self._files.items() if why} | listing.problems
        skipped = {self._source(path): printable(why) for path, why in problems.items()}
        news = [why for source, why in skipped.items() if self.skipped.get(source) != why]
        self.skipped = skipped
        for why in news:
            warnings.warn(f"Skipped: {why}", stacklevel=3)
        if not self._entries:
            raise InputError(
                f"{self.path} has no readable Markdown, text, HTML or PDF file with any text. "
                f"{next(iter(skipped.values()), '')}".strip()
            )
        self._embed()
        self._listing = listing

    def _read_changes(self, stamps: dict[str, Stamp]) -> None:
        from lovec.documents.chunks import chunk
        from lovec.documents.reading import read_document

        files = {p: old for p, old in self._files.items() if p in stamps and stamps[p] == old[0]}
        removed = [n for path, old in self._files.items() if path not in files for n in old[1]]
        added: dict[int, _Entry] = {}
        for path in (path for path in stamps if path not in files):
            try:
                chunks, problem = chunk(read_document(Path(path))), None
            except InputError as error:
                chunks, problem = [], str(error)
            source = self._source(path)
            entries = {next(self._numbers): _Entry(source, *found) for found in enumerate(chunks)}
            files[path] = stamps[path], list(entries), problem
            added |= entries
        if added or removed:
            words = {n: f"{os.path.splitext(e.source)[0]} {e.chunk.text}" for n, e in added.items()}
            self._keywords.update(words, removed)
        for number in removed:
            del self._entries[number]
        self._entries |= added
        self._files = files

    def _embed(self) -> None:
        from lovec.documents.embeddings import Embedder

        size = sum(len(entry.chunk.body) for entry in self._entries.values())
        if self.embeddings is None or size > self.max_embedded:
            self._vectors = {}
            return
        try:
            self._embedder = self._embedder or Embedder(str(self.embeddings), self._cache)
        except ModelLoadError as error:
            if self.embeddings != EMBEDDING_MODEL:
                raise
            warnings.warn(f"Searching by keywords alone. {error}", stacklevel=4)
            self.embeddings = None
            return
        new = [number for number in self._entries if number not in self._vectors]
        parts = [_parts(self._entries[number].chunk) for number in new]
        vectors = self._vectors | dict(zip(new, self._embedder.groups(parts), strict=True))
        self._vectors = {number: vectors[number] for number in self._entries}

    def _source(self, path: str) -> str:
        name = Path(path).relative_to(self.path).as_posix()
        return name.encode(errors="replace").decode()


def _parts(chunk: Chunk) -> list[str]:
    """Its facts, to be embedded singly: one sentence's meaning is lost in a whole section's."""
    return [fact.text for fact in facts_in(chunk.text)] or [chunk.text.removeprefix("# ")]


def _passage(entry: _Entry, score: float) -> Passage:
    source, position, chunk = entry
    known = {"source": source, "heading": chunk.heading, "page": chunk.page}
    metadata = {key: value for key, value in known.items() if value}
    return Passage(chunk.text, id=f"{source}#{position + 1}", score=score, metadata=metadata)
