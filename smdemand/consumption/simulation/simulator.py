"""New answers from a model of consumption."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.fitting.asked import Asked
from smdemand.consumption.fitting.options import ConsumptionOptions, CrossOptions, DemandOptions
from smdemand.consumption.simulation.schedule import Factors, Schedule
from smdemand.consumption.simulation.truth import Truth, options_for, stated_parameters
from smdemand.core.sides import side_names, two_sides
from smdemand.core.variables import Variables, as_frame, group_codes, names_in
from smdemand.mixed.blocks import formulas_of
from smdemand.mixed.predictors import Predictors, Rows
from smdemand.mixed.results import MixedResults
from smdemand.mixed.series import after_first
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.numerics.parallel import check_seed


@dataclass(frozen=True)
class Draw:
    """One study's answers, at every row of its design."""

    y: Array
    late: Array
    """True for the rows that the stop rule spared."""
    people: Predictors
    """Each row's predictors, with its person's effects."""
    n_negative: int
    """How many answers fell below zero, and were recorded as zero."""


class Simulator:
    """A design and a true model, prepared once so that each study costs only its random draws.

    The arguments are those of `simulate`, and `scope` is the caller's variables.
    """

    def __init__(
        self,
        source: Any,
        data: Any,
        scope: Mapping[str, Any] | None,
        *,
        n: int | None = None,
        prices: Any = None,
        between: Factors | None = None,
        within: Factors | None = None,
        params: Any = None,
        whole: bool = False,
        after_zero: str = "drop",
        **model: Any,
    ) -> None:
        self.whole = checks.flag("whole", whole)
        self.after_zero = checks.one_of("after_zero", after_zero, ["drop", "zero", "missing"])
        fit = source if isinstance(source, MixedResults) else None
        stated = stated_parameters("source", source) if fit is None else {}
        stated |= {} if params is None else stated_parameters("params", params)
        self.options = options_for(fit, model, stated)
        self.fit_keywords = {} if fit is None else _fit_keywords(fit)
        if after_zero != "drop" and not self.options.stop_at_zero:
            raise ValueError(f"after_zero={after_zero!r} needs stop_at_zero=True.")
        self.y_name = two_sides(self.options.formula)[0]
        clusters = None if fit is None else fit.inference.cluster
        self.schedule = Schedule(n, prices, between, within, clusters or "id")
        self.context = {} if fit is None else fit.model.context
        self._settled = [] if fit is None else _names(fit.model.spec.options)
        self.context = self.context_for(self.options, scope)
        self.variables = self._design(data, fit)
        self.truth = Truth.of(self.options, self.variables, stated, fit)

        spec, frame = self.truth.layout.spec, self.variables.frame
        self.rows = rows = Rows.of(spec, frame, self.variables.context)
        values = self.truth.layout.unpack(self.truth.params)
        self.price, self._typical = rows.x, Predictors.of(spec, values, rows)
        self._weights, self._factors = rows.by_part(spec), values.factors
        self._groups = [group_codes(frame, block.groups) for block in spec.blocks]
        self._series = self._runs() if self.options.stop_at_zero or spec.family.mixture else None

    @property
    def n_people(self) -> int:
        """The number of people in the design; of rows, if nothing tells people apart."""
        table, subject = self.variables.source, self.schedule.subject(self.options)
        return table[subject].nunique() if subject in table.columns else len(table)

    def context_for(
        self, options: ConsumptionOptions, scope: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        """The functions and constants that a model's formulas call on."""
        scope = scope or {}
        # A bare name is left out, so that the caller's variable cannot stand in for a column.
        # A name in the fit's formulas keeps the meaning that it had there.
        names = [name for name in _names(options, in_code=True) if name not in self._settled]
        return {name: scope[name] for name in names if name in scope} | self.context

    def draw(self, rng: np.random.Generator) -> Draw:
        """New people, and their answers."""
        options, people, size = self.options, self._typical, len(self.price)
        family = people.spec.family
        effects = [
            (rng.standard_normal((groups.max() + 1, len(factor))) @ factor.T)[groups]
            for groups, factor in zip(self._groups, self._factors, strict=True)
        ]
        if effects:
            people = people.shifted(np.einsum("rpe,re->rp", self._weights, np.hstack(effects)))
        with np.errstate(all="ignore"):
            y = family.sample(people.given(self.price), rng)
            negative = (y == 0) & (not family.has_zeros)
            y = family.whole(y) if self.whole else y
        if np.isnan(y).any():
            raise ValueError(
                f"equation={options.curve.name} has no value on its error scale at price "
                f"{self.price[np.isnan(y)][0]:g}. On the log scale it must be above 0."
            )
        late = np.zeros(size, dtype=bool)
        if self._series is not None and (mixture := family.mixture):
            noise = rng.logistic(size=self._series.max() + 1)[self._series]
            never = noise < people.linear[mixture.name]
            y[never], negative[never] = 0, False
        if self._series is not None and options.stop_at_zero:
            late = after_first(options.family.is_zero(y), self._series, self.price)
            y[late] = 0 if self.after_zero == "zero" else np.nan
        if not (y[~late] < 1e300).all():
            raise ValueError(
                "A simulated answer is too large to hold. Q0 and alpha are natural logs, and "
                "under alpha_link='identity' a negative alpha explodes: check them, or set cap=."
            )
        return Draw(y, late, people, int(negative[~late].sum()))

    def frame(self, draw: Draw, *, details: bool = False) -> pd.DataFrame:
        """The study as a table."""
        columns = {self.y_name: draw.y}
        if details:
            parts = self.options.curve.parts
            columns |= {f"true_{p.name}": p.natural(draw.people.linear[p.name]) for p in parts}
        table = self.variables.source.assign(**columns)
        if self.options.stop_at_zero and self.after_zero == "drop":
            table = table[~draw.late].reset_index(drop=True)
        if self.whole and self.after_zero != "missing" and table[self.y_name].max() < 2**53:
            table = table.astype({self.y_name: np.int64})
        table.attrs = {}
        return table

    def _design(self, data: Any, fit: MixedResults | None) -> Variables:
        base = None if data is None else as_frame("data", data)
        if base is None and fit is not None and fit.model.has_data:
            asked = fit.model.spec.options
            if self.options.stop_at_zero and not asked.stop_at_zero:
                asked = replace(asked, stop_at_zero=True, series=self.options.series)
            base = Asked.of(asked, fit.model.offered).known().table
            # What the real answers were computed from would be stale beside simulated ones.
            stale = set(fit.model.offered.frame) - {*_names(self.options), self.y_name}
            answer = side_names(fit.model.formula)[0]
            base = base.drop(columns=[name for name in answer if name in stale])
        table = self.schedule.rows(self.options, base, _names(self.options))
        price = two_sides(self.options.formula)[1]
        for name in _names(self.options, in_code=False):
            if name not in table.columns:
                way = "prices=[...]" if name == price else "it in between=, within= or data="
                raise ValueError(f"The model uses {name!r}, which the design lacks. Give {way}.")
        variables = self.options.gather(table.assign(**{self.y_name: 1.0}), self.context)
        if (blank := variables.frame.isna().any()).any():
            raise ValueError(
                f"data has missing values in {blank.idxmax()!r}. Fill them, or drop those rows."
            )
        return variables

    def _runs(self) -> Array:
        """Each row's run of prices. Each within-subject condition starts a new one."""
        options, table = self.options, self.variables.source
        columns = options.series_columns(self.variables)
        if options.series is None:
            subject = self.schedule.subject(options)
            priced = side_names(options.formula)[1]
            conditions = [name for name in self.schedule.within or {} if name not in priced]
            named = [*columns, *[subject] * (subject in table.columns), *conditions]
            columns = list(dict.fromkeys(named))
        series = group_codes(table, columns)
        repeats = pd.MultiIndex.from_arrays([series, self.price]).has_duplicates
        if options.stop_at_zero and (not columns or repeats):
            raise ValueError(
                "stop_at_zero=True needs each price once in a series. "
                "Pass series=[...] with every column that marks one run of prices."
            )
        self.options = replace(options, series=columns)
        return series


def check_keywords(function: Callable[..., Any], keywords: Iterable[str]) -> None:
    """Refuse a keyword that belongs to neither `function`, the design nor the model."""
    known = [
        name
        for owner in (function, Simulator, DemandOptions, CrossOptions)
        for name in inspect.signature(owner).parameters
        if name not in ("scope", "model", "study")
    ]
    for name in keywords:
        if name not in known:
            raise TypeError(
                f"{name}= is not an argument of {function.__name__}. "
                f"{checks.suggestion(name, dict.fromkeys(known))}"
            )


def _fit_keywords(fit: MixedResults) -> dict[str, Any]:
    """The keywords of `fit` that analyse a new study as this one was."""
    keywords = fit._refit_options() | {"cov_type": fit.cov_type}
    return keywords | ({"cov_kwds": fit.cov_kwds} if fit.cov_kwds else {})


def _names(options: ConsumptionOptions, *, in_code: bool | None = None) -> list[str]:
    """The names that a model's formulas and groups use, but for that of the answers."""
    y_name = two_sides(options.formula)[0]
    formulas = {"formula": options.formula, **options.formulas, **formulas_of(options.random_terms)}
    found = [pair for argument, text in formulas.items() for pair in names_in(argument, text)]
    found += [(name, False) for names in options.columns.values() for name in names]
    return [name for name, code in found if in_code in (None, code) and name != y_name]


def simulate(
    source: Any,
    data: Any,
    scope: Mapping[str, Any] | None,
    *,
    details: bool = False,
    seed: int | None = None,
    **study: Any,
) -> pd.DataFrame:
    """One study as a table. See `smdemand.simulate`."""
    check_keywords(simulate, study)
    simulator = Simulator(source, data, scope, **study)
    draw = simulator.draw(np.random.default_rng(check_seed(seed)))
    return simulator.frame(draw, details=checks.flag("details", details))
