"""Many independent jobs on joblib, with the same numbers for any `n_jobs`."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy from joblib import Parallel, cpu_count, delayed, effective_n_jobs, wrap_non_picklable_objects
lazy from joblib.parallel import get_active_backend

from smdemand.numerics import checks
from smdemand.numerics.process import batch_of_fits, filtered_warnings

MOST_REPLICATES = 1_000_000
_WORTH_WORKERS = 4.0  # Seconds of work that repay starting workers, which each import statsmodels.
_TRIAL_SECONDS = 0.3  # Seconds of work from which the length of the whole job is estimated.
_BATCHES, _LARGEST_BATCH = 40, 25  # Workers get about this many batches, of at most this size.
_ROUND = 4  # Batches for each worker, between updates of the progress bar.


def progress_bar(label: str, total: int | None, show: bool = True, **options: Any) -> Any:
    """A tqdm bar that appears once the work has taken a second."""
    # A notebook without ipywidgets gets a text bar, which is no cause for a warning.
    with filtered_warnings("ignore", message="IProgress not found"):
        from tqdm.auto import tqdm

    return tqdm(total=total, desc=label, disable=not show, leave=False, **{"delay": 1.0} | options)


def worker_count(n_jobs: int) -> int:
    """The number of workers that `n_jobs` asks for: -1 is one for each core."""
    if checks.count("n_jobs", n_jobs, least=-1024, most=100_000) == 0:
        raise ValueError("n_jobs cannot be 0. Use 1 for one core or -1 for all.")
    if n_jobs > 0:
        return int(n_jobs)
    return max(cpu_count() + 1 + int(n_jobs), 1)


def run_all[T](
    job: Callable[[Any], T], items: Sequence[Any], *, n_jobs: int | None, progress: bool, label: str
) -> list[T]:
    """`job` on each item, in order. Callers count failed fits, so those do not warn.

    With `n_jobs=None`, a cluster or `n_jobs` in `joblib.parallel_config` decides. Otherwise the
    work starts here and moves to every core once it is seen to be long.
    """
    n_jobs = None if n_jobs is None else worker_count(n_jobs)
    size = min(max(len(items) // _BATCHES, 1), _LARGEST_BATCH)
    results: list[T] = []
    with progress_bar(label, len(items), checks.flag("progress", progress)) as bar:
        backend, configured = get_active_backend()
        if n_jobs is None and configured is None and backend.default_n_jobs == 1:
            results, n_jobs = _run_while_short(job, items, bar), -1
        batches = [items[start : start + size] for start in range(len(results), len(items), size)]
        if not batches:
            return results
        task = partial(delayed(_run_batch), _Job(job))
        # A backend that cannot hand over results as they come gets the work in rounds.
        streams = backend.supports_return_generator
        step = len(batches) if streams else _ROUND * effective_n_jobs(n_jobs)
        with Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list") as pool:
            for start in range(0, len(batches), step):
                for batch in pool(map(task, batches[start : start + step])):
                    results += batch
                    bar.update(len(batch))
    return results


def replicate[T](
    job: Callable[[np.random.Generator], T],
    nrep: int,
    *,
    seed: int | None,
    n_jobs: int | None,
    progress: bool,
    label: str,
) -> list[T]:
    """`job` on `nrep` independent random streams."""
    nrep = checks.count("nrep", nrep, least=2, most=MOST_REPLICATES)
    seeds = np.random.SeedSequence(check_seed(seed)).spawn(nrep)
    return run_all(partial(_seeded, job), seeds, n_jobs=n_jobs, progress=progress, label=label)


def check_seed(seed: int | None) -> int | None:
    """A seed: a whole number from 0, or None for fresh randomness."""
    return None if seed is None else checks.count("seed", seed, least=0, most=2**128)


def _seeded[T](job: Callable[[np.random.Generator], T], seed: np.random.SeedSequence) -> T:
    return job(np.random.default_rng(seed))


def _run_while_short[T](job: Callable[[Any], T], items: Sequence[Any], bar: Any) -> list[T]:
    """The first items, or all of them if the rest would be done before workers could start."""
    results: list[T] = []
    with batch_of_fits():
        start = time.perf_counter()
        for item in items:
            results.append(job(item))
            bar.update()
            spent, left = time.perf_counter() - start, len(items) - len(results)
            if spent > _TRIAL_SECONDS and spent / len(results) * left > _WORTH_WORKERS:
                break
    return results


class _Job:
    """A job that reaches a worker whole on any backend, with its lambdas and the user's modules."""

    def __init__(self, job: Callable[[Any], Any]) -> None:
        self.job = job

    def __call__(self, item: Any) -> Any:
        return self.job(item)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(wrap_non_picklable_objects(self.job, keep_wrapper=False))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled, [os.path.abspath(folder) for folder in sys.path])


def _unpickled(job: bytes, folders: list[str]) -> Any:
    # Workers outlive a job, so they may have started before the user's folder was on the path.
    sys.path.extend(folder for folder in folders if folder not in sys.path)
    return pickle.loads(job)


def _run_batch[T](job: Callable[[Any], T], batch: Sequence[Any]) -> list[T]:
    with batch_of_fits():
        return [job(item) for item in batch]
