"""Simulated studies of a choice model."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.data.responses import Response
from smdemand.choices.measures.simulation import ChoiceSimulator
from smdemand.choices.model import ChoiceModel
from smdemand.choices.results import ChoiceResults
from smdemand.choices.specification.arguments import Options
from smdemand.choices.specification.coding import split
from smdemand.choices.specification.structure import Specification
from smdemand.consumption.simulation.schedule import Factors, Schedule, dealt, resized
from smdemand.consumption.simulation.truth import stated_parameters
from smdemand.core import storage
from smdemand.core.formulas import quote
from smdemand.core.variables import as_frame, group_codes, names_in
from smdemand.numerics import checks
from smdemand.numerics.arrays import constant_within
from smdemand.studies.estimands import Estimates
from smdemand.studies.hypotheses import Testable
from smdemand.studies.study import Study

MODEL_KEYWORDS = ("formula", *(field.name for field in fields(Options)), "draws", "integration")
DESIGN_KEYWORDS = ("n", "between", "params")
_FIT_KEYWORDS = ("constraints", "cov_type", "cov_kwds", "use_t", "starts", "maxiter")


class ChoiceStudy(Study):
    """The arguments are those of `simulate`, and `scope` is the caller's variables."""

    def __init__(
        self,
        source: Any,
        data: Any,
        scope: Mapping[str, Any] | None,
        *,
        n: int | None = None,
        between: Factors | None = None,
        params: Any = None,
        **changes: Any,
    ) -> None:
        pilot = source if isinstance(source, ChoiceResults) else None
        given = pilot.model if pilot else source if isinstance(source, ChoiceModel) else None
        stated = {} if given else stated_parameters("source", source)
        stated |= {} if params is None else stated_parameters("params", params)
        self.keywords = (_keywords_of(given) if given else {}) | changes
        if "formula" not in self.keywords:
            raise ValueError(
                "A choice study needs formula=, as in formula='chosen ~ price + size'."
            )
        self._scope, self._settled = scope or {}, given.context if given else {}
        table = self._design(data, given, n, between)
        self.cells, self.context = Schedule(between=between).cells, self._context(self.keywords)
        if given and not changes:
            self.model = given._on(table, self.keywords["formula"])
        else:
            self.model = self._build(table, self.keywords)
        self.rows, self.n_people = table, len(self.model._problem.sets.person_rows)
        self.params = self._truth(pilot, stated)
        self.theta = self.model.layout.uncentred(self.model._check_params(self.params))
        self.fitted = self.model
        self.options: dict[str, Any] = {"n_jobs": 1, "progress": False}
        if pilot:
            # A value that params= has moved is no longer one to hold.
            held = {k: v for k, v in pilot.estimate.held.items() if self.params.get(k) == v}
            self.options |= {"constraints": held, "use_t": pilot.use_t, "cov_type": pilot.cov_type}
            self.options |= {"cov_kwds": pilot.cov_kwds or None}
        else:
            places = self.model.layout.places[:, self.model.spec.coding.determined].ravel()
            self.options["constraints"] = self.params.iloc[np.unique(places)].to_dict()

    def _design(
        self, data: Any, given: ChoiceModel | None, n: int | None, between: Factors | None
    ) -> pd.DataFrame:
        """The rows of the study, with stand-ins for their answers."""
        keywords = self.keywords
        if data is None and not (given and given._problem.has_data):
            raise ValueError(
                "A choice study needs its design as data=: a row for each alternative of each task."
            )
        table = given.variables.table if data is None and given else as_frame("data", data)
        tasks = Options(keywords.get("task")).task
        for name in tasks:
            checks.one_of("task", name, table.columns)
        if not given and "id" not in keywords and ("id" in table or n is not None):
            keywords["id"] = "id"
        person = keywords.get("id")
        if person is not None and person not in table:
            if n is None:
                raise ValueError("Say how many people do these tasks, as in n=200.")
            table = table.assign(**{person: 1})
        if n is not None or between:
            # Without id, each task is a person, and the first task column numbers them.
            subject, people = person or tasks[0], group_codes(table, [person] if person else tasks)
            table = table.assign(**{subject: people}) if person is None else table
            traits = [name for name in self._names() if name in table and name != subject]
            traits = [
                name for name in traits if constant_within(group_codes(table, [name]), people)
            ]
            table = table if n is None else resized(table, subject, traits, n, 1)
            table = dealt(table, subject, between).reset_index(drop=True)
        return self._with_answers(table, [*checks.names("id", person), *tasks])

    def _with_answers(self, table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        """The table with valid answers. An expression on the formula's left becomes a column."""
        keywords = self.keywords
        left = split(keywords["formula"], list(keywords.get("latent") or ()))[0]
        if not (left.isidentifier() or left in table):
            left, right = "chosen", keywords["formula"].partition("~")[2]
            keywords["formula"] = f"{quote(left)} ~{right}"
        response = Response(left, bool(keywords.get("ranked")), keywords.get("worst"))
        grouped = table.groupby(group_codes(table, keys))
        turns = grouped.cumcount().to_numpy() + 1
        if response.ranked and left in table:
            depths = grouped[left].transform("count").to_numpy()
            turns = turns * ((turns <= depths) | (depths == 0))
        ranks = turns if response.ranked else np.select([turns == 1, turns == 2], [1, -1], 0)
        return table.assign(**response.columns(ranks, [left]))

    def _names(
        self, keywords: Mapping[str, Any] | None = None, *, in_code: bool = False
    ) -> list[str]:
        """The names in a model's formulas."""
        keywords = keywords or self.keywords
        texts = {key: keywords.get(key) for key in ("formula", "membership", "scale")}
        texts |= {"outside": keywords.get("outside") and f"{{{keywords['outside']}}}"}
        texts |= keywords.get("latent") or {}
        found = (pair for key, text in texts.items() if text for pair in names_in(key, text))
        return [name for name, is_code in found if is_code or not in_code]

    def _context(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The functions and constants that a model's formulas call on."""
        names = self._names(keywords, in_code=True)
        return {name: self._scope[name] for name in names if name in self._scope} | self._settled

    def _build(self, table: pd.DataFrame, keywords: Mapping[str, Any]) -> ChoiceModel:
        return ChoiceModel.from_formula(data=table, eval_env=self.context, **keywords)

    def _truth(self, pilot: ChoiceResults | None, stated: Mapping[str, Any]) -> pd.Series:
        names = self.model.exog_names
        needs = f"Its parameters are {checks.listing(names, 50)}."
        if unknown := [name for name in stated if name not in names]:
            raise ValueError(f"The model has no parameter {unknown[0]!r}. {needs}")
        known = _same_meaning(pilot.model, pilot.params, self.model) if pilot else {}
        if missing := [name for name in names if name not in known | dict(stated)]:
            where = " in params=" if pilot else ""
            raise ValueError(f"Give a value for {checks.listing(missing, 50)}{where}. {needs}")
        values = known | {name: checks.number(name, value) for name, value in stated.items()}
        return pd.Series(values, dtype=float)[names]

    def __getstate__(self) -> dict[str, Any]:
        # The caller's other variables need not pickle, and a module does only as a stand-in.
        state = {name: value for name, value in vars(self).items() if name != "_simulator"}
        return state | {"_scope": {}, "_settled": {}, "context": storage.portable(self.context)}

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        return self._simulator.draw(rng)

    @cached_property
    def _simulator(self) -> ChoiceSimulator:
        return ChoiceSimulator(self.model.layout, self.theta, self.model._problem.sets)

    def table(self, draw: Mapping[str, Any]) -> pd.DataFrame:
        return self.rows.assign(**draw)

    def analyse_with(self, changes: Mapping[str, Any], example: pd.DataFrame | None) -> None:
        for name in changes:
            checks.one_of("fit", name, [*MODEL_KEYWORDS, *_FIT_KEYWORDS])
        model = {name: value for name, value in changes.items() if name in MODEL_KEYWORDS}
        self.analysis = self.keywords | model
        # What only qualifies an option goes with it.
        for option, parts in {
            "random": ["correlated"],
            "classes": ["membership", "shared"],
        }.items():
            if option in model and not model[option]:
                self.analysis = {
                    k: v for k, v in self.analysis.items() if k not in parts or k in model
                }
        self.context = self._context(self.analysis)
        if model or example is not None:
            table = self.rows if example is None else example
            self.fitted = self._build(table, self.analysis)
        names = self.fitted.exog_names
        self.options["constraints"] = {
            k: v for k, v in self.options["constraints"].items() if k in names
        }
        self.options |= {name: changes[name] for name in _FIT_KEYWORDS if name in changes}
        if self.options.get("cov_type") != "cluster":
            self.options.pop("cov_kwds", None)
        if not (self.fitted.spec.has_tastes or self.fitted.spec.nests or model):
            # With one maximum, a start at the truth only saves steps.
            self.options["start_params"] = self.params.to_numpy() if example is None else None
        if self.fitted.spec.classes and self.fitted.layout.n_classes == self.model.layout.n_classes:
            self.options["match_classes"] = self.params.reindex(names, fill_value=0.0)

    def fit(self, draw: Mapping[str, Any]) -> ChoiceResults:
        return self.fitted._answered(draw, self.rows).fit(**self.options)

    def fit_table(self, table: pd.DataFrame) -> ChoiceResults:
        return self._build(table, self.analysis).fit(**self.options)

    def testable(self) -> Testable:
        layout, held = (
            self.fitted.layout,
            self.fitted._check_constraints(self.options["constraints"]),
        )
        utility = self.fitted.spec.utility
        logged = layout.places[:, utility.random[utility.lognormal]].ravel()
        reasons = dict.fromkeys(held, "is held at a given value")
        reasons |= {
            layout.parameters[i].name: "is the log of a log-normal, never 0" for i in logged
        }
        terms: dict[str, list[str]] = {}
        for each in layout.parameters:
            if each.term and each.column != "Intercept" and each.name not in reasons:
                terms.setdefault(each.term, []).append(each.name)
        return Testable(
            layout.parameters, terms, "formula='chosen ~ price + size'", untestable=reasons
        )

    def true_values(self, example: Estimates | None) -> pd.Series:
        fitted = self.fitted
        values = _same_meaning(self.model, self.params, fitted)
        true, other = self.model.spec, fitted.spec
        if set(true.coding.names) <= set(other.coding.names) and values:
            # The true model has no effect of a column that only the analysis has.
            extra = [
                j for j, name in enumerate(other.coding.names) if name not in true.coding.names
            ]
            extra = [j for j in extra if not _sign(other, j)]
            values |= {fitted.exog_names[i]: 0.0 for i in fitted.layout.places[:, extra].ravel()}
        return pd.Series(values, dtype=float)

    def least_people(self) -> int:
        layout = self.fitted.layout
        return len(layout.parameters) if layout.spec.has_tastes else 2


def _keywords_of(model: ChoiceModel) -> dict[str, Any]:
    return {"formula": model.formula} | model.spec.keywords() | model._problem.rule.keywords()


def _sign(spec: Specification, column: int) -> int:
    """The sign of a column's log-normal, or 0."""
    return dict(zip(spec.random, spec.signs, strict=True)).get(column, 0)


def _same_meaning(model: ChoiceModel, params: pd.Series, other: ChoiceModel) -> dict[str, float]:
    """Those of a model's parameters that mean the same under their names in another."""
    ours, theirs = _meanings(model), _meanings(other)
    return {name: value for name, value in params.items() if ours[name] == theirs.get(name)}


def _meanings(model: ChoiceModel) -> dict[str, tuple[Any, ...]]:
    """For each parameter: the number of classes that it is one of, its units, and its scale."""
    spec, layout = model.spec, model.layout
    found: dict[str, tuple[Any, ...]] = dict.fromkeys(model.exog_names, (layout.n_classes,))
    columns = {slot: slot for slot in range(len(spec.column_sds))}
    for covariance, own in layout.one.covariances:
        columns |= dict(enumerate(map(spec.coding.names.index, covariance.effects), own.start))
    for slot, places in enumerate(layout.places.T):
        j = columns.get(slot)
        money = None if j in (None, spec.numeraire) else spec.keywords().get("wtp_space")
        meaning = len(set(places)), money, 0 if j is None else _sign(spec, j)
        found |= {model.exog_names[i]: meaning for i in places}
    return found
