"""The facts and notes of a choice fit's summary."""

import numpy as np

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.specification.structure import Specification

NO_PANEL = (
    "There is no id=, so each task is taken as another person's. If people did several tasks, pass "
    "id= for a panel, in which each keeps their tastes."
)


def model_name(spec: Specification) -> str:
    """The kind of model, in the field's words."""
    kinds = {"nested": spec.nests, "latent class": spec.classes, "hybrid": spec.indicators}
    words = [kind for kind, present in kinds.items() if present]
    words += ["mixed"] * bool(spec.random and not spec.indicators)
    words += ["rank-ordered"] * spec.response.ranked + ["best-worst"] * bool(spec.response.worst)
    return " ".join([*(words or ["conditional"]), "logit"])


def facts(fit: ChoiceFit) -> list[tuple[str, str]]:
    """Names and values for the top of the summary."""
    problem, spec = fit._problem, fit._problem.spec
    found = [("Model", model_name(spec))]
    found += [("No. People", f"{fit.n_groups}")] * bool(spec.keys.id)
    found += [("No. Tasks", f"{fit.nobs}"), ("No. Parameters", f"{fit.df_modelwc}")]
    if spec.classes:
        found += [("No. Classes", f"{spec.classes.count}")]
        found += [("Entropy", f"{fit._class_summary.entropy:.3f}")]
    found += [("Weights", spec.keys.weights)] if spec.keys.weights else []
    if problem.rule.simulated or problem.starts[1] > 1:
        found.append(("Seed", f"{problem.rule.seed}"))
    return [*found, ("LL-Null", f"{problem.sample.null:.3f}")]


def notes(fit: ChoiceFit) -> list[str]:
    """What the parameters mean, where their names do not say."""
    spec, found = fit._problem.spec, []
    if spec.classes:
        summary = fit._class_summary
        errors = fit._standard_errors(summary.shares[:, None] * summary.log_slopes)[0]
        shares = (
            f"{share:.3f}" + f" ({error:.3f})" * bool(np.isfinite(error))
            for share, error in zip(summary.shares, errors, strict=True)
        )
        found.append(f"Class shares (standard errors): {', '.join(shares)}.")
        found.append("Class 1 is the reference for membership. The n of BIC counts people.")
    if spec.numeraire is not None:
        price = spec.coding.names[spec.numeraire]
        found.append(f"The other coefficients are willingness to pay, in units of {price}.")
    for j, sign in zip(spec.random, spec.signs, strict=True):
        name = spec.coding.names[j]
        if sign:
            value = f"{'-' * (sign < 0)}exp({name} + sd_{name} * z)"
            found.append(f"The coefficient of {name} is {value}.")
    found += [
        f"eta_{i.key} is for {i.variable} over its median, {i.median:g}." for i in spec.incomes
    ]
    found += ["Coefficients of the scale are on the natural-log scale."] * bool(spec.scale)
    found += [
        f"The equation of {each.name} is for the answer {each.levels[1]!r}."
        for each in spec.indicators
        if each.kind == "binary" and each.levels != [0, 1]
    ]
    return found + [NO_PANEL] * (spec.has_tastes and not spec.keys.id)
