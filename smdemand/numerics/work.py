"""The work that a fit has done: counted, so that it is the same on every machine, and shown."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from smdemand.numerics.parallel import progress_bar
from smdemand.numerics.process import in_batch

_QUIET_SECONDS, _UPDATE_SECONDS = 2.0, 1.0
_current: ContextVar[Work | None] = ContextVar("work", default=None)


class Work:
    """A count of evaluations, against the most that are allowed."""

    def __init__(self, limit: float, show: bool) -> None:
        self.limit, self.done = limit, 0.0
        self._show_from = time.monotonic() + _QUIET_SECONDS if show else float("inf")
        self._bar: Any = None

    @property
    def is_spent(self) -> bool:
        """Whether the limit has been reached."""
        return self.done >= self.limit

    def add(self, amount: float) -> None:
        """Count some more, and show the count once the fit has taken long."""
        self.done += amount
        if time.monotonic() > self._show_from:
            if self._bar is None:
                layout = "{desc}: {n}% of the work allowed has been used"
                self._bar = progress_bar("Fitting", 100, delay=0, bar_format=layout, mininterval=0)
            self._bar.update(min(int(100 * self.done / self.limit), 100) - self._bar.n)
            self._show_from = time.monotonic() + _UPDATE_SECONDS


@contextmanager
def counted(limit: float, *, show: bool) -> Iterator[Work]:
    """Make a count the `current` one. One fit among many shows nothing of its own."""
    work = Work(limit, show and not in_batch())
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
