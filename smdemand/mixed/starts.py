"""Starting values: a rough curve for each series, regressed on the designs."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from smdemand.curves.scan import RATE_STEP, Binned, Scan
from smdemand.families.family import LogisticPart
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.sample import Sample
from smdemand.mixed.series import after_first
from smdemand.numerics import jets
from smdemand.numerics.arrays import Array, first_rows, split_by

# The least SD that an effect starts with, in its part's own size; then those of a logistic part's
# log-odds and of its threshold.
_LEAST_SD, _LEAST_LOG_ODDS_SD, _LEAST_THRESHOLD_SD = 0.1, 1.5, 0.3
# The largest SD of the log-odds at the start. A finite maximum is then met before the sharp limit.
_MOST_LOG_ODDS_SD = 5.0
# Correlations start at this share of the rough curves', and slopes at this share of their SD.
_CORRELATION_SHARE, _SLOPE_SHARE = 0.9, 0.7
_EM_STEPS, _LOGISTIC_STEPS = 4, 10


class Starts:
    """Each series' rough curve, at the best of the `shapes`: working values for the curve's own."""

    def __init__(self, sample: Sample, shapes: Sequence[Sequence[float]] | None = None) -> None:
        self.sample, spec, curve = sample, sample.spec, sample.spec.curve
        self.series = series = _series(sample)
        y = spec.family.stand_ins(sample.y)
        usable = ~np.isnan(y) & ~(sample.all_zero[sample.series] if sample.mixture else np.False_)
        if curve.falls and curve.scale.is_log:
            # Later stand-ins for censored answers would look like a floor.
            zero = spec.family.is_zero(sample.y)
            usable &= ~(zero & after_first(zero, series, sample.x))
        data = Binned(series[usable], series.max() + 1, sample.x[usable], curve.scale.of(y[usable]))
        self._buying = ~sample.all_zero[sample.series] if sample.mixture else np.ones(len(y), bool)
        self._seen = np.bincount(series, self._buying) > 0
        shared = bool(spec.blocks) and curve.parts[-1].name not in spec.varying
        tried = {
            tuple(each): curve.scan(data, each)
            for each in shapes or product(*(shape.starts for shape in curve.shapes))
        }

        def least_squares(scan: Scan) -> float:
            return scan.squares.sum(axis=0).min() if shared else scan.squares.min(axis=1).sum()

        self.shapes = min(tried, key=lambda each: least_squares(tried[each]))
        scan, n_rows, n_fitted = tried[self.shapes], len(data.y), len(curve.parts) * len(data.total)
        # Series so short that each is fitted exactly say nothing of the size of the errors.
        least = (0.1 if n_rows <= n_fitted else 1e-4) * data.y.var()
        variance = max(least_squares(scan) / max(n_rows - n_fitted, n_rows / 4), least, 1e-12)
        self.sigma, self._scan = float(np.sqrt(variance)), scan
        squares = (
            np.broadcast_to(scan.squares.sum(axis=0), scan.squares.shape)
            if shared
            else scan.squares
        )
        self._weights = _posterior(scan.grid, squares / (2 * variance))
        sizes = curve.sizes(data, scan.predictors(self._weights))
        self.sizes = {part.name: size for part, size in zip(curve.parts, sizes, strict=True)}
        """A change in each part's predictor that moves the curve by about its own size."""

    def theta(self, layout: MixedLayout, rate_shift: float | None = None) -> Array:
        """The start. With `rate_shift`, every series has one rate, this far from the usual one."""
        sample, curve, weights = self.sample, layout.spec.curve, self._weights
        if rate_shift is not None:
            grid = self._scan.grid
            nearest = np.abs(grid - (weights @ grid).mean() - rate_shift).argmin()
            weights = np.broadcast_to(1.0 * (grid == grid[nearest]), weights.shape)
        working, residuals = np.zeros(layout.size), {}
        targets = dict(zip(self.sizes, self._scan.predictors(weights), strict=True))
        targets["sigma"] = np.full(len(weights), np.log(self.sigma))
        least = {part: _LEAST_SD * size for part, size in self.sizes.items()}
        if logistic := sample.logistic:
            part, slope = logistic.part.name, layout.index[logistic.slope.name]
            if part in layout.renamed:
                least[part], targets[part], working[slope] = (
                    _LEAST_THRESHOLD_SD,
                    self._thresholds(logistic),
                    1.0,
                )
            else:
                least[part] = _LEAST_LOG_ODDS_SD
                working[np.append(layout.index[part], slope)], residuals[part] = self._logistic(
                    logistic
                )
        for part, target in targets.items():
            index, matrix = layout.index[part], sample.matrices[part]
            scaling = layout.scaling[np.ix_(index, index)]
            scaled = matrix @ scaling * np.where(self._buying, 1.0, 1e-3)[:, None]
            solution = np.linalg.lstsq(
                scaled.T @ scaled,
                target[self.series] * np.where(self._buying, 1.0, 1e-3) @ scaled,
                rcond=None,
            )
            working[index] = scaling @ solution[0]
            residuals[part] = target - matrix[first_rows(self.series)] @ working[index]
        if sample.mixture:
            working[layout.index[sample.mixture.name]] = sample.mixture_start
        for shape, value in zip(curve.shapes, self.shapes, strict=True):
            working[layout.index[shape.name]] = value
        for number, (entries, covariance) in enumerate(
            zip(layout.entries, layout.covariances, strict=True)
        ):
            working[entries] = self._factor(number, residuals, least)[covariance.entries]
        return np.linalg.solve(layout.scaling, working)

    def _factor(
        self, number: int, residuals: Mapping[str, Array], least: Mapping[str, float]
    ) -> Array:
        """The series' covariance, shared among the blocks. Slopes start small and uncorrelated."""
        blocks, matrix = self.sample.spec.blocks, self.sample.nesting.matrices[number]
        block, intercept = blocks[number], (matrix == 1).all(axis=0)
        deviations = np.array([residuals[part] for part in block.parts])[:, self._seen]
        cov = deviations @ deviations.T / deviations.shape[1]
        kept = _CORRELATION_SHARE * block.correlated * np.outer(intercept, intercept)
        cov *= np.where(np.eye(len(cov)), 1.0, kept)
        cov += np.diag([least[part] ** 2 for part in block.parts])
        size = np.where(intercept, 1.0, _SLOPE_SHARE / np.abs(matrix).max(axis=0))
        return size[:, None] * np.linalg.cholesky(cov / len(blocks))

    def _logistic(self, logistic: LogisticPart) -> tuple[Array, Array]:
        """The part's coefficients and each series' effect, by penalised quasi-likelihood."""
        name, series = logistic.part.name, self.series
        matrix = np.column_stack([self.sample.matrices[name], logistic.regressor]).T.copy()
        ridge, varies = 0.2 * matrix @ matrix.T / matrix.shape[1], name in self.sample.spec.varying
        coefficients, effects = np.zeros(len(matrix)), np.zeros(series.max() + 1)
        precision = 0.25 if varies else 1e9
        for _ in range(_LOGISTIC_STEPS):
            chance = 1 / (1 + jets.exp(-coefficients @ matrix - effects[series]))
            miss, weighted = self._buying * np.array(
                [logistic.event - chance, chance * (1 - chance)]
            )
            curvature = np.bincount(series, weighted) + precision
            own = (np.bincount(series, miss) - precision * effects) / curvature
            crossed = np.array([np.bincount(series, row * weighted) for row in matrix])
            information = matrix * weighted @ matrix.T - crossed / curvature @ crossed.T + ridge
            step = np.linalg.solve(
                information, matrix @ miss - crossed @ own - ridge @ coefficients
            )
            coefficients += step
            effects += np.clip(own - step @ crossed / curvature, -3, 3)
            if varies:
                precision = max(1 / np.mean(effects**2 + 1 / curvature), _MOST_LOG_ODDS_SD**-2)
        return coefficients, effects

    def _thresholds(self, logistic: LogisticPart) -> Array:
        """Just above each series' last row without the event."""
        x, before = logistic.regressor, ~logistic.event
        last = np.full(self.series.max() + 1, x.min())
        np.maximum.at(last, self.series[before], x[before])
        return last + 0.2


def _series(sample: Sample) -> Array:
    """The innermost groups, split by the curve's covariates unless that leaves too few rows."""
    series = sample.innermost if sample.spec.blocks else np.zeros_like(sample.units)
    for part in sample.spec.curve.parts:
        finer = split_by(series, sample.matrices[part.name])
        series = finer if finer.max() < len(series) / 3 else series
    return series


def _posterior(grid: Array, deviance: Array) -> Array:
    """Weights over the grid after a few steps of EM for a normal log rate.

    This shrinks the series that are flat, or all zeros, toward the others.
    """
    centre, sd = grid.mean(), 3.0
    for _ in range(_EM_STEPS):
        log_weight = -deviance - ((grid - centre) / sd) ** 2 / 2
        weights = jets.exp(log_weight - log_weight.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        centre = (weights @ grid).mean()
        sd = np.sqrt((weights @ (grid - centre) ** 2).mean() + RATE_STEP**2)
    return weights
