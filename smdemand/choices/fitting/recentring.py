"""Control variates for the derivatives of a simulated likelihood.

Where a person's choices tell much, the two terms of Louis's identity are large and nearly cancel,
which magnifies the error of the draws. Shifting their nodes along with the parameters leaves the
integral as it is, and the shift that follows their posterior removes most of both terms.
"""

import numpy as np

from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array


def corrections(
    utility: Utility,
    theta: Array,
    nodes: Array,
    root: Array,
    by_node: Array,
    scores: Array,
    complete: Array,
) -> tuple[Array, Array]:
    """What to add to some people's scores, and to their Hessian.

    `root`, `by_node` and `scores` are as in `Block.differentiate`. `complete` is each person's
    posterior mean of the Hessian of their choices, in the rows of the random coefficients' means.
    """
    factor, random, identity = utility.factor(theta), utility.random, np.eye(len(utility.random))
    weights = (root**2).sum(axis=1)[:, None, None]
    inverse = 1 / np.where(weights > 0, weights, 1.0)
    # A shift in the nodes does to utility what one in the means does, times the factor.
    by_node = by_node.swapaxes(0, 1)
    slopes = factor.T @ by_node[:, random] - nodes[:, : len(random)] * root[:, None]
    mean = slopes @ root[:, :, None]
    across = np.zeros((len(root), len(random), len(theta)))
    across[..., : utility.size] = factor.T @ complete
    within = across[..., random] @ factor - weights * identity
    across[:, utility.entries[1], utility.factor_slots] += scores[:, random[utility.entries[0]]]
    sizes, axes = np.linalg.eigh(np.nan_to_num(-within * inverse, posinf=0, neginf=0))
    shifts = axes / np.maximum(sizes, 1.0)[:, None] @ axes.swapaxes(1, 2) @ across * inverse
    # Each of these would be zero, were the integral exact.
    across += slopes @ by_node.swapaxes(1, 2) - mean * scores[:, None] * inverse
    within += slopes @ slopes.swapaxes(1, 2) - mean * mean.swapaxes(1, 2) * inverse
    half = shifts.reshape(-1, len(theta)).T @ (across + within @ shifts / 2).reshape(-1, len(theta))
    return (shifts * mean).sum(axis=1), half + half.T
