"""The nests of a nested logit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

type Nests = dict[str, list[Any]]
"""The labels of each nest's alternatives."""


def nest_codes(nests: Nests, labels: pd.Series) -> Array:
    """Each row's nest, or -1 for an alternative that stands alone."""
    codes, distinct = pd.factorize(labels)
    numbers = {label: k for k, members in enumerate(nests.values()) for label in members}
    return np.array([numbers.get(label, -1) for label in distinct], dtype=np.intp)[codes]


def learn_nests(given: Any, alt: str | None, sets: ChoiceSets) -> Nests:
    """The option `nests`, checked against the data."""
    if given is None:
        return {}
    example = "{'transit': ['bus', 'rail']}"
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and pd.api.types.is_list_like(own) for name, own in given.items()
    ):
        raise TypeError(f"nests must be a dict such as {example}, not {given!r:.80}.")
    if alt is None:
        raise ValueError("nests needs the column that labels the alternatives. Name it with alt=.")
    labels, nests = sets.labels(alt), {name: list(own) for name, own in given.items()}
    known, seen = labels.unique().tolist(), []
    for name, label in ((name, label) for name, own in nests.items() for label in own):
        if label not in known:
            raise ValueError(
                f"nests[{name!r}] has {label!r}, which is not a label in {alt!r}. "
                f"{checks.suggestion(label, known)}"
            )
        if label in seen:
            raise ValueError(f"nests has {label!r} twice. An alternative can be in only one nest.")
        seen.append(label)
    codes = nest_codes(nests, labels)
    for k, name in enumerate(nests):
        sizes = np.bincount(sets.task, codes == k)
        if sizes.max() < 2:
            raise ValueError(
                f"No task offers two alternatives of nests[{name!r}], so its lambda has no effect. "
                "Leave it out: an alternative that is in no nest stands alone."
            )
        if not ((sizes > 0) & (sizes < sets.sizes)).any():
            raise ValueError(
                f"No task offers nests[{name!r}] beside another alternative, so its lambda would "
                "only rescale the coefficients. Take an alternative out of it."
            )
    return nests
