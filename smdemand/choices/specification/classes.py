"""The latent classes of a model: how many, who belongs to them, and what they share."""

from dataclasses import dataclass

import numpy as np

from smdemand.choices.specification.coding import Coding
from smdemand.core.design import DESIGN_SCHEMA, Design
from smdemand.core.schema import Schema
from smdemand.core.variables import Variables
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array

MOST_CLASSES = 30


@dataclass(frozen=True)
class Classes:
    """Two or more classes, with a multinomial logit for membership."""

    count: int
    membership: Design
    shared: list[str]
    """The coefficients and SDs that are the same in every class."""
    centres: Array
    """What is subtracted from the membership columns. It is 0 for the intercept."""
    sds: Array
    """What they are then divided by."""

    @classmethod
    def learn(cls, count: int, design: Design, people: Variables, shared: list[str]) -> Classes:
        """The classes, with the membership columns standardised over these people."""
        if len(people.frame) < 2 * count:
            raise ValueError(
                f"classes={count} needs at least {2 * count} people, and the data have "
                f"{len(people.frame)}. Use fewer classes."
            )
        columns = design.matrix(people.frame, people.context)[:, 1:]
        centres, sds = np.append(0.0, columns.mean(axis=0)), np.append(1.0, columns.std(axis=0))
        return cls(count, design, shared, centres, sds)

    def members(self, people: Variables) -> Array:
        """The standardised membership columns on these rows."""
        return (self.membership.matrix(people.frame, people.context) - self.centres) / self.sds


CLASSES_SCHEMA = Schema(Classes, "count shared centres sds", membership=DESIGN_SCHEMA)


def shared_names(given: list[str], coding: Coding, random: list[int], n_joint: int) -> list[str]:
    """The parameters that the option `shared` names. A random term brings its SD with it."""
    means: set[int] = set()
    sds: set[int] = set()
    plain = {name for column in coding.columns for name in (column.term, column.name)}
    for key in given:
        only_sd = key.startswith("sd_") and key not in plain
        found = set(coding.find("shared", key[3:] if only_sd else key))
        if only_sd and not found & set(random):
            raise ValueError(f"shared has {key!r}, but {key[3:]!r} is not in random=.")
        means |= set() if only_sd else found
        sds |= found & set(random)
    joint = set(random[:n_joint])
    if joint & sds and joint - sds:
        left = checks.listing(f"sd_{coding.names[j]}" for j in sorted(joint - sds))
        raise ValueError(
            f"Correlated coefficients must share all their SDs or none. Add {left} to shared=, or "
            "leave the shared ones out of correlated=."
        )
    if len(means) == len(coding.columns):
        raise ValueError("shared names every coefficient, so the classes would be alike. Free one.")
    names = coding.names
    return [names[j] for j in sorted(means)] + [f"sd_{names[j]}" for j in sorted(sds)]
