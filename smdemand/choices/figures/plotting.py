"""`plot`: the figure that each kind names."""

from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from smdemand.choices.figures.preference_plots import plot_classes, plot_table, plot_weights
from smdemand.choices.measures.importance import PartWorths
from smdemand.choices.preferences import Preferences
from smdemand.numerics import checks

_INTERVAL = ("at", "alpha", "interval", "nrep", "seed")
_OPTIONS = {
    "weights": ("groups", "at", "alpha"),
    "wtp": ("price", "level", *_INTERVAL),
    "importance": ("groups", *_INTERVAL),
    "classes": ("variables", "groups", *_INTERVAL),
}


def plot(fit: Preferences, kind: str, given: list[Axes], options: dict[str, Any]) -> Figure:
    """See `ChoiceResults.plot`."""
    known = _OPTIONS[checks.one_of("kind", kind, _OPTIONS)]
    for name in options:
        if name not in known:
            raise TypeError(
                f"{name}= is not an option of plot({kind!r}). {checks.suggestion(name, known)}"
            )
    if kind == "weights":
        worths = PartWorths(fit, options.get("at"), options.get("groups"))
        return plot_weights(worths, options.get("alpha", 0.05), given)
    if kind == "wtp":
        checks.one_of("level", options.get("level", "typical"), ["typical", "population"])
        price = fit._problem.spec.price_column(options.get("price"))
        return plot_table(
            fit, fit.wtp(**options), f"Willingness to pay, in units of {price}", given
        )
    if kind == "importance":
        table = fit.importance(**options)
        return plot_table(fit, table, "Relative importance", given, percent=True)
    if not fit._problem.spec.classes:
        raise ValueError("plot('classes') needs a model with classes=. Try plot('weights').")
    people = fit.class_profiles(options.pop("variables", None))
    return plot_classes(fit, fit.importance(**options), people, given)
