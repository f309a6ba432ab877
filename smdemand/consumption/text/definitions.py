"""The sentences of the methods paragraph that define the metrics and the levels."""

import math

from smdemand.curves.decay import DecayCurve
from smdemand.mixed.results import MixedResults
from smdemand.report.labels import SYMBOLS, substituted

_CROSS_PRICE = {
    3: "Qalone is consumption when the other good is too dear to buy. The interaction I is below 0 "
    "for a substitute and above 0 for a complement, and beta is the rate at which its effect fades "
    "as the price rises.",
    2: "The slope is above 0 for a substitute and below 0 for a complement.",
}
_ELASTICITY = (
    "The cross-price elasticity is the exponent of a constant-elasticity curve fitted to the "
    "population's mean consumption."
)


def definitions(res: MixedResults, subject: str) -> list[str]:
    """What each metric of this fit is, and whom each level describes."""
    curve = res.model.spec.curve
    metrics = _own_price(res) if curve.falls else [_CROSS_PRICE[len(curve.parts)], _ELASTICITY]
    return [*(substituted(sentence, SYMBOLS) for sentence in metrics), *_levels(res, subject)]


def _own_price(res: MixedResults) -> list[str]:
    curve, family = res.model.spec.curve, res.model.spec.family
    level, rate = (part.label for part in curve.parts)
    sentences = []
    # A user's own equation may give its parameters any meaning.
    if isinstance(curve, DecayCurve):
        start = "sets the level of consumption"
        start = start if curve.needs_positive_price else "is consumption at a price of zero"
        sentences.append(f"{level} {start}, and {rate} is the sensitivity of consumption to price.")
    sentences.append(
        "Pmax is the price at which spending peaks, Omax is the spending at that price, and Qmax "
        "is the consumption there."
    )
    if curve.has_k and math.isfinite(curve.span(res._shapes)):
        units = "" if curve.k_unit != 1 else ", with both in the units of Hursh's equation"
        sentences.append(f"Essential value is 1 / (100 alpha k^1.5){units}.")
    if not curve.needs_positive_price:
        sentences.append(
            "ev_star is Q0 times the price at which the curve falls to Q0 / e, and alpha_star is "
            "its inverse."
        )
    if family.has_zeros:
        sentences.append("The breakpoint is the price at which the chance of a zero is one half.")
    if family.of_buyers != family.on_curve:
        sentences.append(
            "The typical Pmax and Omax are those of the curve alone, unless they are marked as "
            "being with zeros."
        )
    return sentences


def _levels(res: MixedResults, subject: str) -> list[str]:
    spec = res.model.spec
    typical = f"Typical values describe a {subject} whose random effects are zero"
    own = f"A {subject}'s own values use the posterior means of their random effects."
    if not spec.blocks:
        typical, own = "Typical values are those of the fitted curve", ""
    has_covariates = any(design.names != ["Intercept"] for design in spec.designs.values())
    typical += ", at the sample's average of any other covariates" * has_covariates
    return [
        f"{typical}.",
        f"Population values describe the mean curve of all the {subject}s, zeros included. Unless "
        "stated otherwise they were calibrated: at each price offered to at least half of a group, "
        "the model's mean and share of zeros were corrected to equal the observed ones, and the "
        "correction was interpolated between prices and included in the standard errors.",
        "Population comparisons are not adjusted for other covariates." * has_covariates,
        own,
    ]
