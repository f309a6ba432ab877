"""What each alternative in the data was like. Valuations hold attributes at these values."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from smdemand.choices.data.choice_sets import MOST_LABELS, ChoiceSets
from smdemand.choices.specification.structure import Specification
from smdemand.core.schema import Schema


@dataclass(frozen=True)
class Alternative:
    """One label of the model's `alt`, other than an opt-out."""

    label: Any
    identity: dict[str, Any]
    """Its level of each attribute that only tells alternatives apart, such as a dummy for it."""
    means: dict[str, float]
    """The mean of each quantity. It is NaN for one that the alternative lacks."""
    ranges: dict[str, list[float]]
    """The least and the greatest value of each quantity."""


@dataclass(frozen=True)
class Alternatives:
    """The labelled alternatives, and each quantity's range over all of them."""

    each: list[Alternative]
    ranges: dict[str, list[float]]

    @classmethod
    def of(cls, spec: Specification, sets: ChoiceSets | None) -> Alternatives:
        """From the data; or, for a file that was saved without this, as much as `spec` tells."""
        attributes = {name: each for name, each in spec.summaries.items() if each.attribute}
        quantities = [name for name, each in attributes.items() if not each.levels]
        if sets is None:
            levels = attributes[spec.alt].levels if spec.alt in attributes else []
            each = [Alternative(level, {str(spec.alt): level}, {}, {}) for level in levels]
            steps = {name: attributes[name].steps for name in quantities}
            return cls(each, {name: [own[0], own[-1]] for name, own in steps.items() if own})
        frame = sets.frame.loc[~sets.outside, list(attributes)]
        numbers = frame[quantities].astype(float)
        if spec.alt is None:
            return cls([], _ranges(numbers))
        codes, labels = pd.factorize(sets.labels(spec.alt)[~sets.outside], sort=True)
        if len(labels) > MOST_LABELS:
            return cls([], _ranges(numbers))
        factors = frame.drop(columns=quantities).groupby(codes)
        counts, first = factors.nunique(), factors.first()
        identities = {name: first[name].tolist() for name in counts if (counts[name] == 1).all()}
        each = [
            Alternative(
                label,
                {n: own[k] for n, own in identities.items()},
                dict(rows.mean()),
                _ranges(rows),
            )
            for label, (k, rows) in zip(labels.tolist(), numbers.groupby(codes), strict=True)
        ]
        return cls(each, _ranges(numbers))


ALTERNATIVES_SCHEMA = Schema(
    Alternatives, "ranges", each=[Schema(Alternative, "label identity means ranges")]
)


def _ranges(numbers: pd.DataFrame) -> dict[str, list[float]]:
    return {name: [float(values.min()), float(values.max())] for name, values in numbers.items()}
