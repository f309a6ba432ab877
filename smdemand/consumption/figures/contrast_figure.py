"""The forest plot of a fit's contrasts."""

from collections.abc import Sequence
from typing import Any

lazy from matplotlib.figure import Figure

from smdemand.consumption.figures.group_figures import By, default_factors
from smdemand.consumption.measures.covariates import Covariates
from smdemand.numerics import checks
from smdemand.report import axes
from smdemand.report.curve_plots import heading
from smdemand.report.interval_plots import draw_forest, name_rows
from smdemand.report.labels import METRIC_NAMES, level_text, words

_MOST_ROWS = 100
_MOST_LEVELS_IN_PAIRS = 3


def contrasts(
    res: Any,
    ax: Any,
    *,
    term: str | None = None,
    metrics: By = None,
    by: By = None,
    at: Any = None,
    reference: Any = None,
    adjust: str | None = "holm",
    scale: str | None = None,
    level: str = "typical",
    weights: str = "proportional",
    alpha: float = 0.05,
) -> Figure:
    """A panel for each metric, with a row for each comparison."""
    given, covariates, curve = axes.given_axes(ax), Covariates(res.model), res.model.spec.curve
    if term is None:
        others = [name for name in covariates.names if name not in checks.names("by", by)]
        if not (found := default_factors(covariates, checks.names("by", by)) or others):
            raise ValueError(
                "kind='contrasts' needs a covariate to compare. Fit with one, as in "
                f"{curve.parts[0].name}='~ group'."
            )
        term = found[0]
    covariates.check("term", term)
    levels = covariates.chosen(at).get(term) or covariates.levels(term) or []
    if reference is None and len(levels) > _MOST_LEVELS_IN_PAIRS and adjust != "tukey":
        reference = levels[0]
    names: Sequence[str] = checks.names("metrics", metrics)
    if metrics is None:
        moved = [part.name for part in curve.parts if part.name in covariates.parts[term]]
        names = [*moved, *["pmax", "omax"] * (curve.falls and bool(moved))][: len(given) or None]
    options = {"by": by, "at": at, "reference": reference, "adjust": adjust, "scale": scale}
    table = res.contrast(
        term, metrics=names or None, level=level, weights=weights, alpha=alpha, **options
    )
    parts = dict(list(table.groupby("metric", sort=False)))
    first = next(iter(parts.values()))
    count = checks.count("The number of contrasts", len(first), most=_MOST_ROWS)
    keys = first.iloc[:, : table.columns.get_loc("contrast")].itertuples(index=False)
    pairs = first["contrast"].str.replace(r"(?<=\d)\.0(?= [-/] |$)", "", regex=True)
    within = [", ".join(map(level_text, key)) for key in keys] or [""] * count
    rows = [f"{key}: " * bool(key) + pair for key, pair in zip(within, pairs, strict=True)]

    margin = 0.085 * max(map(len, rows))
    size = (2.2 + margin / len(parts), 1.5 + 0.28 * count)
    figure, panels = axes.get_panels(len(parts), size=size, given=given, columns=min(len(parts), 4))
    for number, (panel, (name, own)) in enumerate(zip(panels, parts.items(), strict=True)):
        ratio = scale == "ratio" if scale else curve.falls or not curve.is_signed(name)
        draw_forest(panel, own, ratio=ratio)
        name_rows(panel, rows if given or not number % 4 else [""] * count)
        panel.set_xlabel("Ratio" if ratio else "Difference")
        buyers = " of buyers" * bool(own["note"].str.contains("buyers").any())
        heading(panel, METRIC_NAMES.get(name, name) + buyers + f", {level} level" * bool(given))
    if not given:
        joint = " simultaneous" * (adjust in ("tukey", "bonferroni"))
        title = f"By {words(term)}: {level} level, with {100 * (1 - alpha):g}%{joint} intervals"
        figure.suptitle(axes.literal(title), fontsize="medium")
    return figure
