"""One event loop, in a thread of its own, on which all backends work.

The logic is written once, as coroutines. Threads and other event loops hand them over here, so
calls from anywhere share a backend's batches and connections, and block nobody else.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from lovec.errors import LovecError

T = TypeVar("T")

_THREAD = "lovec-loop"
_LONGEST_PAUSE = 5.0


class _Loop(asyncio.SelectorEventLoop):
    """Python's thread pools refuse work once the main thread has ended, so this uses none."""

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        return self.create_task(in_thread(func, *args))


_loops: dict[int, _Loop] = {}  # By process: a fork copies no threads.
_forking = threading.local()


def _loop() -> _Loop:
    """This process's loop. It takes no lock, which a fork could copy while it is held."""
    if (process := os.getpid()) not in _loops:
        loop = _Loop()
        if _loops.setdefault(process, loop) is loop:
            threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
        else:
            loop.close()
    return _loops[process]


def _pause() -> None:
    """Hold the loop between two steps, where it has no library's lock and no import under way."""
    paused, _forking.done = threading.Event(), threading.Event()
    done, loop = _forking.done, _loops.get(os.getpid())

    def hold() -> None:
        paused.set()
        done.wait(2 * _LONGEST_PAUSE)

    if loop is not None and threading.current_thread().name != _THREAD:
        loop.call_soon_threadsafe(hold)
        paused.wait(_LONGEST_PAUSE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=lambda: _forking.done.set())


def settle() -> None:
    """Wait until the loop, if there is one, has taken the steps that are due."""
    if os.getpid() in _loops:
        wait([submit(asyncio.sleep(0.001))], _LONGEST_PAUSE)


def submit(work: Awaitable[T]) -> Future[T]:
    """Start `work` on lovec's loop."""

    async def awaited() -> T:
        return await work

    return asyncio.run_coroutine_threadsafe(awaited(), _loop())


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
    call = partial(fulfil, future, function, *arguments)
    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return await asyncio.wrap_future(future)


def fulfil(future: Future[T], function: Callable[..., T], *arguments: object) -> None:
    """Call `function` unless `future` is cancelled, and give `future` its result or error."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)


def iterate(items: AsyncGenerator[T]) -> Generator[T]:
    """Step through `items`, none of which is None, from this thread."""
    process = os.getpid()
    while (item := run(anext(items, None))) is not None:
        with _between_steps(items, process):
            yield item


async def aiterate(items: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """Step through `items`, none of which is None, from the caller's loop."""
    process = os.getpid()
    while (item := await arun(anext(items, None))) is not None:
        with _between_steps(items, process):
            yield item


@contextmanager
def _between_steps(items: AsyncGenerator[T], process: int) -> Iterator[None]:
    """Close `items` if the caller leaves. They stay with the process that began them."""
    try:
        yield
    except BaseException:
        if os.getpid() == process:
            submit(items.aclose())
        raise
    if os.getpid() != process:
        raise LovecError("This stream was begun before a fork, so it is the parent's. Ask again.")
