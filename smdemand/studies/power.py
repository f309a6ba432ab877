"""The chance that a planned study finds an effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context
from statsmodels.stats.proportion import proportion_confint
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smdemand.numerics import checks, parallel
from smdemand.report.power_curve import plot_power
from smdemand.studies import refits
from smdemand.studies.hypotheses import named_tests, p_values
from smdemand.studies.simulation import check_study, study_of


@dataclass(frozen=True)
class Power:
    """The results of `power`."""

    table: pd.DataFrame
    """A row for each `test` and `n`, with `power`, its Monte Carlo error `mcse`, 95% Wilson limits
    `lower` and `upper`, `nrep`, `n_rejected`, `n_failed` and `share_at_limit`."""
    sig_level: float
    failures: pd.Series
    """How many studies failed, by reason. They count as finding nothing."""
    notes: list[str]

    @property
    def power(self) -> float:
        """The power, if there is one test at one sample size."""
        if len(self.table) > 1:
            raise ValueError(
                f"There are {len(self.table)} estimates of power. Read them in .table."
            )
        return float(self.table.power.iloc[0])

    def plot(self, *, target: float = 0.8, ax: Axes | None = None) -> Figure:
        """Plot power against sample size, with Monte Carlo intervals.

        Parameters
        ----------
        target : float
            The power at which to draw a horizontal line.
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
        >>> found = smd.power(truth, n=[10, 60], nrep=10, seed=1, progress=False, **study)
        >>> found.plot(target=0.9).savefig("power.png")
        """
        return plot_power(self.table, checks.number("target", target, above=0, below=1), ax=ax)

    def __repr__(self) -> str:
        title = f"Power at the {self.sig_level:g} level, with 95% Monte Carlo intervals"
        return "\n".join([title, self.table.round(3).to_string(index=False), *self.notes])


@dataclass
class Plan:
    """A study whose size is open, and the tests that it will run."""

    source: Any
    data: Any
    scope: Mapping[str, Any] | None
    study: dict[str, Any]
    test: Any
    fit: refits.Fit
    edit: refits.Edit
    sig_level: float
    seed: int | None
    n_jobs: int | None
    progress: bool

    def __post_init__(self) -> None:
        self.sig_level = checks.number("sig_level", self.sig_level, above=0, below=1)
        self._seeds = np.random.SeedSequence(parallel.check_seed(self.seed))
        self._runs: list[tuple[int, dict[str, Any], list[refits.Outcome]]] = []

    def at(self, n: int | None) -> tuple[refits.Refitter, dict[str, Any]]:
        """The study with `n` people, and its tests."""
        study = study_of(self.source, self.data, self.scope, n=n, **self.study)
        refitter = refits.Refitter(study, self.fit, self.edit)
        return refitter, named_tests(self.test, refitter.testable())

    def run(self, prepared: tuple[refits.Refitter, dict[str, Any]], nrep: int) -> None:
        """Add `nrep` studies. Their seed depends on their size, and on the runs at that size."""
        refitter, tests = prepared
        n = refitter.study.n_people
        key = (n, sum(size == n for size, _, _ in self._runs))
        seed = np.random.SeedSequence(self._seeds.entropy, spawn_key=key).generate_state(1, "u8")
        outcomes = refitter.run(
            partial(p_values, tests),
            nrep,
            seed=int(seed[0]),
            n_jobs=self.n_jobs,
            progress=self.progress,
            label=f"power at n = {n}",
        )
        self._runs.append((n, tests, outcomes))

    def results(self) -> Power:
        """All the studies so far."""
        by_size: dict[int, list[refits.Outcome]] = {}
        for n, _, outcomes in self._runs:
            by_size.setdefault(n, []).extend(outcomes)
        rows = []
        for place, label in enumerate(self._runs[0][1]):
            for n, outcomes in sorted(by_size.items()):
                p = np.array([np.nan if o.failure else o.value[place] for o in outcomes])
                nrep, rejected = len(p), int((p < self.sig_level).sum())
                share, limits = rejected / nrep, proportion_confint(rejected, nrep, method="wilson")
                at_limit = np.mean([o.at_limit for o in outcomes if not o.failure])
                estimate = [share, np.sqrt(share * (1 - share) / nrep), *np.clip(limits, 0, 1)]
                rows.append([label, n, *estimate, nrep, rejected, np.isnan(p).sum(), at_limit])
        columns = ["test", "n", "power", "mcse", "lower", "upper", "nrep", "n_rejected", "n_failed"]
        table = pd.DataFrame(rows, columns=[*columns, "share_at_limit"])
        everything = [outcome for outcomes in by_size.values() for outcome in outcomes]
        notes = refits.notes(everything)
        if table.n_failed.any():
            notes.append("A study that fails counts as finding nothing.")
        return Power(table, self.sig_level, refits.failures(everything), notes)


def power(
    source: Any,
    data: Any = None,
    *,
    n: int | Sequence[int] | None = None,
    test: Any = None,
    nrep: int = 500,
    sig_level: float = 0.05,
    fit: refits.Fit = None,
    edit: refits.Edit = None,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
    **study: Any,
) -> Power:
    """Estimate the power of a planned study, by simulating and refitting it many times.

    Parameters
    ----------
    source : dict, Series or a fit
        The true parameters, or a pilot fit that converged, as for `simulate`. With a pilot,
        `params=` states the effect to detect in place of the pilot's estimate.
    data : DataFrame, optional
        The design, as for `simulate`.
    n : int or list of int, optional
        The number of people in all; several numbers give a power curve. By default, that of
        `data` or of the pilot.
    test : str, function, list or dict, optional
        A term ("alpha_group"), a parameter or a linear constraint, for a two-sided Wald test; or
        a function from a fit to a p-value. By default, every term but the intercepts. Each
        Wald test is the study's own, with the covariance and degrees of freedom of its fit.
    nrep : int
        The number of studies at each `n`.
    sig_level : float
        The significance level. A p-value below it counts as a finding.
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
        The rest of the design and the model, as for `simulate`.

    Returns
    -------
    Power
        Its `table` has a row for each test and sample size. A study that cannot be fitted counts
        as finding nothing.

    Examples
    --------
    A real plan needs the default number of replicates, or more.

    >>> import smdemand as smd
    >>> truth = {"q0_Intercept": 2.5, "q0_group[T.b]": -0.1, "alpha_Intercept": -4.6}
    >>> truth["sigma"] = 1.5
    >>> study = {"prices": [0, 1, 2, 4], "between": {"group": ["a", "b"]}}
    >>> study |= {"q0": "~ group", "k": 2}
    >>> found = smd.power(truth, n=[10, 60], nrep=20, seed=1, progress=False, **study)
    >>> found.table[["test", "n", "power"]]
           test   n  power
    0  q0_group  10    0.3
    1  q0_group  60    0.8
    """
    check_study(power, source, study)
    scope = capture_context(1)
    plan = Plan(source, data, scope, study, test, fit, edit, sig_level, seed, n_jobs, progress)
    sizes: Any = list(dict.fromkeys(n)) if np.ndim(n) == 1 else [n]  # type: ignore[arg-type]
    checks.count("The number of sizes in n", len(sizes), most=1000)
    for prepared in [plan.at(size) for size in sizes]:
        plan.run(prepared, nrep)
    return plan.results()
