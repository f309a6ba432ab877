"""Array types, and indexing of ragged data kept as consecutive runs."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Array = NDArray[Any]


@cache
def keep_freed_memory() -> None:
    """Make glibc reuse freed memory, which halves the time of a fit.

    Until it has seen one large block freed, it returns NumPy's temporaries to the system, and each
    new one must be paged in again.
    """
    np.empty(30 * 2**20, dtype=np.uint8)


def run_starts(counts: Array) -> Array:
    """Where each run begins, given the runs' lengths."""
    return np.cumsum(counts) - counts


def unravel_runs(counts: Array) -> tuple[Array, Array]:
    """For runs of these lengths, each element's run and its place within that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - run_starts(counts)[run]


def members(counts: Array, runs: Array) -> tuple[Array, Array]:
    """The elements of some runs: for each, which of `runs` it is in, and its position."""
    if counts.max() == 1 == counts.min():
        return np.arange(len(runs)), runs
    run, place = unravel_runs(counts[runs])
    return run, run_starts(counts)[runs][run] + place


def rows_of(codes: Array, groups: Array) -> tuple[Array, Array]:
    """The rows of these groups, which may repeat, and which of `groups` each is taken for."""
    taken_for, place = members(np.bincount(codes), groups)
    return np.argsort(codes, kind="stable")[place], taken_for


def padded(counts: Array, values: Array) -> Array:
    """Runs as the rows of a rectangle, padded with NaN."""
    if counts.max() == 1 == counts.min():
        return values[:, None]
    rectangle = np.full((len(counts), counts.max()), np.nan)
    rectangle[unravel_runs(counts)] = values
    return rectangle


def combine_codes(outer: Array, inner: Array) -> Array:
    """Number the pairs that occur from 0, in order of `outer` and then `inner`."""
    return pd.factorize(outer * (inner.max() + 1) + inner, sort=True)[0]


def first_rows(codes: Array) -> Array:
    """The first row of each group, for codes that number the groups from 0."""
    first = np.empty(codes.max() + 1, dtype=np.intp)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def split_by(codes: Array, matrix: Array) -> Array:
    """The groups divided further, until each has one value of every column."""
    codes = pd.factorize(codes, sort=True)[0]
    for column in matrix.T[~constant_within(matrix, codes)]:
        codes = combine_codes(codes, pd.factorize(column, sort=True)[0])
    return codes


def constant_within(values: Array, codes: Array) -> Array:
    """Whether each column of `values` has a single value in every group."""
    return np.asarray((values == values[first_rows(codes)[codes]]).all(axis=0))
