"""Continuous batching: whatever is waiting for the model goes into its next forward pass."""

import asyncio
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch

from lovec.backends.kv_cache import KVCache, forward
from lovec.errors import BackendError
from lovec.text.candidates import Tokens, shared_length

_TOKENS_PER_PASS = 768
"""Bounds the memory of a pass, and how long a cancelled call can keep the model busy."""

_WORTH_SHARING = 16
_SETTLING_TURNS = 3


@dataclass(eq=False)
class _Job:
    cache: KVCache
    tokens: Tokens
    count: int
    result: asyncio.Future[torch.Tensor]

    @property
    def unread(self) -> Tokens:
        """The tokens whose logits nobody wants, which may therefore come from a cache."""
        return self.tokens[: -self.count]


class Scheduler:
    """Runs a model for many sequences at once, in a worker thread."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._waiting: list[_Job] = []
        self._caches: WeakSet[KVCache] = WeakSet()
        self._latest: KVCache | None = None  # Outlives its answer: the next may start alike.
        self._running: asyncio.Task[None] | None = None
        # One thread, so that torch keeps one pool of its own; by process, since a fork has none.
        self._workers: dict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))

    async def logprobs(self, cache: KVCache, tokens: Tokens, count: int = 1) -> torch.Tensor:
        """(count, vocabulary) log-probabilities of what follows each of the last tokens."""
        if self.model is None:
            raise BackendError("The model is closed.")
        job = _Job(cache, tokens, count, asyncio.get_running_loop().create_future())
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
        loop, worker = asyncio.get_running_loop(), self._workers[os.getpid()]
        try:
            served = await loop.run_in_executor(worker, self._step, jobs, list(self._caches))
        except Exception as cause:
            for job in jobs:
                if not job.result.done():
                    error = BackendError(f"The model failed: {cause}")
                    error.__cause__ = cause
                    job.result.set_exception(error)
            return
        for job, logprobs in served:
            if not job.result.done():
                job.result.set_result(logprobs)

    @torch.inference_mode()
    def _step(self, jobs: list[_Job], donors: list[KVCache]) -> list[tuple[_Job, torch.Tensor]]:
        """One forward pass. A long prompt is read over several; only finished jobs are returned."""
        rows: list[tuple[KVCache, Tokens]] = []
        starters: list[_Job] = []
        finished: list[_Job] = []
        keep: list[int] = []
        size = 0
        for job in jobs:
            if size >= _TOKENS_PER_PASS:
                break
            job.cache.keep(job.unread)
            if len(job.unread) - len(job.cache.tokens) >= _WORTH_SHARING:
                job.cache.keep(job.unread, donors)
                common = (shared_length(job.unread, other.tokens) for other in starters)
                if max(common, default=0) - len(job.cache.tokens) >= _WORTH_SHARING:
                    continue  # Another job is about to read the same start. Copy it next time.
                starters.append(job)
            start = len(job.cache.tokens)
            end = start + _TOKENS_PER_PASS - size
            if end >= len(job.unread):
                end = len(job.tokens)
                finished.append(job)
                keep += range(size + end - start - job.count, size + end - start)
            rows.append((job.cache, job.tokens[start:end]))
            size += end - start
        logprobs = forward(self.model, rows, keep).float().log_softmax(dim=-1).cpu()
        self._latest = rows[-1][0]
        return list(zip(finished, logprobs.split([job.count for job in finished]), strict=True))
