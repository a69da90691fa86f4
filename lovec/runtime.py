"""One event loop, in a thread of its own, on which all backends work.

The logic is written once, as coroutines. Threads and other event loops hand them over here, so
calls from anywhere share a backend's batches and connections, and block nobody else. A second
thread runs the forward passes of the models in this process. Both outlast the main thread.
"""

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from lovec.errors import LovecError

T = TypeVar("T")

_LOGIC, _MODELS = "lovec-loop", "lovec-model"
_LONGEST_WAIT = 60.0

dropped_before_fork: WeakKeyDictionary[object, dict[Any, Any]] = WeakKeyDictionary()
"""For each engine, the objects that own threads. A child could neither use nor free them."""


class _Loop(asyncio.SelectorEventLoop):
    """Python's thread pools refuse work once the main thread has ended, so this uses none."""

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        return self.create_task(in_thread(func, *args))


_loops: dict[tuple[int, str], _Loop] = {}  # By process and thread: a fork copies no threads.
_forking = threading.local()


def _loop(thread: str) -> _Loop:
    """Return a thread's loop. It takes no lock, which a fork could copy while it is held."""
    if (key := (os.getpid(), thread)) not in _loops:
        loop = _Loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name=thread, daemon=True).start()
        else:
            loop.close()
    return _loops[key]


def _pause() -> None:
    """Hold both threads between two steps, where they have no lock and no import under way."""
    _forking.done = done = threading.Event()

    def hold(paused: threading.Event) -> None:
        paused.set()
        done.wait(3 * _LONGEST_WAIT)

    for thread in (_MODELS, _LOGIC):
        if (os.getpid(), thread) in _loops and threading.current_thread().name != thread:
            _loop(thread).call_soon_threadsafe(hold, paused := threading.Event())
            paused.wait(_LONGEST_WAIT)
    dropped_before_fork.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=lambda: _forking.done.set())


@atexit.register
def _settle() -> None:
    """Let the steps that are due end. Python aborts if it ends a thread that is in native code."""
    for thread, patience in ((_LOGIC, 5), (_MODELS, None), (_LOGIC, 5)):
        if (os.getpid(), thread) in _loops:
            wait([submit(asyncio.sleep(0.001), thread)], patience)


def submit(work: Awaitable[T], thread: str = _LOGIC) -> Future[T]:
    """Start `work` on lovec's loop."""
    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, None), _loop(thread))


def run(work: Awaitable[T]) -> T:
    """Wait for `work` in this thread. Ctrl-C cancels it."""
    if threading.current_thread().name == _LOGIC:
        if asyncio.iscoroutine(work):
            work.close()
        raise LovecError("A blocking lovec call can't be made from async code. Use its async form.")
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


async def gather(work: Iterable[Awaitable[T]]) -> list[T]:
    """Await many at once. The first failure is raised, and cancels the rest."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def run_all(work: Iterable[Awaitable[T]]) -> list[T]:
    """`gather`, waited for in this thread."""
    return run(gather(work))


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


async def in_model_thread(function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in the one thread for models, so that torch keeps one pool of its own."""

    async def call() -> T:
        return function(*arguments)

    return await asyncio.wrap_future(submit(call(), _MODELS))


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
