"""The work that a fit has done: counted, so that it is the same on every machine, and shown."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from smdemand.numerics.parallel import progress_bar, worker_count
from smdemand.numerics.process import in_batch

_QUIET_SECONDS, _UPDATE_SECONDS = 2.0, 1.0
_MOST_THREADS = 2  # By default. Threads take turns at the interpreter between NumPy's calls.
_current: ContextVar[Work | None] = ContextVar("work", default=None)


class Work:
    """A count of evaluations against the most allowed, and the threads that share them."""

    def __init__(self, limit: float, show: bool, n_jobs: int = 1) -> None:
        self.limit, self.done, self.n_jobs, self._lock = limit, 0, n_jobs, threading.Lock()
        self._show_from = time.monotonic() + _QUIET_SECONDS if show else float("inf")
        self._bar: Any = None

    @property
    def is_spent(self) -> bool:
        """Whether the limit has been reached."""
        return self.done >= self.limit

    def add(self, amount: float) -> None:
        """Count some more, and show the count once the fit has taken long."""
        with self._lock:
            # Whole numbers have the same sum in any order.
            self.done += round(amount)
            if time.monotonic() > self._show_from:
                self._show()

    def _show(self) -> None:
        if self._bar is None:
            layout = "{desc}: {n}% of the work allowed has been used"
            self._bar = progress_bar("Fitting", 100, delay=0, bar_format=layout, mininterval=0)
        self._bar.update(min(int(100 * self.done / self.limit), 100) - self._bar.n)
        self._show_from = time.monotonic() + _UPDATE_SECONDS


@contextmanager
def counted(limit: float, *, show: bool, n_jobs: int | None = None) -> Iterator[Work]:
    """Make a count the `current` one. One fit among many shows nothing, and keeps to one thread."""
    usual = 1 if in_batch() else min(os.process_cpu_count() or 1, _MOST_THREADS)
    work = Work(limit, show and not in_batch(), usual if n_jobs is None else worker_count(n_jobs))
    token = _current.set(work)
    try:
        yield work
    finally:
        _current.reset(token)
        if work._bar is not None:
            work._bar.close()


def current() -> Work:
    """The count of the fit that is under way; outside one, a count with no limit."""
    return _current.get() or Work(float("inf"), False)
