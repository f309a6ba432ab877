"""Whether two mixed fits can be compared, and whether one is a special case of the other."""

import numpy as np

from smdemand.core.hypotheses import Incomparable, NotNested
from smdemand.mixed.model import MixedModel
from smdemand.mixed.specification import Specification

_ROUND = "If the answers are whole numbers, rounding=1 makes any two models comparable."


def why_not_comparable(one: Specification, other: Specification) -> Incomparable | None:
    """Why two likelihoods are not of the same thing, or None if they are."""
    if (one.counts.rows, one.counts.digest) != (other.counts.rows, other.counts.digest):
        rule = ", with the same stop rule" * (one.counts.after_zero != other.counts.after_zero)
        sizes = f"{one.counts.rows:,} and {other.counts.rows:,}"
        return Incomparable(
            f"they use different rows ({sizes})", f"Fit both to the same rows{rule}."
        )
    if one.family.resolution != other.family.resolution:
        return Incomparable(
            "they differ in rounding or in its cap", "Give both the same rounding and cap."
        )
    if one.family.resolution:
        return None
    for own, theirs in ((one.curve, other.curve), (other.curve, one.curve)):
        if not own.scale.has_density and own.scale != theirs.scale:
            return Incomparable(f"the likelihood of {own.name!r} is on its own scale", _ROUND)
    if _as_probabilities(one) != _as_probabilities(other):
        return Incomparable(
            "some answers count as a density in one and as a probability in the other",
            f"Give both the same treatment of zeros and the same cap. {_ROUND}",
        )
    if (
        not one.family.has_zeros
        and (mixture := one.family.mixture or other.family.mixture)
        and one.family.mixture != other.family.mixture
    ):
        return Incomparable(
            "a series of zeros has a probability in one and a density in the other",
            f"Give both the part {mixture.name}=, or neither. {_ROUND}",
        )
    return None


def _as_probabilities(spec: Specification) -> tuple[int, int]:
    return spec.counts.zeros * spec.family.has_zeros, spec.counts.capped


def bounded_constraints(full: MixedModel, restricted: MixedModel) -> int:
    """How many of the restrictions put a parameter on its boundary. Raises if not nested."""
    ours, theirs = full.spec.family.settings, restricted.spec.family.settings
    differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    shapes = full.spec.curve.restrictions(restricted.spec.curve)
    reason = (
        f"they differ in {differing[0]}"
        if differing
        else shapes
        if isinstance(shapes, str)
        else None
    )
    if reason := reason or _terms_differ(full, restricted) or _series_differ(full, restricted):
        raise NotNested(reason)
    effects, pairs = _random_terms(full)
    fewer_effects, fewer_pairs = _random_terms(restricted)
    if not (fewer_effects <= effects and fewer_pairs <= pairs):
        raise NotNested("it has a random effect or a correlation that this one lacks")
    no_mixture = bool(full.spec.family.mixture) and not restricted.spec.family.mixture
    return len(effects - fewer_effects) + shapes + no_mixture


def _terms_differ(full: MixedModel, restricted: MixedModel) -> str | None:
    for part, design in restricted.spec.designs.items():
        if part not in full.spec.designs:
            return f"it has the part {part}, which this one lacks"
        if set(design.names) <= set(full.spec.designs[part].names):
            continue
        # Other names can still span the same columns, as age does within a spline of age.
        if full.has_data and restricted.has_data and np.array_equal(full.endog, restricted.endog):
            big, small = full.problem.matrices[part], restricted.problem.matrices[part]
            if np.allclose(big @ np.linalg.lstsq(big, small, rcond=None)[0], small, atol=1e-8):
                continue
        return f"its {part}={design.formula!r} has terms that this one lacks"
    return None


def _series_differ(*models: MixedModel) -> str | None:
    if not all(model.has_data and model.spec.family.mixture for model in models):
        return None
    one, other = (len(model.problem.all_zero) for model in models)
    if one == other:
        return None
    return f"it has {other:,} series and this one has {one:,}, which series= can make the same"


def _random_terms(model: MixedModel) -> tuple[set, set]:
    effects: set[tuple] = set()
    pairs: set[frozenset] = set()
    for block in model.spec.blocks:
        named = [(frozenset(block.groups), name) for name in block.covariance().effects]
        effects.update(named)
        pairs.update(frozenset([a, b]) for a in named for b in named if a != b and block.correlated)
    return effects, pairs
