"""Where the data disagree with a fitted model.

A check speaks only if the evidence is strong and the departure is large enough to matter, so that
neither chance in a small study nor a trifle in a large one sets it off.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from smdemand.consumption.diagnostics.influence_checks import ENOUGH_FOR_SANDWICH
from smdemand.consumption.diagnostics.zero_shares import ZeroCounts
from smdemand.consumption.fitting.rows import price_levels
from smdemand.consumption.fitting.wild import wild_rows
from smdemand.core.design import two_sides
from smdemand.mixed.residuals import FittedRows, residuals
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows
from smdemand.report.axes import group_label
from smdemand.report.checkup import Finding
from smdemand.report.prose import counted, in_words

# Each check's chance of a false alarm, over all the prices or subjects that it looks at.
_LEVEL = 0.002
_SPREAD_RATIO = 1.3
_TAIL = 3.0
_TAIL_RATIO = 2.0
_BIAS_IN_SDS = 0.25
_ZERO_GAP = 0.05
_NO_FLOOR = 30.0
_PEAK = 1 / np.sqrt(2 * np.pi)
_LEAST_CLUSTERING = 0.15
_CALIBRATED = "Forecasts and population metrics are calibrated, so they are not affected."


class ResidualChecks:
    """The residuals of one fit, and the checks made of them."""

    def __init__(self, res: MixedResults, seed: int | None) -> None:
        self.res, self.seed, self.options = res, seed, res.model.spec.options
        table = residuals(res, seed)
        # Zeros have their own check: their residuals are mostly noise, which would hide the rest.
        self.rows = np.flatnonzero(table["amount"].notna())
        self.z = table["amount"].to_numpy()[self.rows]
        self.price = price_levels(table["x"].to_numpy())[self.rows]
        # No answer is below zero, which near zero lifts and narrows the residuals by this much.
        floor = np.clip(table["floor"].to_numpy()[self.rows], -_NO_FLOOR, 0)
        self.lift = _PEAK * np.exp(-(floor**2) / 2) + floor * special.ndtr(floor)
        # With random effects, terms are judged against the subjects, whatever the errors' shape.
        self.trusts_errors = not res.model.spec.blocks and res.cov_type == "nonrobust"
        self.on_errors = (
            "The tests and intervals of this pooled fit."
            if self.trusts_errors
            else "Sigma, the errors of k and of subjects' own metrics, and simulated answers."
        )
        advised = res.cov_type == "nonrobust" and res.model.spec.n_units >= ENOUGH_FOR_SANDWICH
        self.robust = " cov_type='HC0' gives standard errors that allow for it." * advised

    def checks(self) -> dict[str, Iterator[Finding]]:
        """Each check's findings, under what it looks at."""
        found: dict[str, Iterator[Finding]] = {}
        misfit: list[Finding] = []
        if len(self.z):
            if not self.res.model.spec.blocks:
                found["independence"] = self.clustering()
            found["misfit by price"] = iter(misfit := list(self.by_price()))
            found["residual spread"] = self.spread()
            found["tails"] = self.tails()
            if self.res.model.spec.blocks:
                found["outlying subjects"] = self.subjects()
        return found | {"zeros": self.zeros(is_new=not misfit)}

    def by_price(self) -> Iterator[Finding]:
        """Prices at which the answers lie to one side of the curve."""
        prices, which, sizes = np.unique(self.price, return_inverse=True, return_counts=True)
        means = np.bincount(which, self.z) / sizes
        spreads = np.maximum(np.sqrt(np.bincount(which, (self.z - means[which]) ** 2) / sizes), 1)
        excess = np.abs(means - np.clip(means, 0, np.bincount(which, self.lift) / sizes))
        p = 2 * special.ndtr(-excess * np.sqrt(sizes) / spreads)
        off = (p < _LEVEL / len(prices)) & (excess > _BIAS_IN_SDS)
        if not off.any():
            return
        sides = [
            f"{side} the curve at {_prices(prices[mask])}"
            for side, mask in (("above", off & (means > 0)), ("below", off & (means < 0)))
            if mask.any()
        ]
        curve = self.options.curve
        fixed = curve.has_k and not curve.shapes
        yield Finding(
            "misfit",
            "caution",
            f"The curve has the wrong shape: answers lie {', and '.join(sides)}, by up to "
            f"{np.abs(means[off]).max():.1f} residual SDs on average.",
            ("Estimate k with k='fit', or fit" if fixed else "Fit")
            + " another equation, and compare by AIC. See observed_vs_fitted().",
            f"Predictions, fitted curves, and typical and subjects' metrics. {_CALIBRATED}",
        )

    def spread(self) -> Iterator[Finding]:
        """Residuals that are wider in one third of the prices than in another."""
        ranks = pd.Series(self.price).rank().to_numpy()
        third = pd.factorize((3 * (ranks - 0.5) / len(ranks)).astype(int), sort=True)[0]
        size = np.abs(self.z - pd.Series(self.z).groupby(self.price).transform(_centre).to_numpy())
        size /= 2 * _PEAK - self.lift
        if third.max() == 0 or _anova(size, third)[0] > _LEVEL:
            return
        means = np.bincount(third, size) / np.bincount(third)
        if means.max() < _SPREAD_RATIO * means.min():
            return
        wide, narrow = (_span(self.price[third == i]) for i in (means.argmax(), means.argmin()))
        price = two_sides(self.options.formula)[1]
        price = price if price.isidentifier() or "(" in price else f"`{price}`"
        other = "model the zeros on the log scale (censor=0.5 or zeros='~ 1')"
        if self.options.curve.scale.is_log:
            other = "use equation='exponentiated'"
        yield Finding(
            "spread",
            "caution" if self.trusts_errors else "note",
            f"The residual spread changes with price: it is {means.max() / means.min():.1f} times "
            f"as large at {wide} as at {narrow}. The noisy prices get too much weight.",
            f"Let it change with sigma='~ np.log1p({price})', or {other}.{self.robust}",
            self.on_errors,
        )

    def tails(self) -> Iterator[Finding]:
        """More large residuals than a normal has, or single answers far beyond the rest."""
        size, n, chance = np.abs(self.z), len(self.z), 2 * special.ndtr(-_TAIL)
        far = int((size > _TAIL).sum())
        wild = np.flatnonzero(2 * special.ndtr(-size) < _LEVEL / n)
        worst = self.rows[np.argsort(-size)[: min(max(len(wild), 1), 3)]]
        labels = checks.listing(self.res.model.variables.frame.index[worst])
        rows = "is row" if len(worst) == 1 else "are rows"
        where = f"The farthest ({size.max():.1f} SDs) {rows} {labels}."
        if far > _TAIL_RATIO * n * chance and special.bdtrc(far - 1, n, chance) < _LEVEL:
            yield Finding(
                "heavy_tails",
                "caution" if self.trusts_errors else "note",
                f"The residuals have heavy tails: {far:,} lie beyond 3 SDs, where normal errors "
                f"would give about {n * chance:.{0 if n * chance > 2 else 1}f}. {where}",
                f"Look for slips of entry, and run screen().{self.robust} See plot('qq').",
                self.on_errors,
            )
        elif not set(self.rows[wild]) <= set(wild_rows(self.res.model)):
            yield Finding(
                "outlying_answers",
                "caution",
                f"The model cannot explain {counted(len(wild), 'answer')}. {where}",
                "Look for slips of entry, then refit without those rows and compare.",
                "Sigma, and the metrics of those answers' subjects.",
            )

    def subjects(self) -> Iterator[Finding]:
        """Subjects whose curves are far from the others', or whose answers are far from theirs."""
        model = self.res.model
        count, units = model.spec.n_units, model.units[self.rows]
        sizes = np.bincount(units, minlength=count)
        squares = np.bincount(units, self.z**2, count)
        noisy = np.where(sizes > 0, special.chdtrc(np.maximum(sizes, 1), squares), 1.0)
        fitted = FittedRows(self.res)
        mean = fitted.posterior()[0]
        # A posterior mean is nearer to zero than the effect itself, so this errs on the quiet side.
        chances = special.chdtrc(mean.shape[1], (mean**2).sum(axis=1)) * len(mean) / count
        if model.problem.mixture:
            # The curve of someone who may never buy is only what their zeros would need.
            chances[fitted.units[self.res._posterior.zero_kind[model.problem.series] > 0.5]] = 1.0
        extreme = np.ones(count)
        np.minimum.at(extreme, model.units[first_rows(fitted.units)], chances)
        groups = model.spec.blocks[0].groups
        labels = model.variables.frame[groups].iloc[first_rows(model.units)]
        clauses = []
        for p, extent, what in (
            (extreme, -extreme, "a curve far from the others'"),
            (noisy, squares / np.maximum(sizes, 1), "answers far from their own curve"),
        ):
            found = np.flatnonzero(p < _LEVEL / 2 / count)
            if len(found):
                found = found[np.argsort(-extent[found], kind="stable")]
                names = map(group_label, labels.iloc[found].itertuples(index=False, name=None))
                verb = "has" if len(found) == 1 else "have"
                clauses.append(
                    f"{counted(len(found), 'subject')} {verb} {what} "
                    f"({':'.join(groups)} {in_words(names, 6)})."
                )
        if clauses:
            yield Finding(
                "outlying_subjects",
                "note",
                " ".join(clauses),
                "Look at them with plot('subjects', subjects=[...]), run screen(), and report "
                "the fit with and without them.",
                "The SDs of the random effects, sigma, and those subjects' own metrics.",
            )

    def clustering(self) -> Iterator[Finding]:
        """In a pooled fit, a column that looks like a subject and whose residuals move together."""
        if self.res.cov_type == "cluster":
            return
        found = []
        for name, column in self.res.model.variables.source.items():
            if pd.api.types.infer_dtype(column) not in ("string", "integer", "categorical"):
                continue
            codes = pd.factorize(column.iloc[self.rows], use_na_sentinel=False)[0]
            runs = pd.Series(self.price).groupby(codes).nunique()
            if name not in self.res.model.variables.frame and len(runs) > 2 and runs.median() > 2:
                p, share = _anova(self.z, codes)
                if p < _LEVEL / 10 and share > _LEAST_CLUSTERING:
                    found.append((share, name))
        if found:
            share, name = max(found, key=lambda pair: pair[0])
            yield Finding(
                "dependence",
                "caution",
                f"This pooled fit treats every answer as independent, but {name!r} explains "
                f"{share:.0%} of the residual variance. Its standard errors are not to be trusted.",
                f"If that column marks the subjects, fit with re={name!r}, or with "
                f"cov_type='cluster', cov_kwds={{'groups': {name!r}}}.",
                "Every test and interval.",
            )

    def zeros(self, *, is_new: bool) -> Iterator[Finding]:
        """Prices with more or fewer zeros than studies simulated from the fit.

        Unless it `is_new`, a curve of the wrong shape has been reported, which has the same effect.
        """
        family = self.options.family
        if not family.has_zeros and not self.res.model.spec.counts.zeros:
            return
        found = ZeroCounts.of(self.res, self.seed)
        expected = found.simulated.mean(axis=0)
        gap = found.observed - expected
        # The extra half keeps a count of one or two, where hardly any are expected, from alarming.
        z = (np.abs(gap) - 0.5) / np.sqrt(found.simulated.var(axis=0) + 0.5)
        off = (2 * special.ndtr(-z) < _LEVEL / len(z)) & (np.abs(gap) > _ZERO_GAP * found.rows)
        if not off.any():
            return
        worst = np.argmax(np.abs(gap) / found.rows * off)
        yield Finding(
            "zeros",
            "caution" if is_new else "note",
            f"The model gets the share of zeros wrong at {_prices(found.price[off])}. At "
            f"{found.price[worst]:.4g} it is {found.observed[worst] / found.rows[worst]:.0%} in "
            f"the data and {expected[worst] / found.rows[worst]:.0%} in the model.",
            f"{family.advice_on_zeros} See plot('zeros').",
            f"Typical and subjects' breakpoints, and predicted chances of a zero. {_CALIBRATED}",
        )


def _anova(values: Array, codes: Array) -> tuple[float, float]:
    """The p-value for equal means in the groups, and the adjusted share of variance between."""
    sizes = np.bincount(codes)
    between, within = len(sizes) - 1, len(values) - len(sizes)
    total = values.var() * len(values)
    left = ((values - (np.bincount(codes, values) / sizes)[codes]) ** 2).sum()
    if within < 1 or left <= 0:
        return 1.0, 0.0
    ratio = max(total - left, 0) / between / (left / within)
    share = 1 - left / within / (total / (len(values) - 1))
    return float(special.fdtrc(between, within, ratio)), float(share)


def _centre(values: pd.Series) -> float:
    """The middle of one price's residuals, so that a wrong curve does not pass for spread."""
    return values.median() if len(values) >= 8 else 0.0


def _prices(prices: Array) -> str:
    return f"price{'s' * (len(prices) > 1)} {in_words((f'{price:.4g}' for price in prices), 7)}"


def _span(prices: Array) -> str:
    low, high = prices.min(), prices.max()
    return f"price {low:.4g}" if low == high else f"prices {low:.4g} to {high:.4g}"
