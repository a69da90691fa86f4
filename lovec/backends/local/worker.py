"""The thread in which a model runs. It outlasts the main thread, and a fork waits for its pass."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from lovec import runtime
from lovec.errors import BackendError

T = TypeVar("T")

_LONGEST_WAIT = 5.0

_workers: list["weakref.ref[Worker]"] = []
_queues: weakref.WeakKeyDictionary[threading.Thread, SimpleQueue[Any]] = weakref.WeakKeyDictionary()
_forking = threading.local()

dropped_before_fork: weakref.WeakKeyDictionary[object, dict[Any, Any]] = weakref.WeakKeyDictionary()
"""For each engine, the objects that own threads. A child could neither use nor free them."""


class Worker:
    """One thread, so that torch keeps one pool of its own. It ends with this object."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._busy = threading.RLock()
        self._torn = False
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        weakref.finalize(self, self._tasks.put, None).atexit = False
        _workers.append(weakref.ref(self, _workers.remove))

    def is_inherited(self) -> bool:
        """Whether a fork left the thread behind. Raises if that was in the middle of a pass."""
        if self._process != os.getpid() and self._torn:
            raise BackendError(
                "This process was forked while the model was in a long pass, so its copy can't be "
                "trusted. Load the model after the fork, or fork between calls."
            )
        return self._process != os.getpid()

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work` in the thread, and return its result."""
        if self._thread is None:
            self._thread = threading.Thread(
                target=_serve, args=[self._tasks], name="lovec-model", daemon=True
            )
            _queues[self._thread] = self._tasks
            self._thread.start()
        result: Future[T] = Future()
        self._tasks.put(partial(runtime.fulfil, result, self._do, work, *arguments))
        return await asyncio.wrap_future(result)

    def _do(self, work: Callable[..., T], *arguments: Any) -> T:
        with self._busy:
            return work(*arguments)


def _serve(tasks: SimpleQueue[Callable[[], None] | None]) -> None:
    while (task := tasks.get()) is not None:
        task()
        del task  # It holds the model.


def _hold() -> None:
    """Wait for each pass to end: in one, a library may hold a lock that a child could never get."""
    own = [one for weak in _workers[:] if (one := weak()) and one._process == os.getpid()]
    for worker in own:
        worker._torn = not worker._busy.acquire(timeout=_LONGEST_WAIT)
    _forking.held = [worker._busy for worker in own if not worker._torn]
    dropped_before_fork.clear()


def _let_go() -> None:
    while _forking.held:
        _forking.held.pop().release()


@atexit.register
def _finish() -> None:
    """Python aborts if it ends a thread in native code: in a pass, or freeing a model."""
    runtime.settle()
    for thread, tasks in list(_queues.items()):
        tasks.put((idle := threading.Event()).set)
        while thread.is_alive() and not idle.wait(0.01):
            pass
    runtime.settle()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold, after_in_parent=_let_go)
