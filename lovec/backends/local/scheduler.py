"""Continuous batching: the requests that wait for the model share its forward passes."""

import asyncio
import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol
from weakref import WeakSet

import numpy as np

from lovec import runtime
from lovec.backends.local.kv_cache import KVCache, Row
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
    stops_early: bool = False
    pass_size: int
    max_rows: int = 1024

    def forward(self, rows: Sequence[Row]) -> np.ndarray:
        """Extend each row's cache. Return the (kept token, vocabulary) log-probabilities."""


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
    def reusable(self) -> int:
        """How many tokens may come from a cache: all but those whose logits are wanted."""
        return len(self.tokens) - (0 if self.wants_states else self.count)


class Scheduler:
    """Runs a model for many sequences at once, in the thread for models.

    Args:
        model: The engine.
        capacity: How many tokens the caches of the running requests may hold together. Further
            requests wait. A sixteenth as many are kept of ended requests, for later ones to copy.
    """

    def __init__(self, model: Engine, capacity: int) -> None:
        self.model: Engine | None = model
        self.capacity = capacity
        self._waiting: list[_Job] = []
        self._caches: WeakSet[KVCache] = WeakSet()
        self._recent: list[KVCache] = []  # Keeps them alive, latest first.
        self._running: asyncio.Task[None] | None = None
        self._in_pass = threading.Lock()

    async def ask(
        self, cache: KVCache, tokens: Tokens, count: int = 1, *, states: bool = False
    ) -> np.ndarray:
        """Return the (count, vocabulary) log-probabilities after each of the last `count` tokens.

        With `states`, return those tokens' (count, layer, width) states instead.
        """
        loop = asyncio.get_running_loop()
        # After a fork the loop is a new one, and the calls that were under way are the parent's.
        is_forked = self._running is not None and self._running.get_loop() is not loop
        if is_forked and self._in_pass.locked():
            raise BackendError(
                "This process was forked while the model was in a long pass, so its copy can't be "
                "trusted. Load the model after the fork, or fork between calls."
            )
        if is_forked or self._running is None or self._running.done():
            self._waiting, self._running = [], loop.create_task(self._run())
        self._waiting.append(job := _Job(cache, tokens, count, states, loop.create_future()))
        self._caches.add(cache)
        return await job.result

    def close(self) -> None:
        """Free the model and the kept caches."""
        self.model, self._recent = None, []

    async def _run(self) -> None:
        while self._waiting:
            for _ in range(_SETTLING_TURNS):  # Those just served get in line again.
                await asyncio.sleep(0)
            # Prompts take turns: one that was just read from goes to the back.
            turn = {cache: place for place, cache in enumerate(reversed(self._recent))}
            waiting = (job for job in self._waiting if not job.result.done())
            self._waiting = sorted(waiting, key=lambda job: turn.get(job.cache, -1))
            if self._waiting:
                await self._serve([*self._waiting])

    async def _serve(self, jobs: list[_Job]) -> None:
        try:
            served = await runtime.in_model_thread(self._step, jobs, list(self._caches))
        except Exception as cause:
            traceback.clear_frames(cause.__traceback__)  # They hold the pass's memory.
            for job in (job for job in jobs if not job.result.done()):
                if len(jobs) > 1:  # Each goes alone, so that only the one at fault fails.
                    await self._serve([job])
                else:
                    error = BackendError(f"The model failed: {cause}")
                    error.__cause__ = cause
                    job.result.set_exception(error)
        else:
            for job, values in served.items():
                if not job.result.done():
                    job.result.set_result(values)

    def _step(self, jobs: list[_Job], caches: list[KVCache]) -> dict[_Job, np.ndarray]:
        """Run one pass, and return the results of the jobs that it finishes."""
        if (model := self.model) is None:
            raise ValueError("it is closed")
        for job in jobs:
            job.started = job.started or _start(job, jobs, caches, model, self.capacity)
        rows = _plan([job for job in jobs if job.started], model)
        unread = [row for row in rows.values() if row.start < row.end]
        with self._in_pass:
            logprobs = model.forward(unread) if unread else np.empty(0)
        parts = np.split(logprobs, np.cumsum([row.kept for row in rows.values()], dtype=int))
        served = {
            job: job.cache.states(row.end - job.count, row.end) if job.wants_states else part
            for (job, row), part in zip(rows.items(), parts, strict=False)
            if row.end == len(job.tokens)
        }
        if any(np.isnan(values).any() for values in served.values()):
            raise ArithmeticError("it gave values that are not numbers")
        for row in unread:  # Only now, so that a pass that fails changes nothing.
            row.cache.advance(row.end)
        recent = list(dict.fromkeys([*(row.cache for row in reversed(unread)), *self._recent]))
        totals = accumulate(len(cache.tokens) + 64 for cache in recent)
        self._recent = recent[: max(1, sum(total <= self.capacity // 16 for total in totals))]
        return served


def _start(job: _Job, jobs: list[_Job], caches: list[KVCache], model: Engine, room: int) -> bool:
    """Fill the job's cache with all that is already computed. Return False if it must wait."""
    source, tokens = job.cache, job.tokens[: job.reusable]
    shallow = job.wants_states and model.stops_early
    running = [other for other in jobs if other.started]
    held = sum(len(other.tokens) for other in jobs if other.cache.tokens)
    is_full = held and not source.tokens and held + len(job.tokens) > room
    if is_full or any(other.cache is source for other in running):
        return False
    if (own := source.overlap(tokens, shallow=shallow)) < 2 * (len(tokens) - _FEW):
        if any(shared_length(o.tokens, tokens) > o.cache.done + _FEW for o in running):
            return False  # Another job is about to read the same start. Copy it afterwards.
        best = max(caches, key=lambda cache: cache.overlap(tokens, shallow=shallow))
        source = best if best.overlap(tokens, shallow=shallow) > own + 2 * _FEW else source
    job.cache.prepare(job.tokens, source, job.reusable, shallow=shallow)
    return True


def _plan(jobs: list[_Job], model: Engine) -> dict[_Job, Row]:
    """Choose a pass's rows: the steps of answers under way, and prompts as far as a budget goes."""
    steps = sum(0 < len(job.tokens) - job.cache.done <= _FEW for job in jobs)
    # Answers under way get a token a pass, so while there are any, passes are kept short.
    budget = max(model.pass_size // 8, 4 * steps) if steps else model.pass_size
    rows: dict[_Job, Row] = {}
    for job in jobs:
        start, end = job.cache.done, len(job.tokens)
        is_prompt = end - start > _FEW
        if len(rows) < model.max_rows and (budget > 0 or not is_prompt):
            rows[job] = Row(job.cache, start, end, end - job.reusable)
            if is_prompt and start + budget < job.reusable:
                rows[job] = Row(job.cache, start, start + budget)
            budget -= end - start if is_prompt else 0
    return rows
