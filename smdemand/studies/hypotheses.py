"""The tests whose power is wanted: named by the user, and run on each simulated study's fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from patsy import DesignInfo, PatsyError

from smdemand.core.parameters import Parameter
from smdemand.core.results import Results
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Testable:
    """What a test can be stated in, before any study is fitted."""

    parameters: Sequence[Parameter]
    terms: dict[str, list[str]]
    """The parameters of each term that is an effect, as `wald_test_terms` names them."""
    example: str
    """An argument that would add such a term."""
    untestable: Mapping[str, str] = field(default_factory=dict)
    """Why some parameters without bounds have no test."""
    at_limits: Sequence[str] = ()
    """The parameters' names in a fit at a limit, if they change there."""
    objection: Callable[[Array, Array], str] | None = None
    """From a constraint's weights and constants, to what is wrong with it, if anything."""


@dataclass(frozen=True)
class Constraint:
    """`weights` times some parameters equals `constants`. `names` has their names at each limit."""

    names: list[tuple[str, str]]
    weights: Array
    constants: Array

    def __call__(self, fit: Results) -> float:
        """The p-value of the fit's own test, as `wald_test` or `wald_test_terms` gives it."""
        known = fit.model.exog_names
        names = [name if name in known else at_limit for name, at_limit in self.names]
        matrix = np.zeros((len(self.weights), len(known)))
        matrix[:, [known.index(name) for name in names]] = self.weights
        used = np.count_nonzero(matrix, axis=0) > 0
        all_zero = used.sum() == len(matrix) and not self.constants.any()
        if all_zero and fit.estimate.at_bound[used].any():
            return float(fit._boundary_test(used)[0][1])
        return float(fit.wald_test((matrix, self.constants)).pvalue)

    def holds(self, true: Mapping[str, float]) -> bool:
        """Whether the truth is known to satisfy it."""
        values = [true.get(name, true.get(at_limit)) for name, at_limit in self.names]
        gap = self.weights @ np.array(values, dtype=float) - self.constants
        return bool((np.abs(gap) < 1e-14).all())


def named_tests(test: Any, model: Testable | None) -> dict[str, Any]:
    """Functions from a fit to a p-value, by label. `model` is None if it is not known."""
    if test is None:
        test = [] if model is None else list(model.terms)
        if not test:
            way = f": add one, as in {model.example}" if model else ""
            raise ValueError(
                "Say what to test with test=. By default it is each term but the intercepts, and "
                f"there is none here{way}."
            )
    if not isinstance(test, Mapping):
        tests = test if isinstance(test, list | tuple) else [test]
        test = {getattr(one, "__name__", str(one)): one for one in tests}
        if len(test) < len(tests):
            raise ValueError("Two tests have the same name. Pass a dict from labels to tests.")
    if not test or not all(callable(one) or isinstance(one, str) for one in test.values()):
        raise TypeError(
            "test must be a term, a parameter, a constraint such as 'a - b = 0' or a function from "
            f"a fit to a p-value, or several of them; not {list(test.values())!r:.60}."
        )
    if model is None and not all(map(callable, test.values())):
        raise ValueError(
            "When fit is a function, test must be one too: from what fit returns to a p-value."
        )
    return {
        label: one if model is None or callable(one) else _constraint(one, model)
        for label, one in test.items()
    }


def p_values(tests: Mapping[str, Any], fitted: Any) -> list[float]:
    """Each test's p-value on one fit."""
    found = []
    for label, test in tests.items():
        value = test(fitted)
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind != "f" or array.item() < 0 or array.item() > 1:
            raise TypeError(f"The test {label!r} must return one p-value, not {value!r:.60}.")
        found.append(array.item())
    return found


def _constraint(text: str, model: Testable) -> Constraint:
    names = [parameter.name for parameter in model.parameters]
    try:
        found = DesignInfo(names).linear_constraint(model.terms.get(text, text))
    except PatsyError, ValueError:
        raise ValueError(
            f"test={text!r} is not a term, a parameter or a linear constraint of the fitted model. "
            f"{checks.suggestion(text, dict.fromkeys([*model.terms, *names]))}"
        ) from None
    weights, constants, used = found.coefs, found.constants[:, 0], found.coefs.any(axis=0)
    for parameter in (p for p, in_test in zip(model.parameters, used, strict=True) if in_test):
        bounded = "has a bound where a Wald test fails" * (parameter.kind != "real")
        if reason := bounded or model.untestable.get(parameter.name):
            raise ValueError(
                f"test={text!r} uses {parameter.name}, which {reason}. Pass a function that "
                "returns a p-value, such as that of compare_lr_test."
            )
    if model.objection and (objection := model.objection(weights, constants)):
        raise ValueError(f"test={text!r} {objection}")
    chosen = [(names[i], (model.at_limits or names)[i]) for i in np.flatnonzero(used).tolist()]
    return Constraint(chosen, weights[:, used], constants)
