"""Continuous batching: the requests that wait for the model share its forward passes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol
from weakref import WeakSet

import numpy as np

from lovec.backends.local.kv_cache import KVCache, Row
from lovec.backends.local.worker import Worker
from lovec.errors import BackendError
from lovec.text.candidates import Tokens, shared_length

_FEW = 8
"""Up to this many tokens are a step of an answer under way, and not worth copying from a cache."""

_SETTLING_TURNS = 3


class Engine(Protocol):
    """A model's forward pass.

    Attributes:
        layers: The layers whose states it stores in the caches.
        stops_early: Whether it can stop after the deepest of them, and go on from there later.
        pass_size: The most tokens of prompts in a pass. A new request waits for the pass under way.
        max_rows: The most sequences in a pass.
    """

    layers: tuple[int, ...]
    stops_early: bool
    pass_size: int
    max_rows: int

    def forward(self, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
        """Extend each cache. Return log-probabilities at `keep`, which skips the shallow rows."""


def forward(model: Engine, rows: Sequence[Row], keep: list[int]) -> np.ndarray:
    """Run one pass. The caches count their new tokens only once it has succeeded."""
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
    started: bool = False

    @property
    def reusable(self) -> Tokens:
        """The tokens that may come from a cache: all but those whose logits are wanted."""
        return self.tokens if self.wants_states else self.tokens[: -self.count]

    def fail(self, cause: Exception) -> None:
        if not self.result.done():
            error = BackendError(f"The model failed: {cause}")
            error.__cause__ = cause
            self.result.set_exception(error)


class Scheduler:
    """Runs a model for many sequences at once, in a worker thread.

    Args:
        model: The engine.
        capacity: How many tokens the caches of the running requests may hold together. Further
            requests wait. A sixteenth as many are kept of ended requests, for later ones to copy.
    """

    def __init__(self, model: Engine, capacity: int) -> None:
        self.model: Engine | None = model
        self.capacity = capacity
        self._reset()

    def _reset(self) -> None:
        self._worker = Worker()
        self._waiting: list[_Job] = []
        self._caches: WeakSet[KVCache] = WeakSet()
        self._recent: list[KVCache] = []  # Keeps them alive, latest first.
        self._running: asyncio.Task[None] | None = None

    async def ask(
        self, cache: KVCache, tokens: Tokens, count: int = 1, *, states: bool = False
    ) -> np.ndarray:
        """Return the (count, vocabulary) log-probabilities after each of the last `count` tokens.

        With `states`, return those tokens' (count, layer, width) states instead.
        """
        if self.model is None:
            raise BackendError("The model is closed.")
        if self._worker.is_inherited():  # The calls under way are another process's.
            self._reset()
        job = _Job(cache, tokens, count, states, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._caches.add(cache)
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())
        return await job.result

    def close(self) -> None:
        """Free the model and the kept caches."""
        self.model, self._recent = None, []

    async def _run(self) -> None:
        while self._waiting:
            for _ in range(_SETTLING_TURNS):  # Those just served get in line again.
                await asyncio.sleep(0)
            if jobs := [job for job in self._waiting if not job.result.done()]:
                await self._serve(jobs)
            # Prompts take turns: one that was just read from goes to the back.
            turn = {cache: place for place, cache in enumerate(reversed(self._recent))}
            waiting = (job for job in self._waiting if not job.result.done())
            self._waiting = sorted(waiting, key=lambda job: turn.get(job.cache, -1))

    async def _serve(self, jobs: list[_Job]) -> None:
        try:
            served = await self._worker.run(self._step, jobs, list(self._caches))
        except Exception as cause:
            if len(jobs) == 1:
                return jobs[0].fail(cause)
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

    def _step(self, jobs: list[_Job], caches: list[KVCache]) -> list[tuple[_Job, np.ndarray]]:
        """Run one pass, and return the jobs that it finishes. A long prompt takes several."""
        if (model := self.model) is None:
            raise BackendError("The model is closed.")
        for job in jobs:
            job.started = job.started or self._start(job, jobs, caches, model.stops_early)
        unread = {job: len(job.tokens) - job.cache.done for job in jobs if job.started}
        steps = sum(0 < count <= _FEW for count in unread.values())
        # Answers under way get a token a pass, so while there are any, passes are kept short.
        budget = max(model.pass_size // 8, 4 * steps) if steps else model.pass_size
        rows: list[Row] = []
        keep: list[int] = []
        finished, size = [], 0
        for job, count in unread.items():
            if count > 0 and (len(rows) == model.max_rows or (count > _FEW and budget <= 0)):
                continue
            start, first = job.cache.done, len(keep)
            end = len(job.tokens)
            if count > _FEW and start + budget < len(job.reusable):
                end = start + budget
            else:
                keep += range(size + len(job.reusable) - start, size + count)
                finished.append((job, slice(first, len(keep))))
            if count > 0:
                rows.append((job.cache, job.tokens[start:end]))
                size += 0 if job.cache.shallow else end - start
                budget -= end - start if count > _FEW else 0
        logprobs = forward(model, rows, keep) if rows else np.empty(0)
        self._remember([cache for cache, _ in rows])
        return [
            (job, job.cache.states(model.layers, len(job.tokens) - job.count, len(job.tokens)))
            if job.wants_states
            else (job, logprobs[part])
            for job, part in finished
        ]

    def _start(self, job: _Job, jobs: list[_Job], caches: list[KVCache], early: bool) -> bool:
        """Fill the job's cache with all that is already computed. Return False if it must wait."""
        source, tokens, shallow = job.cache, job.reusable, job.wants_states and early
        running = [other for other in jobs if other.started]
        held = sum(len(other.tokens) for other in jobs if other.started or other.cache.tokens)
        is_full = held and not source.tokens and held + len(job.tokens) > self.capacity
        if is_full or any(other.cache is source for other in running):
            return False
        if (own := source.overlap(tokens, shallow=shallow)) < 2 * (len(tokens) - _FEW):
            if any(shared_length(o.tokens, tokens) > o.cache.done + _FEW for o in running):
                return False  # Another job is about to read the same start. Copy it afterwards.
            best = max(caches, key=lambda cache: cache.overlap(tokens, shallow=shallow))
            source = best if best.overlap(tokens, shallow=shallow) > own + 2 * _FEW else source
        # States that the cache has are only looked up, so what follows them can stay.
        stays = job.wants_states and source.tokens[: len(tokens)] == tokens and source is job.cache
        job.cache.prepare(source.tokens if stays else tokens, source, shallow=shallow)
        return True

    def _remember(self, used: list[KVCache]) -> None:
        """Keep the latest caches alive: the very latest, and others as far as their share goes."""
        recent = list(dict.fromkeys([*reversed(used), *self._recent]))
        totals = accumulate(len(cache.tokens) + 64 for cache in recent)
        self._recent = recent[: max(1, sum(total <= self.capacity // 16 for total in totals))]
