"""What a model predicts at a price: for one person's curve, or averaged over people."""

import numpy as np

from smdemand.curves.curve import Curve
from smdemand.families.family import Family
from smdemand.mixed.averaging import average
from smdemand.mixed.predictors import Predictors
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

# Each quantity, with the scale of its interval.
_KINDS = {
    "mean": "positive",
    "curve": "positive",
    "prob_zero": "probability",
    "mean_positive": "positive",
    "expenditure": "positive",
    "elasticity": "real",
}
_LOG_PRICE_STEP = 1e-4


def interval_kind(curve: Curve, which: str) -> str:
    """The scale on which a quantity's interval is symmetric."""
    kind = _KINDS[checks.one_of("which", which, _KINDS)]
    if which == "expenditure" and not curve.falls:
        raise ValueError(
            "A cross-price fit has no 'expenditure', since its price is another good's. Multiply "
            "the mean by this good's own price."
        )
    return "real" if kind == "positive" and curve.can_be_negative else kind


def why_undefined(predictors: Predictors, which: str) -> str | None:
    """Why the model does not define this quantity, or None if it does."""
    spec = predictors.spec
    if which == "prob_zero":
        none = "This model gives zeros no probability: fit it with censor= or zeros=."
        return None if spec.family.has_zeros else none
    return spec.curve.why_no_mean(
        predictors.values, set() if predictors.loadings is None else spec.varying
    )


def quantity(
    predictors: Predictors, price: Array, which: str, family: Family | None = None
) -> Array:
    """A quantity for each row at its price; NaN if `why_undefined` has a reason.

    `family` takes the place of the model's own.
    """
    if why_undefined(predictors, which):
        return np.full(len(price), np.nan)
    curve, family = predictors.spec.curve, family or predictors.spec.family
    one_person = predictors.loadings is None
    with np.errstate(all="ignore"):
        if which == "curve":
            amount = average(
                predictors, price, lambda given: curve.scale.inverse(given.mu), of_curve=True
            )
            return amount if one_person else amount * (1 - predictors.zero_chance)
        if which in ("prob_zero", "prob_positive"):
            return average(predictors, price, getattr(family, which))
        if which == "elasticity":
            if one_person:
                return curve.elasticity(price, predictors.values)
            prices = (price * np.exp(side * _LOG_PRICE_STEP) for side in (1, -1))
            above, below = (average(predictors, each, family.mean) for each in prices)
            return np.log(above / np.where(below > 0, below, np.nan)) / (2 * _LOG_PRICE_STEP)
        if which == "mean_positive":
            family = family.of_buyers if one_person else family
            buying = average(predictors, price, family.prob_positive)
            return average(predictors, price, family.mean) / buying
        return average(predictors, price, family.mean) * (price if which == "expenditure" else 1)
