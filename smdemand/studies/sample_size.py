"""The number of people that a study needs, found by simulation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context
from scipy import special
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smdemand.numerics import checks, parallel
from smdemand.numerics.arrays import Array
from smdemand.report.power_curve import plot_power
from smdemand.studies import refits
from smdemand.studies.hypotheses import Constraint
from smdemand.studies.power import Plan, Power
from smdemand.studies.simulation import check_study

_FIRST_SIZE = 40
_SEARCH_STEPS = 8
# The probit line is trusted within this factor of the answer.
_REACH = 2.5


@dataclass(frozen=True)
class SampleSize:
    """The results of `sample_size`."""

    n: int
    """The number of people in all, rounded up to fill the between-subject conditions evenly."""
    lower: int
    upper: float
    """The 95% Monte Carlo interval for `n`. `upper` is infinite if the simulations set no limit."""
    target: float
    curve: pd.DataFrame
    """The smoothed `power` at each `n` near the answer."""
    simulations: Power
    """Every size that was tried."""
    notes: list[str]

    @property
    def table(self) -> pd.DataFrame:
        """The estimated power at each size that was tried."""
        return self.simulations.table

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Plot the power curve, with the sample size that was found and its interval.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        Figure
            The matplotlib figure.

        Examples
        --------
        >>> import smdemand as smd
        >>> truth = {"q0_Intercept": 2.5, "q0_group[T.b]": -0.1, "alpha_Intercept": -4.6}
        >>> truth["sigma"] = 1.5
        >>> study = {"prices": [0, 1, 2, 4], "between": {"group": ["a", "b"]}}
        >>> study |= {"q0": "~ group", "k": 2}
        >>> found = smd.sample_size(truth, nrep=60, seed=1, n_jobs=1, progress=False, **study)
        >>> found.plot().savefig("sample_size.png")
        """
        answer = (self.n, self.lower, self.upper)
        return plot_power(self.table, self.target, curve=self.curve, answer=answer, ax=ax)

    def __repr__(self) -> str:
        title = (
            f"{self.n:,} people in all give {self.target:.0%} power for {self.table.test.iloc[0]} "
            f"(95% Monte Carlo interval {self.lower:,} to {self.upper:,})."
        )
        return "\n".join([title, *self.notes, repr(self.simulations)])


def sample_size(
    source: Any,
    data: Any = None,
    *,
    test: Any = None,
    power: float = 0.8,
    nrep: int = 1000,
    sig_level: float = 0.05,
    min_n: int = 8,
    max_n: int = 2000,
    fit: refits.Fit = None,
    edit: refits.Edit = None,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    **study: Any,
) -> SampleSize:
    """Find the number of people that gives a test the wanted power.

    A short search finds the region. `nrep` studies are then run there, and the answer is read from
    a probit line of power on the square root of n.

    Parameters
    ----------
    source : dict, Series or a fit
        The true parameters, or a pilot fit that converged, as for `power`.
    data : DataFrame, optional
        The design, as for `simulate`.
    test : str or function, optional
        One test, as for `power`. It may be left out if the model has one term.
    power : float
        The power wanted.
    nrep : int
        The number of studies after the search. Four times as many halve the interval.
    sig_level : float
        The significance level. A p-value below it counts as a finding.
    min_n, max_n : int
        The sizes to search between.
    fit : dict or function, optional
        How each study is analysed, as for `monte_carlo`.
    edit : function, optional
        `edit(table, rng)` returns the study's table, changed before it is fitted.
    seed : int, optional
        The same seed gives the same studies, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of processes. By default, one for a short job and all cores for a long one.
    progress : bool
        Show a progress bar.
    **study
        The rest of the design and the model, as for `simulate`, but without `n`.

    Returns
    -------
    SampleSize
        The number of people in all, `n`, with its Monte Carlo interval `lower` to `upper`.

    Examples
    --------
    A real plan needs the default number of replicates, or more.

    >>> import smdemand as smd
    >>> truth = {"q0_Intercept": 2.5, "q0_group[T.b]": -0.1, "alpha_Intercept": -4.6}
    >>> truth["sigma"] = 1.5
    >>> study = {"prices": [0, 1, 2, 4], "between": {"group": ["a", "b"]}}
    >>> study |= {"q0": "~ group", "k": 2}
    >>> found = smd.sample_size(truth, nrep=60, seed=1, n_jobs=1, progress=False, **study)
    >>> found.n
    44
    """
    if "n" in study:
        raise TypeError("sample_size finds n. Bound it with min_n= and max_n=, or call power.")
    check_study(sample_size, source, study)
    scope = capture_context(1)
    plan = Plan(source, data, scope, study, test, fit, edit, sig_level, seed, n_jobs, progress)
    target = checks.number("power", power, above=plan.sig_level, below=1)
    nrep = checks.count("nrep", nrep, least=60, most=parallel.MOST_REPLICATES)
    max_n = checks.count("max_n", max_n, least=checks.count("min_n", min_n, least=2) + 1)
    search = _Search(plan, target, min_n, max_n)
    guess = search.region(min(max(nrep // 20, 20), 100))
    for _ in range(3):
        for factor in (0.75, 1.0, 1.3):
            plan.run(plan.at(search.allowed(factor * guess)), nrep // 3)
        line = _ProbitLine(plan.results().table, target, guess, search.least)
        settled = 0.7 * guess <= line.n <= 1.4 * guess
        guess = min(max(line.n, search.least), search.most)
        if settled or guess != line.n:
            break
    if line.n > search.most:
        raise search.out_of_reach()
    n, lower = (search.rounded(max(size, search.least)) for size in (line.n, line.lower))
    upper = search.rounded(max(line.upper, n)) if np.isfinite(line.upper) else np.inf
    notes = []
    if line.n <= search.least:
        notes.append("That is the smallest size searched, so fewer may do. Lower min_n to see.")
    return SampleSize(n, lower, upper, target, line.curve, plan.results(), notes)


class _Search:
    """Steps toward the answer, taking the test statistic to grow as the square root of n."""

    def __init__(self, plan: Plan, target: float, min_n: int, max_n: int) -> None:
        self.plan, self.target = plan, target
        refitter, tests = plan.at(max(min(10 * _FIRST_SIZE, max_n), min_n))
        if len(tests) > 1:
            raise ValueError(
                f"sample_size takes one test. Pass test= one of {checks.listing(tests)}."
            )
        study = refitter.study
        ((label, test),) = tests.items()
        if isinstance(test, Constraint) and test.holds(study.true_values(None).to_dict()):
            raise ValueError(
                f"The true effect of {label!r} is zero, so no sample size finds it. "
                "State the effect to detect."
            )
        self.step = study.cells
        self.least = self.rounded(max(min_n, study.least_people()))
        self.most = max(max_n // self.step * self.step, self.least)

    def rounded(self, n: float) -> int:
        return math.ceil(n / self.step - 1e-9) * self.step

    def allowed(self, n: float) -> int:
        return min(max(self.rounded(n), self.least), self.most)

    def region(self, nrep: int) -> float:
        """A size whose power is near the target."""
        critical = -special.ndtri(self.plan.sig_level / 2)
        n = self.allowed(_FIRST_SIZE)
        for _ in range(_SEARCH_STEPS):
            self.plan.run(self.plan.at(n), nrep)
            row = self.plan.results().table.set_index("n").loc[n]
            if n == self.most and row.upper < self.target:
                raise self.out_of_reach()
            seen = critical + special.ndtri((row.n_rejected + 0.5) / (row.nrep + 1))
            factor = ((critical + special.ndtri(self.target)) / max(seen, 1e-3)) ** 2
            saturated = row.n_rejected >= row.nrep - 1 and self.target < 0.95
            factor = min(factor, 0.4 if saturated else 4.0)
            n, last = self.allowed(factor * n), n
            if 0.7 < n / last < 1.5:
                break
        return n

    def out_of_reach(self) -> ValueError:
        row = self.plan.results().table.iloc[-1]
        return ValueError(
            f"Power is about {row.power:.2f} at n = {row.n:,}, short of {self.target:g}. "
            f"Raise max_n above {self.most:,}, or plan for a larger effect."
        )


class _ProbitLine:
    """probit(power) = probit(target) + slope (sqrt(size / n) - 1), with n's profile interval."""

    def __init__(self, table: pd.DataFrame, target: float, guess: float, least: int) -> None:
        near = table[table.n.between(guess / _REACH, max(guess * _REACH, least + 1))]
        size, hits, runs = (near[name].to_numpy(float) for name in ("n", "n_rejected", "nrep"))
        answers, slopes = guess * np.geomspace(1 / 8, 8, 1001), np.geomspace(0.5, 12, 200)

        def probit(n: Any, slope: Any, sizes: Array) -> Array:
            return special.ndtri(target) + slope * (np.sqrt(sizes / n) - 1)

        z = probit(answers[:, None, None], slopes[:, None], size)
        loglike = special.log_ndtr(z) @ hits + special.log_ndtr(-z) @ (runs - hits)
        best, slope = np.unravel_index(loglike.argmax(), loglike.shape)
        inside = answers[2 * (loglike.max() - loglike.max(axis=1)) <= special.chdtri(1, 0.05)]
        self.n, self.lower = float(answers[best]), float(inside[0])
        self.upper = float(inside[-1]) if inside[-1] < answers[-1] else np.inf
        sizes = np.unique(np.linspace(size.min(), size.max(), 100).round().astype(int))
        smooth = special.ndtr(probit(self.n, slopes[slope], sizes))
        self.curve = pd.DataFrame({"n": sizes, "power": smooth})
