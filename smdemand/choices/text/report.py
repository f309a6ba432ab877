"""What goes in the report of a choice fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

lazy from matplotlib.figure import Figure

from smdemand.choices.text import methods
from smdemand.choices.text.facts import model_name
from smdemand.choices.text.names import terms_of
from smdemand.numerics import checks
from smdemand.report.documents import Illustration, Report, captioned, checked_title
from smdemand.report.interval_plots import pages_of_people
from smdemand.report.labels import words
from smdemand.report.layouts import Table
from smdemand.report.prose import Methods
from smdemand.report.sample_table import table_one
from smdemand.report.tables import checked_digits, table


class ChoiceReport(Report):
    """See `ChoiceResults.report`."""

    def __init__(
        self,
        res: Any,
        price: str | None,
        by: str | None,
        variables: str | Sequence[str] | None,
        title: str | None,
        digits: int,
        alpha: float,
    ) -> None:
        self.res, self.spec, self.by, self.variables = res, res._problem.spec, by, variables
        self.title = checked_title(title, f"Choice analysis: {model_name(self.spec)}")
        self.digits = checked_digits(digits)
        self.alpha = checks.number("alpha", alpha, above=0, below=1)
        try:
            self.price = self.spec.price_column(price)
        except ValueError:
            if price is not None:
                raise
            self.price = None
        self.has_people = res.estimate.influence is not None and bool(self.spec.keys.id)
        self.people_differ = self.has_people and self.spec.has_tastes

    def methods(self) -> Methods:
        return methods.describe(self.res)

    def tables(self) -> dict[str, Table]:
        res, found = self.res, {}
        if self.has_people:
            found["Sample"] = table_one(
                None,
                res.model.variables.source,
                id=self.spec.keys.id,
                by=self.by,
                variables=self.variables,
                title="The participants" + (f", by {words(self.by)}" if self.by else ""),
                notes=["The table is not weighted."] * bool(self.spec.keys.weights),
            )
            if len(found["Sample"].values) == 1 and not self.by:
                del found["Sample"]  # It would only repeat the number of participants.
        title = "Estimates of the model's parameters"
        found["Parameters"] = table(res, digits=self.digits, alpha=self.alpha, title=title)
        if not res.converged:
            return found
        if self.price and len(self.spec.coding.columns) > 1:
            title = f"Willingness to pay, in units of {words(self.price)}"
            found["Willingness to pay"] = self._table(res.wtp(self.price, alpha=self.alpha), title)
        title = "Relative importance of the attributes"
        return found | {"Importance": self._table(res.importance(alpha=self.alpha), title)}

    def long_tables(self) -> dict[str, Table]:
        if not self.people_differ:
            return {}
        people, terms = self.res.conditionals(), terms_of(self.res)
        half = people.shape[1] // 2
        names = [terms(name) for name in people.columns[:half]]
        people = people.set_axis([*names, *(f"SD of {name}" for name in names)], axis=1)
        if self.spec.classes:
            people = people.join(self.res.class_probabilities().add_prefix("Probability of class "))
        title = "Each participant's coefficients, given their choices: posterior means and SDs"
        return {"Participants": self._table(people, title)}

    def illustration(self) -> Illustration:
        note = (
            "A preference weight is the utility of one level of an attribute. Bars are "
            f"{100 * (1 - self.alpha):g}% confidence intervals."
        )
        return Illustration(self.res.plot("weights", alpha=self.alpha), "Preference weights", note)

    def pages(self) -> Iterator[Figure]:
        yield captioned(self.illustration())
        if self.people_differ:
            people, terms = self.res.conditionals(), terms_of(self.res)
            half = people.shape[1] // 2
            means = people.iloc[:, :half].rename(columns=terms)
            yield from pages_of_people(means, people.to_numpy()[:, half:], self.title)

    def _table(self, frame: Any, title: str) -> Table:
        return replace(table(frame, digits=self.digits), title=title)
