"""One class's probabilities and consumer surplus, averaged over tastes, with their gradients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from smdemand.choices.data.panel import Panel, Tasks
from smdemand.choices.fitting.integration_rule import population_nodes
from smdemand.choices.fitting.logit import Logit, Utilities, odds
from smdemand.choices.fitting.nested import Nested, Tree
from smdemand.choices.fitting.person_likelihood import Block
from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array

type Piece = tuple[Array, Array]
"""Rows, and for each its value followed by any gradient."""


class Tastes(NamedTuple):
    """Some of a panel's people, with nodes to average over."""

    logit: Logit
    some: slice
    nodes: Array
    weights: Array
    weight_slopes: Array | None = None
    """The gradients of the weights, if those depend on the parameters."""


def population(
    utility: Utility, theta: Array, tasks: Tasks, typical: bool, gradient: bool
) -> Iterator[Tastes]:
    """Everyone, on the nodes of the population. With `gradient`, those are fewer."""
    # A structural coefficient moves utility as a shift in its latent variable does.
    utility = replace(utility, latent_shifts=True) if len(utility.structural) else utility
    points, weights = population_nodes(utility.dimension, rough=gradient)
    if typical:
        points, weights = np.zeros((utility.dimension, 1)), np.ones(1)
    for panel in tasks.panels(utility.dimension):
        logit, means = Logit(utility, panel, theta), utility.node_means(theta, panel.covariates)
        for some in logit.blocks(len(weights)):
            nodes = means[some, :, None] + points
            yield Tastes(logit, some, nodes, np.broadcast_to(weights, (len(nodes), len(weights))))


def conditional(
    posteriors: Iterator[Block], tasks: Tasks, in_new: Array, gradient: bool
) -> Iterator[Tastes]:
    """Fitted people, on their posteriors. `in_new` is each one's number in `tasks`, or -1."""
    for block in posteriors:
        if (wanted := in_new[block.people] >= 0).any():
            panel, integrand = Panel(tasks, in_new[block.people[wanted]]), block.integrand
            slopes = block.posterior_slopes()[wanted] if gradient else None
            logit = Logit(integrand.utility, panel, integrand.theta)
            yield Tastes(logit, slice(None), block.nodes[wanted], block.weights[wanted], slopes)


def probabilities(tastes: Tastes, gradient: bool) -> Piece:
    """Each row's probability."""
    logit, some, nodes, weights, weight_slopes = tastes
    utility, loadings, panel = logit.utility, logit.loadings[some], logit.panel
    features = utility.features(logit.theta, nodes, derivatives=gradient)
    people, width, length, _ = loadings.shape
    result = np.zeros((people, 1 + width, length, 1 + len(logit.theta) * gradient))
    by_direction = np.zeros((people, width, length, len(utility.directions.slot) * gradient))
    for few, part in logit.tiles(weights.shape, gradient):
        own, weight = features[few, :, part], weights[few, part]
        found = odds(loadings[few], own)
        inverse = np.reciprocal(found.total, out=found.total)
        result[few, 0, :, :1] += (inverse * np.exp(-found.top)) @ weight[:, :, None]
        shares = np.multiply(found.others, inverse[:, None], out=found.others)
        result[few, 1:, :, :1] += _sum_over_nodes(shares, weight[:, :, None])
        if gradient:
            slopes = logit.slopes[some][few]
            moments = _sum_over_nodes(shares, (own * weight[:, None]).transpose(0, 2, 1))
            by_task = logit.task_slopes(slopes, shares, own)[: slopes.shape[-1]]
            rivals = (shares * weight[:, None, None]).swapaxes(1, 2) @ by_task.transpose(1, 2, 3, 0)
            by_direction[few] += slopes * moments[..., utility.directions.feature]
            by_direction[few] -= rivals.swapaxes(1, 2)
        if weight_slopes is not None:
            result[few, 1:, :, 1:] += _sum_over_nodes(shares, weight_slopes[few, part])
    if gradient:
        _add_slopes(result[:, 1:, :, 1:], by_direction, tastes)
        result[:, 0, :, 1:] = -result[:, 1:, :, 1:].sum(axis=1)
    real = np.concatenate([panel.real_tasks[some, None], panel.real[some]], axis=1)
    return np.concatenate([panel.base[some, None], panel.rows[some]], axis=1)[real], result[real]


def surplus(tastes: Tastes, gradient: bool, x: Array, money: Array) -> Piece:
    """Each task's log-sum over the marginal utility of money, on its base row.

    `money` holds, for each row of `x`, the change in the columns that one unit less of price makes.
    """
    logit, some, nodes, weights, _ = tastes
    utility, panel, base = logit.utility, logit.panel, logit.panel.base[some]
    # The panel holds only differences from the base row, so its own utility is a further row.
    more = Utilities(utility, np.stack([x[base], money[base]], 1), panel.logs[some], logit.theta)
    features = utility.features(logit.theta, nodes, derivatives=gradient)
    result = np.zeros((len(base), 1, base.shape[1], 1 + len(logit.theta) * gradient))
    moments = np.zeros((len(base), panel.real.shape[1] + 2, base.shape[1], features.shape[1]))
    for few, part in logit.tiles(weights.shape, gradient):
        own, weight = features[few, :, part], weights[few, part]
        found = odds(logit.loadings[some][few], own)
        level, marginal = (more.loadings[few] @ own[:, None, : utility.n_features]).swapaxes(0, 1)
        values = (level + found.top + np.log(found.total)) / marginal
        result[few, 0, :, :1] += values @ weight[:, :, None]
        if gradient:
            parts = [found.others / found.total[:, None], np.ones_like(values), -values]
            slopes = np.concatenate([parts[0], np.stack(parts[1:], 1)], 1) / marginal[:, None]
            moments[few] += _sum_over_nodes(slopes, (own * weight[:, None]).transpose(0, 2, 1))
    if gradient:
        by_row = np.concatenate([logit.slopes[some], more.slopes], axis=1)
        by_row *= moments[..., utility.directions.feature]
        _add_slopes(result[..., 1:], by_row.sum(axis=1, keepdims=True), tastes)
    return base[panel.real_tasks[some]], result[:, 0][panel.real_tasks[some]]


def nested(
    utility: Utility, theta: Array, tasks: Tasks, gradient: bool, money: Array | None
) -> Piece:
    """`probabilities` in a nested logit; or with `money`, `surplus`."""
    tree = Nested(utility, Tree(tasks), theta)
    if money is None:
        values = np.exp(tree.log_probability)[:, None]
        slopes = [values * tree.log_slopes(slice(None))] if gradient else []
        return np.arange(len(values)), np.hstack([values, *slopes])
    marginal = Utilities(utility, money[tasks.base], tasks.logs, theta)
    values = tree.logsum[:, None] / marginal.loadings
    if not gradient:
        return tasks.base, values
    change = tree.logsum_slopes.copy()
    change[:, : utility.size] -= values * (marginal.slopes @ utility.merge.T)
    return tasks.base, np.hstack([values, change / marginal.loadings])


def _add_slopes(gradient: Array, by_direction: Array, tastes: Tastes) -> None:
    """Add slopes by direction to a gradient in `theta`. Both start with people, rows and tasks."""
    utility, flat = tastes.logit.utility, by_direction.reshape(-1, by_direction.shape[-1])
    merged = (flat @ utility.merge.T).reshape(*by_direction.shape[:-1], -1)
    gradient[..., : utility.size] += merged[..., : utility.size]
    if utility.latent_shifts:
        covariates = tastes.logit.panel.covariates[tastes.some, None, None]
        shifts = merged[..., utility.size + utility.structural]
        gradient[..., utility.structural_slots] += shifts * covariates


def _sum_over_nodes(shares: Array, weights: Array) -> Array:
    flat = shares.reshape(len(shares), -1, shares.shape[-1])
    return (flat @ weights).reshape(*shares.shape[:-1], -1)
