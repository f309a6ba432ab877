"""Simulated studies of a demand or cross-price model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from smdemand.consumption.model import model_of
from smdemand.consumption.simulation.simulator import Draw, Simulator
from smdemand.consumption.simulation.truth import Truth, blank_specification
from smdemand.core.design import Design
from smdemand.core.parameters import Parameter
from smdemand.core.variables import Variables
from smdemand.mixed.comparable import comparable, rescaled_by_shapes, units_of
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.specification import Specification
from smdemand.numerics.arrays import Array
from smdemand.studies.estimands import Estimates
from smdemand.studies.hypotheses import Testable
from smdemand.studies.study import Study

_FIT_KEYWORDS = ("constraints", "integration", "maxiter", "cov_type", "cov_kwds", "use_t")


class DemandStudy(Study):
    """The arguments are those of `simulate`, and `scope` is the caller's variables."""

    def __init__(
        self, source: Any, data: Any, scope: Mapping[str, Any] | None, **study: Any
    ) -> None:
        self.simulator, self._scope = Simulator(source, data, scope, **study), scope
        self.n_people, self.cells = self.simulator.n_people, self.simulator.schedule.cells
        self._example: Variables | None = None

    def __getstate__(self) -> dict[str, Any]:
        # The caller's other variables need not pickle.
        return vars(self) | {"_scope": None}

    def draw(self, rng: np.random.Generator) -> Draw:
        return self.simulator.draw(rng)

    def table(self, draw: Draw) -> pd.DataFrame:
        return self.simulator.frame(draw)

    def share_negative(self, draw: Draw) -> float:
        return draw.n_negative / len(draw.y)

    def analyse_with(self, changes: Mapping[str, Any], example: pd.DataFrame | None) -> None:
        simulator, changes = self.simulator, dict(changes)
        self.keywords = dict(simulator.fit_keywords)
        self.keywords |= {name: changes.pop(name) for name in _FIT_KEYWORDS if name in changes}
        true = simulator.options
        other = true.with_equation(changes["equation"]) if "equation" in changes else {}
        self.options = true.changed(other | changes)
        self.context = simulator.context_for(self.options, self._scope)
        designs = simulator.truth.layout.spec.designs.items()
        self.designs = {part: _of_levels_present(d, simulator.variables) for part, d in designs}
        self._example = self._prepare() if example is None else self._variables(example).complete()

    def fit(self, draw: Draw) -> Any:
        assert self._example is not None
        # A row that the stop rule spared is missing or zero here, and fits as in the table.
        frame = self._example.frame
        frame = frame.assign(**{self.simulator.y_name: draw.y[frame.index]})
        return model_of(self.options, replace(self._example, frame=frame)).fit(**self.keywords)

    def fit_table(self, table: pd.DataFrame) -> Any:
        return model_of(self.options, self._variables(table)).fit(**self.keywords)

    def testable(self) -> Testable:
        spec = self._specification()
        assert spec is not None
        layout = MixedLayout(spec)
        at_limits = [parameter.name for parameter in layout.at(spec.shapes).all_parameters]
        objection = partial(_objection, layout)
        return Testable(
            layout.parameters, _terms(spec), "alpha='~ group'", {}, at_limits, objection
        )

    def true_values(self, example: Estimates | None) -> pd.Series:
        fitted = self._specification() if example is None else example.spec
        return _true_values(self.simulator.truth, fitted)

    def least_people(self) -> int:
        spec = self._specification()
        return 2 * (max(spec.between_df.values()) if spec is not None and spec.blocks else 1)

    def _specification(self) -> Specification | None:
        """The fitted model's designs and parameters; None if a function does the fitting."""
        return None if self._example is None else blank_specification(self.options, self._example)

    def _variables(self, table: pd.DataFrame) -> Variables:
        """The table, with each formula that the truth shares keeping its centres and levels."""
        variables, learnt = self.options.gather(table, self.context), {}
        for part, design in self.designs.items():
            if self.options.formulas.get(part) == design.formula:
                matrix = design.matrix(variables.frame, variables.context)
                learnt[part, design.formula] = design, matrix
        return replace(variables, learnt=learnt)

    def _prepare(self) -> Variables:
        """The design's rows with the formulas evaluated, so that no study need do it again."""
        variables = self._variables(self.simulator.variables.source.reset_index(drop=True))
        variables = variables.complete()
        formulas = self.options.formulas.items()
        learnt = {(part, text): Design.learn(part, text, variables) for part, text in formulas}
        return replace(variables, learnt=learnt)


def _of_levels_present(design: Design, variables: Variables) -> Design:
    """The design without the levels that nobody in the study has, as its analyst would fit it."""
    informed = np.abs(design.matrix(variables.frame, variables.context)).sum(axis=0) > 0
    if informed.all():
        return design
    smaller = Design.learn(design.argument, design.formula, variables.complete())[0]
    # With another reference level the remaining parameters would change their meaning.
    same = smaller.names == [
        name for name, kept in zip(design.names, informed, strict=True) if kept
    ]
    return replace(smaller, transforms=design.transforms) if same else design


def _true_values(truth: Truth, fitted: Specification | None) -> pd.Series:
    """The true value of each parameter that means the same in the fitted model."""
    layout, true = truth.layout, truth.layout.spec
    stated = dict(zip(layout.parameters, truth.params, strict=True))
    if fitted is None:
        return pd.Series({parameter.name: value for parameter, value in stated.items()})
    values = comparable(layout, truth.params, starred=True) | stated
    shapes = true.curve.absorbed(layout.unpack(truth.params).shapes)
    for parameter in MixedLayout(fitted).parameters:
        part = parameter.parts[0] if parameter.column else ""
        if np.isfinite(shapes.get(parameter.name, np.inf)):
            values[parameter] = shapes[parameter.name]
        elif part in true.designs and set(true.designs[part].names) < set(
            fitted.designs[part].names
        ):
            if parameter.column not in true.designs[part].names:
                values[parameter] = 0.0
            elif part == "sigma" and layout.plain_sigma:
                values[parameter] = np.log(truth.params[-1])
    # A part that trades off against a shape is on the same scale only if that shape is.
    held = fitted.curve.absorbed(dict.fromkeys(fitted.shapes))
    same = all(
        np.isfinite(v) if held.get(n, np.inf) is None else held.get(n) == v
        for n, v in shapes.items()
    )
    rescaled = {} if same else rescaled_by_shapes(layout)

    def is_shared(parameter: Parameter) -> bool:
        if not parameter.parts and true.curve.parts[-1].units != fitted.curve.parts[-1].units:
            return False
        known = set(parameter.parts) <= set(fitted.parts)
        return (
            known
            and parameter not in rescaled
            and units_of(true, parameter) == units_of(fitted, parameter)
        )

    return pd.Series({p.name: value for p, value in values.items() if is_shared(p)})


def _terms(spec: Specification) -> dict[str, list[str]]:
    """The parameters of each term that is an effect, as `wald_test_terms` names them."""
    return {
        f"{part}_{term}": [f"{part}_{design.names[column]}" for column in columns]
        for part, design in spec.designs.items()
        for term, columns in design.terms.items()
        if term != "Intercept" and part != "sigma"
    }


def _objection(layout: MixedLayout, weights: Array, constants: Array) -> str:
    return _changes_at_limit(layout, weights, constants) * (
        "means something else at k = infinity or at a sharp breakpoint. Test a difference against "
        "0, fix k, or pass a function that returns a p-value."
    )


def _changes_at_limit(layout: MixedLayout, weights: Array, constants: Array) -> bool:
    """At a limit a part is rescaled, and only some hypotheses survive that."""
    spec, parameters = layout.spec, layout.parameters

    def survives_scaling(part: str) -> bool:
        inside = np.array([p.parts == (part,) for p in parameters])
        rows = weights[:, inside].any(axis=1)
        return not (weights[rows][:, ~inside].any() or constants[rows].any())

    for name, shape in spec.shapes.items():
        if (part := shape.slope_of or "") in spec.varying:
            level = [
                p.parts == (part,) and (p.column == "Intercept" or p.name == name)
                for p in parameters
            ]
            if weights[:, level].any() or not survives_scaling(part):
                return True
        if part := shape.absorbed_by or "":
            shifts = [rescaled_by_shapes(layout).get(p, 0.0) for p in parameters]
            moved = np.abs(weights @ shifts).max() > 1e-9
            return bool(moved) if spec.parts[part].is_log else not survives_scaling(part)
    return False
