"""Loading something at its first use."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """Calls `load` when its result is first asked for. Other threads wait for that one call.

    Attributes:
        result: What `load` returned. None until it has been called.
    """

    def __init__(self, load: Callable[[], T]) -> None:
        self._load, self._lock = load, threading.Lock()
        self.result: T | None = None

    def __call__(self) -> T:
        if self.result is None:  # Checked first, since a fork may copy a lock that is held.
            with self._lock:
                self.result = self._load() if self.result is None else self.result
        return self.result
