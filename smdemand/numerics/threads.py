"""The pieces of one likelihood on several threads. NumPy frees the interpreter while it works."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

_in_thread = ContextVar("in_thread", default=False)


def in_threads[A, B](job: Callable[[A], B], pieces: Sequence[A], n_jobs: int) -> Iterator[B]:
    """`job` on each piece, in order. A job that is on such a thread starts no more of them."""
    if n_jobs == 1 or len(pieces) == 1 or _in_thread.get():
        yield from map(job, pieces)
        return
    # The context holds NumPy's error state and the count of work.
    context = copy_context()
    context.run(_in_thread.set, True)
    with ThreadPoolExecutor(n_jobs) as pool:
        yield from pool.map(lambda piece: context.copy().run(job, piece), pieces)


def n_pieces(size: float, least: float, most: float) -> int:
    """One piece for a size under `least`; else an even number, each no larger than `most`.

    The number of threads plays no part, so results do not depend on it.
    """
    return 1 if size < least else 2 * int(-(-size // (2 * most)))
