"""The parameters of a mixed model: coefficients and shapes, then covariances, then sigma.

`params` are reported. The working vector has Cholesky factors, log sigma and each shape's working
value. `theta`, which is optimised, is the working vector with each design's columns orthogonal.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from smdemand.core.components import Limit, Part, Shape
from smdemand.core.parameters import Layout, Parameter
from smdemand.mixed.specification import Specification
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Unpacked:
    """`params` by role, in a form that is the same at any limit."""

    coefficients: dict[str, Array]
    """By part."""
    shapes: dict[str, float]
    factors: list[Array]
    """Each block's effects are its factor times standard normals."""

    @property
    def factor(self) -> Array:
        """The factors of all the blocks as one."""
        return linalg.block_diag(*self.factors)


class MixedLayout(Layout):
    """The shapes named in `limits` are infinite. `scaling` takes `theta` to the working vector."""

    def __init__(
        self, spec: Specification, limits: Iterable[str] = (), scaling: Array | None = None
    ) -> None:
        self.spec = spec
        self.limits: dict[str, Limit] = {
            name: shape.limit
            for name, shape in spec.shapes.items()
            if name in limits and shape.limit
        }
        self.renamed: dict[str, Part] = {
            str(spec.shapes[name].slope_of): limit.part
            for name, limit in self.limits.items()
            if limit.part
        }
        """What stands for each part that diverges at a limit."""
        names = {name: part.name for name, part in self.renamed.items()}
        self.covariances = [block.covariance(names) for block in spec.blocks]
        self.plain_sigma = spec.designs["sigma"].names == ["Intercept"]
        self.all_parameters: list[Parameter] = []
        self.index: dict[str, Array] = {}
        """The entries of each part's coefficients, and of each shape."""
        for part in spec.options.random_parts:
            self._add_part(part)
            self._add_shapes(shape for shape in spec.family.shapes if shape.slope_of == part)
        self._add_shapes(spec.curve.shapes)
        if mixture := spec.family.mixture:
            self._add_part(mixture.name)
        self.entries = [self._add_covariance(number) for number in range(len(spec.blocks))]
        self._add_part("sigma")
        self.size = len(self.all_parameters)
        self.reported = np.ones(self.size, dtype=bool)
        self.reported[[self.index[name][0] for name in self.limits]] = False
        self.parameters = [self.all_parameters[i] for i in np.flatnonzero(self.reported)]
        self.scaling = np.eye(self.size) if scaling is None else scaling

    def at(self, limits: Iterable[str]) -> MixedLayout:
        """The layout with the same scaling, at other limits."""
        return MixedLayout(self.spec, list(limits), self.scaling)

    def of_part(self, part: str) -> Array:
        """The entries in a part's units: its coefficients and its effects' loadings."""
        return np.concatenate([self.index[part], self.loadings_of(part)])

    def loadings_of(self, part: str) -> Array:
        """The entries of the factors that give a part's random effects."""
        blocks = zip(self.spec.blocks, self.covariances, self.entries, strict=True)
        found = [entries[np.array(b.parts)[c.entries[0]] == part] for b, c, entries in blocks]
        return np.concatenate([np.zeros(0, dtype=np.intp), *found])

    def zeroed_by(self, name: str) -> Array:
        place = [parameter.name for parameter in self.all_parameters].index(name)
        blocks = zip(self.covariances, self.entries, strict=True)
        return next(own[each.zeroed_by(place - own[0])] for each, own in blocks if place in own)

    @property
    def multipliers(self) -> Array:
        """What undoes a limit's division of a part by minus its slope."""
        multipliers = np.ones(self.size)
        for name, limit in self.limits.items():
            if part := self.spec.shapes[name].slope_of:
                multipliers[self.of_part(part)] = -limit.value
                multipliers[self.index[name]] = limit.value
        return multipliers

    @property
    def transform(self) -> Array:
        """From `theta` to the parameters of the likelihood."""
        return self.multipliers[:, None] * self.scaling

    def to_params(self, theta: Array) -> Array:
        full = self.scaling @ theta
        for shape, place in self._finite_shapes():
            self._absorb(full, shape, full[place])
            full[place] = shape.natural(full[place])
        for covariance, entries in zip(self.covariances, self.entries, strict=True):
            full[entries] = covariance.to_params(full[entries])
        if self.plain_sigma:
            full[self.index["sigma"]] = np.exp(full[self.index["sigma"]])
        return full[self.reported]

    def to_theta(self, params: Array) -> Array:
        full = self._with_factors(params)
        for shape, place in self._finite_shapes():
            self._absorb(full, shape, shape.gain(full[place]))
            full[place] = shape.working(full[place])
        return np.linalg.solve(self.scaling, full)

    def unpack(self, params: Array) -> Unpacked:
        """`params` by role."""
        full = self._with_factors(params) * self.multipliers
        shapes = {name: float(full[self.index[name][0]]) for name in self.spec.shapes}
        blocks = zip(self.covariances, self.entries, strict=True)
        return Unpacked(
            {part: full[self.index[part]] for part in self.spec.designs},
            shapes | {name: limit.value for name, limit in self.limits.items()},
            [covariance.factor(full[entries]) for covariance, entries in blocks],
        )

    def boundaries(self, params: Array) -> tuple[Array, list[str]]:
        """Which parameters of the covariances are on a boundary, and clauses that say so."""
        full, at_bound, facts = self._with_factors(params), np.zeros(self.size, dtype=bool), []
        for covariance, entries in zip(self.covariances, self.entries, strict=True):
            at_bound[entries], found = covariance.boundary(full[entries])
            facts += found
        return at_bound[self.reported], facts

    def _finite_shapes(self) -> list[tuple[Shape, int]]:
        shapes = self.spec.shapes.items()
        return [(shape, self.index[name][0]) for name, shape in shapes if name not in self.limits]

    def _absorb(self, full: Array, shape: Shape, factor: float) -> None:
        """Multiply the parameter of the part that absorbs this shape."""
        if (part := shape.absorbed_by) and self.spec.parts[part].is_log:
            full[self.index[part]] += special.xlogy(self.spec.rate_intercept, factor)
        elif part:
            full[self.of_part(part)] *= factor

    def _with_factors(self, params: Array) -> Array:
        """Every entry, with factors and log sigma, but with the shapes as they are reported."""
        for parameter, value in zip(self.parameters, params, strict=True):
            if parameter.role == "shape" and parameter.kind == "positive" and not value > 0:
                raise ValueError(f"params has {parameter.name} = {value}; it must be above 0.")
        full = np.zeros(self.size)
        full[self.reported] = params
        for name, limit in self.limits.items():
            full[self.index[name]] = bool(limit.part)
        for covariance, entries in zip(self.covariances, self.entries, strict=True):
            full[entries] = covariance.to_theta(full[entries])
        if self.plain_sigma:
            full[self.index["sigma"]] = np.log(full[self.index["sigma"]])
        return full

    def _add(self, parameters: list[Parameter]) -> Array:
        self.all_parameters += parameters
        return np.arange(len(self.all_parameters) - len(parameters), len(self.all_parameters))

    def _add_part(self, part: str) -> None:
        design, between = self.spec.designs[part], self.spec.between_df[part]
        term = {column: name for name, columns in design.terms.items() for column in columns}

        def label(name: str) -> str:
            if part in self.renamed:
                return self.renamed[part].name + f"_{name}" * (name != "Intercept")
            return f"{part}_{name}"

        parameters = [
            Parameter(label(name), "real", label(term[i]), between, parts=(part,), column=name)
            for i, name in enumerate(design.names)
        ]
        if part == "sigma" and self.plain_sigma:
            parameters = [Parameter("sigma", "positive", None, between, "shape", (part,))]
        self.index[part] = self._add(parameters)

    def _add_shapes(self, shapes: Iterable[Shape]) -> None:
        for shape in shapes:
            name, part = shape.name, shape.slope_of
            between = self.spec.between_df[part or "shapes"]
            own = Parameter(
                name, shape.kind, part and name, between, "shape", (part,) if part else ()
            )
            self.index[name] = self._add([own])

    def _add_covariance(self, number: int) -> Array:
        parts, covariance = self.spec.blocks[number].parts, self.covariances[number]
        between = max(self.spec.between_df[part] for part in parts)
        owners: list[tuple[str, ...]] = [(part,) for part in parts]
        owners += [(parts[i], parts[j]) for i, j in zip(*covariance.pairs, strict=True)]
        both = zip(covariance.parameters(), owners, strict=True)
        return self._add([replace(p, between_df=between, parts=own) for p, own in both])
