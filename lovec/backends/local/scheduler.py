"""Continuous batching: whatever is waiting for the model goes into its next forward pass."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakSet

import numpy as np

from lovec.backends.local.kv_cache import KVCache, Row
from lovec.backends.local.worker import Worker
from lovec.errors import BackendError
from lovec.text.candidates import Tokens, shared_length

_TOKENS_PER_PASS = 768
"""Bounds the memory of a pass, and how long a cancelled call can keep the model busy."""

_WORTH_SHARING = 16
_SETTLING_TURNS = 3


class Engine(Protocol):
    """A model's forward pass.

    Attributes:
        layers: The layers whose states it stores in the caches.
    """

    layers: tuple[int, ...]

    def forward(self, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
        """Extend each cache. Return the log-probabilities at `keep`, counted across rows."""


def forward(model: Engine, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
    """One pass. The caches count their new tokens only once it has succeeded."""
    logprobs = model.forward(rows, keep)
    for cache, tokens in rows:
        cache.advance(tokens)
    return logprobs


@dataclass(eq=False)
class _Job:
    """A request for the log-probabilities, or else the states, of the last `count` tokens."""

    cache: KVCache
    tokens: Tokens
    count: int
    wants_states: bool
    result: asyncio.Future[np.ndarray]

    @property
    def unread(self) -> Tokens:
        """The tokens whose logits nobody wants, which may therefore come from a cache."""
        return self.tokens if self.wants_states else self.tokens[: -self.count]

    def fail(self, cause: Exception) -> None:
        if not self.result.done():
            error = BackendError(f"The model failed: {cause}")
            error.__cause__ = cause
            self.result.set_exception(error)


class Scheduler:
    """Runs a model for many sequences at once, in a worker thread."""

    def __init__(self, model: Engine) -> None:
        self.model: Engine | None = model
        self._start()

    def _start(self) -> None:
        self._worker = Worker()
        self._waiting: list[_Job] = []
        self._caches: WeakSet[KVCache] = WeakSet()
        self._latest: KVCache | None = None  # Outlives its answer: the next may start alike.
        self._running: asyncio.Task[None] | None = None

    async def logprobs(self, cache: KVCache, tokens: Tokens, count: int = 1) -> np.ndarray:
        """(count, vocabulary) log-probabilities of what follows each of the last tokens."""
        return await self._ask(cache, tokens, count, wants_states=False)

    async def states(self, cache: KVCache, tokens: Tokens, count: int) -> np.ndarray:
        """The (count, layer, width) states of the last tokens."""
        return await self._ask(cache, tokens, count, wants_states=True)

    async def _ask(
        self, cache: KVCache, tokens: Tokens, count: int, *, wants_states: bool
    ) -> np.ndarray:
        if self.model is None:
            raise BackendError("The model is closed.")
        if self._worker.is_inherited():  # The calls under way are another process's.
            self._start()
        job = _Job(cache, tokens, count, wants_states, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._caches.add(cache)
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())
        return await job.result

    def close(self) -> None:
        """Let go of the model."""
        self.model = self._latest = None

    async def _run(self) -> None:
        while self._waiting:
            for _ in range(_SETTLING_TURNS):  # Those just served get in line again.
                await asyncio.sleep(0)
            if jobs := [job for job in self._waiting if not job.result.done()]:
                await self._serve(jobs)
            self._waiting = [job for job in self._waiting if not job.result.done()]

    async def _serve(self, jobs: list[_Job]) -> None:
        try:
            served = await self._worker.run(self._step, jobs, list(self._caches))
        except Exception as cause:
            if len(jobs) == 1:
                jobs[0].fail(cause)
                return
            served = None  # Leave this block first: the traceback holds the pass's memory.
        if served is None:
            for job in jobs:  # Each goes alone, so that only the one at fault fails.
                if not job.result.done():
                    await self._serve([job])
        for job, values in served or ():
            if np.isnan(values if job.wants_states else values[:, 0]).any():
                job.fail(ArithmeticError("it gave values that are not numbers"))
            elif not job.result.done():
                job.result.set_result(values)

    def _step(self, jobs: list[_Job], donors: list[KVCache]) -> list[tuple[_Job, np.ndarray]]:
        """One forward pass. A long prompt is read over several; only finished jobs are returned."""
        if (model := self.model) is None:
            raise BackendError("The model is closed.")
        rows: list[Row] = []
        taken: set[KVCache] = set()
        starters: list[_Job] = []
        finished: list[tuple[_Job, slice]] = []
        keep: list[int] = []
        size = 0
        for job in jobs:
            if size >= _TOKENS_PER_PASS:
                break
            cache, unread = job.cache, job.unread
            if cache in taken:
                continue
            taken.add(cache)
            if job.wants_states and cache.tokens[: len(unread)] == unread:
                finished.append((job, slice(0)))
                continue
            cache.keep(unread, shallow=job.wants_states)
            if len(unread) - len(cache.tokens) >= _WORTH_SHARING:
                cache.keep(unread, donors, shallow=job.wants_states)
                common = (shared_length(unread, other.tokens) for other in starters)
                if max(common, default=0) - len(cache.tokens) >= _WORTH_SHARING:
                    continue  # Another job is about to read the same start. Copy it next time.
                starters.append(job)
            start = len(cache.tokens)
            end = start + _TOKENS_PER_PASS - size
            if end >= len(unread):
                end = len(job.tokens)
                first = len(keep)
                keep += range(size + len(unread) - start, size + end - start)
                finished.append((job, slice(first, len(keep))))
            if end > start:
                rows.append((cache, job.tokens[start:end]))
                size += end - start
        logprobs = np.empty(0)
        if rows:
            logprobs = forward(model, rows, keep)
            self._latest = rows[-1][0]
        return [
            (job, job.cache.states(model.layers, len(job.tokens), job.count))
            if job.wants_states
            else (job, logprobs[part])
            for job, part in finished
        ]
