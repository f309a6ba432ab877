"""What goes in the report of a demand or cross-price fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from smdemand.consumption.figures.subject_figures import subject_metrics, subject_pages
from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.text import methods
from smdemand.consumption.text.group_table import group_table, usual_metrics
from smdemand.consumption.text.names import Names
from smdemand.core.sides import side_names
from smdemand.numerics import checks
from smdemand.report.documents import Illustration, Report, captioned, checked_title
from smdemand.report.frame_tables import frame_table
from smdemand.report.labels import capitalised, words
from smdemand.report.layouts import Table
from smdemand.report.prose import Methods
from smdemand.report.sample_table import MOST_GROUPS, table_one
from smdemand.report.tables import checked_digits, table

_POPULATION = ("q0", "pmax", "omax", "breakpoint")


class ConsumptionReport(Report):
    """See `ConsumptionResults.report`."""

    def __init__(
        self,
        res: Any,
        by: str | Sequence[str] | None,
        variables: str | Sequence[str] | None,
        title: str | None,
        subject: str | None,
        digits: int,
        alpha: float,
    ) -> None:
        self.res, self.spec, self.names = res, res.model.spec, Names(res, subject)
        self.covariates, self.variables = Covariates(res.model), variables
        factors = [
            name
            for name, levels in self.covariates.factors.items()
            if len(levels) <= MOST_GROUPS and self.covariates.parts[name] != {"sigma"}
        ]
        self.by = factors if by is None else checks.names("by", by)
        for name in self.by:
            self.covariates.check("by", name)
            if name not in self.covariates.factors:
                raise ValueError(
                    f"by names {name!r}, which is a number. A report compares the levels of a "
                    f"factor: fit with C({name}), or use group_table with at=."
                )
        kind = "Demand" if self.spec.curve.falls else "Cross-price"
        self.title = checked_title(title, f"{kind} analysis")
        self.digits, self.alpha = (
            checked_digits(digits),
            checks.number("alpha", alpha, above=0, below=1),
        )

    def methods(self) -> Methods:
        return methods.describe(self.res, self.names.subject)

    def tables(self) -> dict[str, Table]:
        res, found = self.res, {}
        if res.model.has_data and self.names.id:
            found["Sample"] = self._sample()
        names, typical = usual_metrics(res), f"for the typical {self.names.subject}"
        what = "Demand metrics" if self.spec.curve.falls else "The cross-price curve"
        groupings: Sequence[str | None] = [*self.by] or [None]
        for by in groupings:
            where = f", by {words(by)}" if by else ""
            title = f"{what} {typical}{where}" if self.spec.blocks else what + where
            found[f"Metrics{where}"] = replace(self._metrics(by, names, "typical"), title=title)
            if not res.model.has_data:
                continue
            if self.spec.curve.falls:
                made = self._metrics(by, [n for n in names if n in _POPULATION], "population")
                title = f"{what} for the population{where}"
            else:
                made = self._frame(res.elasticities(by, alpha=self.alpha))
                title = f"Cross-price elasticity of mean consumption{where}"
            found[f"Population{where}"] = replace(made, title=title)
        title = "Estimates of the model's parameters"
        return found | {"Parameters": table(res, digits=self.digits, alpha=self.alpha, title=title)}

    def long_tables(self) -> dict[str, Table]:
        res = self.res
        if not res.model.has_data:
            return {}
        title = "Observed means and shares of zeros, beside the model's own"
        found = {"Prices": replace(self._frame(res.observed_vs_fitted(self.by[:1])), title=title)}
        if self.spec.blocks:
            names = [name for name in usual_metrics(res) if not name.endswith("_expected")]
            labels, values = subject_metrics(res, self.covariates, [], names)
            labels = labels.rename(columns={name: f"{name} " for name in names})
            frame = pd.concat([labels.reset_index(drop=True), values], axis=1)
            note = "A blank is not defined for that curve."
            note += " Pmax and Omax are within the prices offered." * self.spec.curve.falls
            title = f"Each {self.names.subject}'s own metrics"
            sheet = f"{capitalised(self.names.subject)}s"
            found[sheet] = replace(self._frame(frame), title=title, notes=[note])
        return found

    def illustration(self) -> Illustration:
        by, has_data = self.by[:1], self.res.model.has_data
        figure = self.res.plot(by=by, alpha=self.alpha, data="average" if has_data else "none")
        other = "" if self.spec.curve.falls else " of the other good"
        title = f"Consumption against the price{other}" + "".join(f", by {words(n)}" for n in by)
        note = "Lines are the model's own curves, before any calibration"
        if self.res.converged:
            note += f", with pointwise {100 * (1 - self.alpha):g}% confidence bands"
        note += ". The axes are logarithmic; one that shows zero is linear next to it."
        return Illustration(figure, title, note)

    def pages(self) -> Iterator[Figure]:
        if not self.spec.blocks:
            yield captioned(self.illustration())
            return
        yield from subject_pages(self.res, self.title, self.names.subject)

    def _sample(self) -> Table:
        offered, spec = self.res.model.offered, self.spec
        data, keys = offered.table, spec.blocks[0].groups if spec.blocks else [self.names.id]
        # The sample is those who are in the fit, with all their rows.
        fitted, given = (
            pd.MultiIndex.from_frame(frame[keys])
            for frame in (self.res.model.variables.frame, data)
        )
        y, price = spec.options.sides(offered)
        sides = {name for side in side_names(spec.options.formula) for name in side}
        data = data.drop(columns=list(sides - set(self.by)), errors="ignore")
        data = data.assign(_id=given.factorize()[0], _y=y, _price=price)[given.isin(fitted)]
        by = self.by[0] if self.by else None
        return table_one(
            "_y ~ _price" if spec.curve.falls else None,
            data.drop(columns=[name for name in keys if name != by]),
            id="_id",
            by=by,
            variables=self.variables,
            title=f"The {self.names.subject}s" + (f", by {words(by)}" if by else ""),
        )

    def _metrics(self, by: str | None, names: list[str], level: str) -> Table:
        options: dict[str, Any] = {"metrics": names, "level": level, "alpha": self.alpha}
        if by is None:
            return self._frame(self.res.metrics(**options))
        options |= {"reference": None, "adjust": "holm", "at": None, "subject": self.names.subject}
        return group_table(self.res, by, digits=self.digits, **options)

    def _frame(self, frame: pd.DataFrame) -> Table:
        return frame_table({"": frame}, True, self.digits, self.names.subject)[0]
