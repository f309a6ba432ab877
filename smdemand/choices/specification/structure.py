"""All that a choice model learns from its options and data, in plain values that can be saved."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.data.choice_sets import ChoiceSets, Keys, Lacking
from smdemand.choices.data.panel import Tasks
from smdemand.choices.data.responses import Response
from smdemand.choices.specification.arguments import SIGNS
from smdemand.choices.specification.centring import Centring
from smdemand.choices.specification.classes import CLASSES_SCHEMA, Classes
from smdemand.choices.specification.coding import Coding, Column, observed_part, split
from smdemand.choices.specification.indicators import Indicator, IndicatorSchema
from smdemand.choices.specification.nests import Nests, nest_codes
from smdemand.choices.specification.reference_values import VariableSummary
from smdemand.choices.specification.utility import Utility
from smdemand.core.design import DESIGN_SCHEMA, Design, as_numbers
from smdemand.core.schema import Schema
from smdemand.core.variables import Variables, as_frame, gather
from smdemand.integration.covariance import Covariance
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Income:
    """A coefficient's factor (variable / median) ** eta."""

    key: str
    variable: str
    median: float
    columns: list[int]

    def logs(self, frame: pd.DataFrame) -> Array:
        """What eta multiplies, on these rows."""
        return np.log(positive("elasticity", self.variable, frame) / self.median)


@dataclass(frozen=True)
class Specification:
    """A model's structure, apart from its data."""

    formula: str
    response: Response
    keys: Keys
    alt: str | None
    """The column that names the alternatives, for forecasts."""
    coding: Coding
    random: list[int]
    signs: list[int]
    n_correlated: int
    numeraire: int | None
    """In willingness-to-pay space, the price's column."""
    structural: list[Design]
    indicators: list[Indicator]
    incomes: list[Income]
    scale: Design | None
    nests: Nests
    classes: Classes | None
    summaries: dict[str, VariableSummary]
    multiplier_centres: Array
    """What is subtracted from the multipliers' covariates: the mean, or 0 for an income."""
    multiplier_sds: Array
    """What they are then divided by."""
    covariate_sds: Array
    """What the structural covariates are divided by."""
    centring: Centring

    @property
    def has_tastes(self) -> bool:
        """Whether unobserved tastes tie a person's tasks together."""
        return bool(self.utility.dimension or self.classes)

    @cached_property
    def covariances(self) -> list[Covariance]:
        """The correlated random coefficients, then the independent ones."""
        names = tuple(self.coding.names[j] for j in self.random)
        cut = self.n_correlated
        return [Covariance(names[:cut], True), Covariance(names[cut:], False)]

    @cached_property
    def column_sds(self) -> Array:
        """What the utility's columns are divided by."""
        return np.array([column.sd for column in self.coding.columns])

    @cached_property
    def utility(self) -> Utility:
        """The utility's structure."""
        latent, columns = self.coding.latent, self.coding.columns
        masks = np.ones((len(self.multiplier_sds), len(columns)))
        for mask, income in zip(masks, self.incomes, strict=False):
            mask[:] = np.isin(np.arange(len(columns)), income.columns)
        joint, apart = (np.array(each.entries) for each in self.covariances)
        rows, places = np.hstack([joint, apart + self.n_correlated])
        sizes = np.array([len(design.names) - 1 for design in self.structural], dtype=np.intp)
        return Utility(
            latent=np.array([latent.index(c.latent) if c.latent else -1 for c in columns]),
            masks=masks,
            random=np.array(self.random, dtype=np.intp),
            signs=np.array(self.signs, dtype=np.intp),
            entries=(rows, places),
            structural=np.repeat(np.arange(len(latent)), sizes),
            n_latent=len(latent),
            numeraire=self.numeraire,
        )

    def logs(self, variables: Variables) -> Array:
        """The multipliers' covariates on these rows."""
        parts = [np.zeros((len(variables.frame), 0))]
        parts += [income.logs(variables.frame)[:, None] for income in self.incomes]
        if self.scale:
            parts.append(self.scale.matrix(variables.frame, variables.context)[:, 1:])
        return (np.hstack(parts) - self.multiplier_centres) / self.multiplier_sds

    def covariates(self, variables: Variables) -> Array:
        """The structural covariates on these rows."""
        parts = [each.matrix(variables.frame, variables.context)[:, 1:] for each in self.structural]
        return np.hstack([np.zeros((len(variables.frame), 0)), *parts]) / self.covariate_sds

    def tasks(self, sets: ChoiceSets, *, observed: bool, x: Array | None = None) -> Tasks:
        """The data as numbers: with choices and answers if they are `observed`."""
        x = self.coding.matrix(sets) if x is None else x
        person, weights = sets.person[sets.task_rows], np.ones(len(sets.task_rows))
        if (name := self.keys.weights) is not None and name in sets.frame:
            by_person = observed and self.has_tastes
            given = sets.once("weights", [name], "person" if by_person else "task").frame
            weights = positive("weights", name, given)[person if by_person else slice(None)]
        in_logs = [each.variable for each in self.incomes]
        in_logs += self.scale.variables if self.scale else []
        in_latent = [name for design in self.structural for name in design.variables]
        members = np.ones((len(sets.person_rows), 1))
        if self.classes:
            names = self.classes.membership.variables
            members = self.classes.members(sets.once("membership", names, "person"))
        tasks = Tasks(
            x=np.divide(x, self.column_sds, order="C"),
            task=sets.task,
            base=sets.task_rows,
            person=person,
            logs=self.logs(sets.once("elasticity or scale", in_logs, "task")),
            covariates=self.covariates(sets.once("latent", in_latent, "person")),
            answers=np.zeros((len(sets.person_rows), 0)),
            weights=weights,
            members=members,
            nests=nest_codes(self.nests, sets.labels(str(self.alt))) if self.nests else None,
        )
        return self.with_answers(tasks, sets) if observed else tasks

    def with_answers(self, tasks: Tasks, sets: ChoiceSets) -> Tasks:
        """The tasks with the choices and the indicators that these sets hold."""
        answers = tasks.answers
        if self.indicators:
            names = [indicator.name for indicator in self.indicators]
            given = sets.once("indicators", names, "person", blanks=True).frame
            answers = np.column_stack([each.encode(given[each.name]) for each in self.indicators])
        return tasks.answered(self.response.read(sets), answers)

    def quantities(self) -> tuple[list[str], list[str]]:
        """The numeric columns in use, but for 0/1 ones: the attributes, and the characteristics."""
        found = {name: each.attribute for name, each in self.summaries.items() if not each.levels}
        found = {income.variable: False for income in self.incomes} | found
        return [n for n, is_one in found.items() if is_one], [n for n in found if not found[n]]

    def price_column(self, price: str | None) -> str:
        """The column of prices that a caller named, or else the likely one."""
        attributes = self.quantities()[0]
        usual = [] if self.numeraire is None else self.coding.columns[self.numeraire].variables
        usual = [name for name in (*usual, "price", "cost") if name in attributes]
        if price is None and not usual:
            raise ValueError(
                "Name the column of prices with price=. The numeric attributes are "
                f"{checks.listing(attributes) or 'none'}."
            )
        return checks.one_of("price", usual[0] if price is None else price, attributes)

    @property
    def designs(self) -> list[Design]:
        """The design of every formula."""
        others = [self.scale, self.classes and self.classes.membership]
        return [self.coding.design, *self.structural, *(each for each in others if each)]

    def keywords(self) -> dict[str, Any]:
        """The keywords of `choice` that state this model, but for those left at their defaults."""
        names, keys, classes = self.coding.names, self.keys, self.classes
        distributions = {sign: name for name, sign in SIGNS.items()}
        random = {names[j]: distributions[s] for j, s in zip(self.random, self.signs, strict=True)}
        joint, latent = list(random)[: self.n_correlated], self.coding.latent
        membership = classes.membership.formula if classes and len(classes.sds) > 1 else None
        keywords = {
            "task": keys.task[0] if len(keys.task) == 1 else keys.task,
            "id": keys.id,
            "alt": self.alt,
            "outside": keys.outside,
            "weights": keys.weights,
            "ranked": self.response.ranked,
            "worst": self.response.worst,
            "random": random,
            "correlated": joint if len(joint) < len(random) else bool(joint),
            "wtp_space": None if self.numeraire is None else names[self.numeraire],
            "classes": classes and classes.count,
            "membership": membership,
            "shared": classes and classes.shared,
            "nests": self.nests,
            "latent": {n: each.formula for n, each in zip(latent, self.structural, strict=True)},
            "indicators": {
                name: {each.name: each.kind for each in self.indicators if each.latent == k}
                for k, name in enumerate(latent)
            },
            "elasticity": {income.key: income.variable for income in self.incomes},
            "scale": self.scale and self.scale.formula,
        }
        return {name: value for name, value in keywords.items() if value}

    def new_sets(self, new: Any, context: Mapping[str, Any]) -> ChoiceSets:
        """Data to predict for. They need neither choices nor indicators."""
        new = as_frame("new", new)
        formulas = formulas_of(self.formula, self.keys, self.coding.latent)
        formulas |= {design.argument: design.formula for design in self.structural}
        formulas |= {"scale": self.scale.formula} if self.scale else {}
        formulas |= {"membership": self.classes.membership.formula} if self.classes else {}
        weights = checks.names("weights", self.keys.weights)
        columns = {
            "task": self.keys.of_task,
            "alt": [str(self.alt)] * bool(self.nests),
            "elasticity": [income.variable for income in self.incomes],
            "weights": [name for name in weights if name in new.columns],
        }
        # A column of the new data must not stand in for a constant that the formula used.
        shadowing = [name for name in context if name in new.columns]
        variables = gather(new.drop(columns=shadowing), formulas, columns, context)
        return ChoiceSets(replace(variables, source=new), self.keys)


SPECIFICATION_SCHEMA = Schema(
    Specification,
    "formula alt random signs n_correlated numeraire nests multiplier_centres multiplier_sds "
    "covariate_sds",
    response=Schema(Response, "expression ranked worst"),
    keys=Schema(Keys, "task id outside weights", lacking=Schema(Lacking, "alt labels")),
    coding=Schema(
        Coding,
        "latent notes determined",
        design=DESIGN_SCHEMA,
        columns=[Schema(Column, "name place term variables latent sd")],
    ),
    structural=[DESIGN_SCHEMA],
    indicators=[IndicatorSchema(Indicator, "name latent levels centre sd")],
    incomes=[Schema(Income, "key variable median columns")],
    scale=DESIGN_SCHEMA,
    classes=CLASSES_SCHEMA,
    summaries={str: Schema(VariableSummary, "attribute levels mean sd steps")},
    centring=Schema(Centring, "centres main_effects"),
)


def formulas_of(formula: str, keys: Keys, latent: list[str]) -> dict[str, str]:
    """Formulas that name every column of the utility and of the opt-out's condition."""
    utility = {"formula": observed_part(split(formula, latent)[1], latent)}
    return utility | ({"outside": f"{{{keys.outside}}}"} if keys.outside else {})


def positive(argument: str, name: str, frame: pd.DataFrame) -> Array:
    """A column that must be above zero."""
    values = as_numbers(f"{name!r} in {argument}", frame[name])
    bad = ~(np.isfinite(values) & (values > 0))
    if bad.any():
        raise ValueError(
            f"{name!r} in {argument} is {values[bad][0]:g} at row "
            f"{checks.listing(frame.index[bad][:1])}, but must be finite and above 0. Mend the "
            "value, or drop those tasks."
        )
    return values
