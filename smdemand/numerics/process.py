"""Changes to the state of the process that are undone even when several threads make them."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from statsmodels.tools.sm_exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

_FILTER_LOCK, _BLAS_LOCK = threading.RLock(), threading.Lock()
_blas_limits: list[Any] = []
_in_batch = ContextVar("in_batch", default=False)
_thread_pools = cache(ThreadpoolController)


@contextmanager
def filtered_warnings(action: Any, **matching: Any) -> Iterator[None]:
    """A warnings filter for a short call. Without the lock, two threads could leave it behind."""
    with _FILTER_LOCK, warnings.catch_warnings():
        warnings.filterwarnings(action, **matching)
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, so that it sums in one order and leaves the cores to our own."""
    with _BLAS_LOCK:
        _blas_limits.append(None if _blas_limits else _thread_pools().limit(limits=1))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


@contextmanager
def batch_of_fits() -> Iterator[None]:
    """Fits whose failures the caller counts, so that they do not warn one by one."""
    token = _in_batch.set(True)
    try:
        with one_blas_thread():
            yield
    finally:
        _in_batch.reset(token)


def in_batch() -> bool:
    """Whether this is inside `batch_of_fits`."""
    return _in_batch.get()


def warn_unconverged(message: str, stacklevel: int) -> None:
    """Issue a `ConvergenceWarning`, except inside `batch_of_fits`."""
    if not in_batch():
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)
