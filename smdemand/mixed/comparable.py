"""Parameters in forms that stay finite and continuous at a model's limits."""

from dataclasses import replace

import numpy as np

from smdemand.core.parameters import Parameter
from smdemand.mixed.layout import MixedLayout
from smdemand.mixed.specification import Specification
from smdemand.numerics.arrays import Array


def comparable(
    layout: MixedLayout, params: Array, *, starred: bool = False
) -> dict[Parameter, float]:
    """`params`, with forms added that hold at the limits, and without any that change meaning.

    A shape that can be infinite gets its inverse. A part that absorbs one gets its starred form,
    which `starred` asks for even if the shape is fixed. A logistic part gets its limit's form.
    """
    spec, values = layout.spec, dict(zip(layout.parameters, params, strict=True))
    shapes = layout.unpack(params).shapes
    if starred or any(shape.absorbed_by for shape in spec.curve.shapes):
        ratio = spec.curve.starred_ratio([shapes[shape.name] for shape in spec.curve.shapes])
        for parameter, weight in rescaled_by_shapes(layout).items() if ratio is not None else ():
            at_limit = any(
                name in layout.limits for name in spec.shapes if spec.shapes[name].absorbed_by
            )
            value = values.pop(parameter) if at_limit else values[parameter]
            is_log = spec.curve.parts[-1].is_log
            values[starred_form(parameter)] = float(
                value + weight * np.log(ratio) if is_log else value * ratio
            )
        for name, value in spec.curve.absorbed(shapes).items():
            values[Parameter(f"inverse_{name}", "positive", role="inverse", column=name)] = (
                1 / value
            )
    for name, shape in spec.shapes.items():
        if shape.slope_of in spec.varying:
            values |= _thresholds(layout, params, name, str(shape.slope_of))
    return values


def rescaled_by_shapes(layout: MixedLayout) -> dict[Parameter, float]:
    """The parameters that multiplying the curve's last part would move, each with its weight."""
    spec, part = layout.spec, layout.spec.curve.parts[-1]
    if not part.is_log:
        return {p: 1.0 for p in layout.parameters if p.parts == (part.name,)}
    weights = () if spec.rate_intercept is None else spec.rate_intercept
    own = zip(layout.index[part.name], weights, strict=False)
    return {layout.all_parameters[i]: weight for i, weight in own if abs(weight) > 1e-9}


def starred_form(parameter: Parameter) -> Parameter:
    """The parameter for a part's starred form, such as alpha_star_Intercept."""
    part = parameter.parts[0]
    return replace(parameter, name=parameter.name.replace(part, f"{part}_star", 1), role="starred")


def units_of(spec: Specification, parameter: Parameter) -> str:
    """What a parameter's numbers are in. Two fits' values can be compared only if this agrees."""
    shapes = spec.shapes | spec.curve.absorbable
    if not parameter.parts:
        shape = shapes.get(parameter.column or parameter.name)
        return shape.units if shape else ""
    return ", ".join(
        filter(None, dict.fromkeys(spec.parts[part].units for part in parameter.parts))
    )


def _thresholds(
    layout: MixedLayout, params: Array, slope: str, part: str
) -> dict[Parameter, float]:
    inverse = Parameter("inverse_slope", "positive", role="inverse", parts=(part,))
    if slope in layout.limits:
        return {inverse: 0.0}
    limit = MixedLayout(layout.spec, [*layout.limits, slope])
    working = layout.scaling @ layout.to_theta(params)
    steepness = working[layout.index[slope][0]]
    working[layout.of_part(part)] /= -steepness
    both = zip(limit.parameters, limit.to_params(working), strict=True)
    return {p: value for p, value in both if part in p.parts} | {inverse: 1 / steepness}
