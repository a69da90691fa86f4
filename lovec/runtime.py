"""One event loop, in a thread of its own, on which all backends work.

The logic is written once, as coroutines. Threads and other event loops hand them over here, so
calls from anywhere share a backend's batches and connections, and block nobody else.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from concurrent.futures import Future
from typing import TypeVar

from lovec.errors import LovecError

T = TypeVar("T")

_THREAD = "lovec-loop"

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process: a fork copies no threads.


def _loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
        return _loops[os.getpid()]


def submit(work: Awaitable[T]) -> Future[T]:
    """Start `work` on lovec's loop."""

    async def wait() -> T:
        return await work

    return asyncio.run_coroutine_threadsafe(wait(), _loop())


def run(work: Awaitable[T]) -> T:
    """Wait for `work` in this thread. Ctrl-C cancels it."""
    if threading.current_thread().name == _THREAD:
        if asyncio.iscoroutine(work):
            work.close()
        raise LovecError("A blocking lovec call can't be made from async code. Use its async form.")
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


def run_all(work: Iterable[Awaitable[T]]) -> list[T]:
    """`run` for many at once. The first failure is raised, and cancels the rest."""

    async def together() -> list[T]:
        tasks = [asyncio.ensure_future(one) for one in work]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    return run(together())


async def arun(work: Awaitable[T]) -> T:
    """Wait for `work` on the caller's loop. Cancelling the caller cancels it."""
    return await asyncio.wrap_future(submit(work))


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """`asyncio.to_thread`, but it also works after the main thread has ended."""
    future: Future[T] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return await asyncio.wrap_future(future)


def iterate(items: AsyncGenerator[T]) -> Generator[T]:
    """Step through `items`, none of which is None, from this thread."""
    while (item := run(anext(items, None))) is not None:
        try:
            yield item
        except BaseException:
            submit(items.aclose())
            raise


async def aiterate(items: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """Step through `items`, none of which is None, from the caller's loop."""
    while (item := await arun(anext(items, None))) is not None:
        try:
            yield item
        except BaseException:
            submit(items.aclose())
            raise
