"""The parameters of a whole choice model: those of each class, and of membership."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from smdemand.choices.specification.class_layout import ClassLayout
from smdemand.choices.specification.structure import Specification
from smdemand.core.parameters import Layout, Parameter
from smdemand.numerics.arrays import Array

MOST_PARAMETERS = 1000


class ChoiceLayout(Layout):
    """Each class's own parameters, then those that all share, then those of membership.

    A model without classes has one class, which shares everything.
    """

    def __init__(self, spec: Specification) -> None:
        self.spec, self.one = spec, ClassLayout(spec)
        classes, each = spec.classes, self.one.parameters
        self.n_classes = classes.count if classes else 1
        own = np.flatnonzero(~self._shared())
        shared = np.delete(np.arange(len(each)), own)
        numbers = range(1, self.n_classes + 1)
        parameters = [_in_class(each[i], number) for number in numbers for i in own]
        self.places = np.empty((self.n_classes, len(each)), dtype=np.intp)
        """For each class, where its parameters stand in `theta`."""
        self.places[:, own] = np.arange(len(parameters)).reshape(self.n_classes, -1)
        self.places[:, shared] = len(parameters) + np.arange(len(shared))
        parameters += [each[i] for i in shared]
        width = len(classes.sds) if classes else 1
        slots = len(parameters) + np.arange((self.n_classes - 1) * width)
        self.member_slots = slots.reshape(-1, width)
        """For each class but the first, where its membership coefficients stand."""
        self.parameters = parameters + self._membership()
        self._check()

    def _shared(self) -> Array:
        """Which of one class's parameters are the same in every class."""
        classes, parameters = self.spec.classes, self.one.parameters
        if not classes:
            return np.ones(len(parameters), dtype=bool)
        shared = np.isin([parameter.name for parameter in parameters], classes.shared)
        shared[self.one.utility.multiplier_slots] = True
        for covariance, own in self.one.covariances:
            shared[own] |= covariance.correlated and shared[own.start]
        return shared

    def _membership(self) -> list[Parameter]:
        if not self.spec.classes:
            return []
        design, parts = self.spec.classes.membership, ("membership",)
        terms = {j: term for term, columns in design.terms.items() for j in columns}
        # A term is tested over all the classes at once, which is free of the reference class.
        return [
            Parameter(f"membership{c}_{n}", term=f"membership_{terms[j]}", parts=parts, column=n)
            for c in range(2, self.n_classes + 1)
            for j, n in enumerate(design.names)
        ]

    def _check(self) -> None:
        name, count = Counter(parameter.name for parameter in self.parameters).most_common(1)[0]
        if count > 1:
            raise ValueError(f"Two parameters would be called {name!r}. Rename a column.")
        if len(self.parameters) > MOST_PARAMETERS:
            raise ValueError(
                f"The model has {len(self.parameters):,} parameters; the limit is "
                f"{MOST_PARAMETERS:,}. Use fewer terms, classes or correlations."
            )

    def assemble(self, by_class: Array | list[Array], membership: Array) -> Array:
        """One vector from each class's values, and from those of classes 2 and up in membership."""
        result = np.empty(len(self.parameters))
        result[self.places], result[self.member_slots] = by_class, membership
        return result

    def to_params(self, theta: Array) -> Array:
        membership = theta[self.member_slots]
        if classes := self.spec.classes:
            membership = membership / classes.sds
            membership[:, 0] -= membership @ classes.centres
        return self.assemble([self.one.to_params(own) for own in theta[self.places]], membership)

    def to_theta(self, params: Array) -> Array:
        by_class = [self.one.to_theta(own) for own in params[self.places]]
        return self.assemble(by_class, self._standardised(params[self.member_slots]))

    def uncentred(self, params: Array) -> Array:
        """`theta` with the latent variables at their own origin, which suits any data."""
        by_class = [self.one.uncentred(own) for own in params[self.places]]
        return self.assemble(by_class, self._standardised(params[self.member_slots]))

    def _standardised(self, membership: Array) -> Array:
        if classes := self.spec.classes:
            membership[:, 0] += membership @ classes.centres
            membership *= classes.sds
        return membership

    def log_priors(self, theta: Array, members: Array) -> Array:
        """People by classes: the log probability of each class, given the covariates alone."""
        index = np.column_stack([np.zeros(len(members)), members @ theta[self.member_slots].T])
        return special.log_softmax(index, axis=1)

    def reordered(self, theta: Array, order: Array) -> Array:
        """The same model, with the classes in this order."""
        membership = np.vstack([np.zeros(self.member_slots.shape[1]), theta[self.member_slots]])
        return self.assemble(
            theta[self.places[order]], membership[order[1:]] - membership[order[0]]
        )

    def oriented(self, theta: Array, held: Mapping[str, float]) -> Array:
        """The same model, with the signs that `ClassLayout.oriented` gives."""
        by_class = [self.one.oriented(own, held) for own in theta[self.places]]
        return self.assemble(by_class, theta[self.member_slots])

    @property
    def lower(self) -> Array:
        """The least value of each entry of `theta`."""
        lower = np.full(len(self.parameters), -np.inf)
        lower[self.places[:, self.one.nest_slots]] = 0.0
        return lower

    @property
    def pivots(self) -> tuple[Array, Array]:
        """The slots of the Cholesky factors' entries, and of their columns' diagonal entries."""
        utility = self.one.utility
        diagonal = utility.factor_slots[utility.entries[0] == utility.entries[1]]
        slots = utility.factor_slots, diagonal[utility.entries[1]]
        return self.places[:, slots[0]].ravel(), self.places[:, slots[1]].ravel()

    def zeroed_by(self, name: str) -> Array:
        place = [parameter.name for parameter in self.parameters].index(name)
        number, slot = np.argwhere(self.places == place)[0].tolist()
        for covariance, own in self.one.covariances:
            if own.start <= slot < own.stop:
                return self.places[number, own.start + covariance.zeroed_by(slot - own.start)]
        raise ValueError(
            f"constraints holds {name} at 0, where it has no density. Hold it above 0."
        )

    def boundary(self, theta: Array, held: Mapping[str, float]) -> tuple[Array, list[str]]:
        """Which parameters are on a boundary, and what to say of those that are not held there."""
        at_bound, facts = np.zeros(len(theta), dtype=bool), []
        for number, places in enumerate(self.places, 1):
            at_bound[places], found = self.one.boundary(theta[places])
            facts += [fact + f" in class {number}" * (self.n_classes > 1) for fact in found]
        params = self.to_params(theta)
        for i in np.flatnonzero(at_bound).tolist():
            name, kind = self.parameters[i].name, self.parameters[i].kind
            # The correlations of an effect that does not vary are 0, and need no word.
            if name not in held and (params[i] or kind != "correlation"):
                value = {"positive": "zero", "fraction": "1"}.get(kind, f"{params[i]:+.0f}")
                facts.append(f"{name} is {value}")
        return at_bound, facts


def _in_class(parameter: Parameter, number: int) -> Parameter:
    term = parameter.term and f"class{number}_{parameter.term}"
    return replace(parameter, name=f"class{number}_{parameter.name}", term=term)
