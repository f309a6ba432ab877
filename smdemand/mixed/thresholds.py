"""Where each unit's logistic part switches, which is what matters as its slope grows steep."""

import numpy as np

from smdemand.families.family import LogisticPart
from smdemand.integration.steps import Steps
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.sample import Sample
from smdemand.numerics.arrays import Array, constant_within, first_rows, padded, split_by

# With this many logits between neighbouring rows, a logistic part is already a step. Nested effects
# blur a step as a finite slope does, so there the two are alike sooner.
_STEP_LOGITS = (10.0, 6.0)
_SHARED_GAPS = 0.15  # Thresholds are nearly shared if their SD is this share of a gap between rows.
# Rules without cuts resolve an edge no narrower than one part in this of an SD.
_STEEPEST_SMOOTH = 20.0


class Thresholds:
    """For units that each have one threshold, the regressor's values that it may lie between."""

    def __init__(self, logistic: LogisticPart, units: Array, excused: Array) -> None:
        """`excused` marks events that a mixture within the unit can explain, at any threshold."""
        x, event, ambiguous = logistic.regressor, logistic.event, logistic.ambiguous
        last, first = np.full((2, units.max() + 1), [[-np.inf], [np.inf]])
        np.maximum.at(last, units[~event], x[~event])
        binding = event & ~(excused & np.isfinite(last)[units])
        np.minimum.at(first, units[binding], x[binding])
        self.can_be_sharp = ambiguous or bool((last < first).all())
        """Whether the limit of an infinite slope has a likelihood above zero."""
        low = last if ambiguous else np.minimum(last, first)
        high = np.full(len(last), np.inf) if ambiguous else np.maximum(last, first)
        rows = np.flatnonzero((x >= low[units]) & (x <= high[units]))
        rows = rows[first_rows(split_by(units[rows], x[rows, None]))]
        positions = padded(np.bincount(units[rows]), x[rows])

        self.centres = np.nanmean(positions[:, :2] if ambiguous else positions, axis=1)
        """Each unit's regressor is measured from here, so that a change of slope turns the
        logistic about the unit's own threshold and leaves its nodes in place."""
        unbound = ambiguous | (np.bincount(units, ~excused) == 0)
        limits = np.column_stack([np.where(unbound, np.inf, first), last])
        self.steps = Steps(0, 1, *(each - self.centres[:, None] for each in (positions, limits)))
        gaps = np.diff(positions[:, :2])
        self.typical_gap = float(np.nanmedian(gaps)) if np.isfinite(gaps).any() else 1.0


class Stepping:
    """Which levels resolve a sample's steps, and how near a search is to their sharp limit."""

    def __init__(self, sample: Sample) -> None:
        self.sample, logistic, levels = sample, sample.logistic, sample.nesting.levels
        self.part, self.slope = (logistic.part.name, logistic.slope.name) if logistic else ("", "")
        self.depths = self._resolving() if logistic else []
        """The levels, of the innermost two, whose units each have one threshold of their own."""
        found = {depth: self._of(depth) for depth in {*self.depths, len(levels) - 1} if self.depths}
        self.thresholds = found.get(len(levels) - 1)
        """Those of the innermost units."""
        self._sharp_depths = [depth for depth in self.depths if found[depth].can_be_sharp]
        self.limit = self.slope if self._sharp_depths else None
        """The slope, if the maximum could lie where that is infinite."""

    def _resolving(self) -> list[int]:
        nesting, found = self.sample.nesting, []
        for depth in range(len(nesting.levels))[:-3:-1]:
            weights = [nesting.weights(self.part, outer) for outer in range(depth + 1)]
            columns = np.hstack([self.sample.matrices[self.part], *weights])
            if not constant_within(columns, nesting.levels[depth].units).all():
                break
            if weights[-1].any(axis=1).all():
                found.append(depth)
            elif weights[-1].size:
                break
        return found

    def _of(self, depth: int) -> Thresholds:
        sample, units = self.sample, self.sample.nesting.levels[depth].units
        assert sample.logistic is not None
        inside = sample.mixture and not constant_within(sample.series, units)
        excused = sample.all_zero[sample.series] if inside else np.zeros(len(units), dtype=bool)
        return Thresholds(sample.logistic, units, excused)

    def inner_entries(self, layout: MixedLayout) -> Array:
        """The entries that are zero if inner groups share one sharp threshold, if they can."""
        found = [np.zeros(0, dtype=np.intp)]
        if layout.renamed and len(self._sharp_depths) > 1:
            for number, block in enumerate(layout.spec.blocks):
                is_inner = self.sample.nesting.depths(number) == self.depths[0]
                for row in np.flatnonzero(is_inner & (np.array(block.parts) == self.part)).tolist():
                    found.append(layout.entries[number][layout.covariances[number].zeroed_by(row)])
        return np.concatenate(found)

    def is_nearly_shared(self, layout: MixedLayout, theta: Array) -> bool:
        """Whether inner groups' thresholds differ, but so little that one can stand for them."""
        own = np.intersect1d(self.inner_entries(layout), layout.loadings_of(self.part))
        spread = np.linalg.norm(layout.scaling[own] @ theta)
        return bool(self.thresholds and 0 < spread < _SHARED_GAPS * self.thresholds.typical_gap)

    def steepness(self, layout: MixedLayout, theta: Array) -> float:
        """The logits between neighbouring rows, of a finite slope that has a sharp limit."""
        if layout.renamed or not (self.limit and self.thresholds):
            return 0.0
        slope = layout.scaling[layout.index[self.slope][0]] @ theta
        return float(slope * self.thresholds.typical_gap)

    def is_step(self, layout: MixedLayout, theta: Array, share: float = 1.0) -> bool:
        """Whether a finite slope has this share of one for which the sharp limit can stand."""
        is_nested = len(self.sample.nesting.levels) > 1
        return self.steepness(layout, theta) > share * _STEP_LOGITS[is_nested]

    def is_hidden(self, layout: MixedLayout, theta: Array) -> bool:
        """Whether the logistic part is a step in an effect whose rules have no cuts for it."""
        working, nesting, resolved, hidden = layout.transform @ theta, self.sample.nesting, 1.0, 0.0
        for number, block in enumerate(layout.spec.blocks if self.part else ()):
            factor = layout.covariances[number].factor(working[layout.entries[number]])
            variances = (factor**2).sum(axis=1) * (nesting.matrices[number] ** 2).mean(axis=0)
            variances *= np.array(block.parts) == self.part
            is_cut = np.isin(nesting.depths(number), self.depths)
            resolved, hidden = resolved + variances[is_cut].sum(), hidden + variances[~is_cut].sum()
        return bool(hidden > _STEEPEST_SMOOTH**2 * resolved)
