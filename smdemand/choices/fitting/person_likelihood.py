"""The likelihood, integrated on nodes that are centred on each person's posterior.

Scores and the Hessian are posterior moments over the same nodes (Louis 1982). A latent variable is
itself a node, so the structural coefficients act only through its normal density.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smdemand.choices.data.panel import Panel, Tasks
from smdemand.choices.fitting import placement
from smdemand.choices.fitting.integration_rule import Rule, Sampler
from smdemand.choices.fitting.logit import Logit, odds
from smdemand.choices.fitting.recentring import corrections
from smdemand.choices.specification.indicators import Indicator, Measured, indicator_slots
from smdemand.choices.specification.utility import Utility
from smdemand.numerics.arrays import Array
from smdemand.numerics.likelihood import Evaluation, Likelihood
from smdemand.numerics.newton import Iterate, covariance_root, maximize_each, solve
from smdemand.numerics.process import one_blas_thread
from smdemand.numerics.threads import in_threads

_KEPT_ODDS = 4_000_000  # A block with more odds than this computes them again for its derivatives.
_GROUPS = 16  # The most groups of people in a `Grouped` evaluation.
_WIDE_LOGNORMAL = 0.5  # A log-normal with a larger SD on the log scale bends the posterior.
# The search for posterior modes
_MODE_TOLERANCE = 1e-9  # It ends at this squared Newton step, in posterior SDs.
_MODE_RADIUS = 2.5  # The longest first step, in prior SDs.
_MODE_STEPS = 60  # The most steps.
_MODE_NOISE = 1e-9  # A loss of log density that may be only rounding.


@dataclass(frozen=True)
class Grouped(Evaluation):
    """An evaluation whose Hessian is also given for groups of people, as their draws make it."""

    groups: Any = None


@dataclass(frozen=True)
class ChoiceLikelihood(Likelihood):
    """The log-likelihood of each person's choices and answers, times their sampling weight."""

    utility: Utility
    indicators: Sequence[Indicator]
    tasks: Tasks
    rule: Rule
    anchor: Array | None = None
    """The parameters that the nodes are placed for. By default they follow `theta`."""
    n_jobs: int = 1
    precision: Any = np.float64
    """The type of the work that grows with rows times nodes. Sums over people are always double."""
    tick: Callable[[], Any] = lambda: None
    """Called as each panel is done, so that a long evaluation can show progress."""
    grouped: bool = False
    """Whether an evaluation keeps the Hessian of each group of people."""
    modes: dict[tuple[Panel, int | None], Array] | None = None
    """Where a search keeps the last posterior modes, to start the next ones from."""

    @property
    def slots(self) -> list[slice]:
        """Where each indicator's parameters stand in `theta`."""
        return indicator_slots(self.utility, self.indicators)

    def __call__(
        self, theta: Array, *, derivatives: bool = True, weights: Array | None = None
    ) -> Grouped:
        tasks, by_task = self.tasks, not self.utility.dimension
        weights = np.ones(len(tasks.n_tasks)) if weights is None else weights
        weights = weights[tasks.person] if by_task else weights
        panels, sampler = tasks.panels(self.utility.dimension), self.rule.sampler(len(weights))
        values: Array = np.empty(len(weights))
        scores: Array = np.empty((len(weights), len(theta) * derivatives))

        def integrate(panel: Panel) -> Array:
            hessians = np.zeros((min(n_groups, len(panel.people)), len(theta), len(theta)))
            with np.errstate(all="ignore"):
                integrand = Integrand(self, panel, theta, weights[panel.people])
                guide = integrand if self.anchor is None else Integrand(self, panel, self.anchor)
                count = 0
                for block in integrand.blocks(guide, sampler, derivatives):
                    values[block.people] = block.loglike * integrand.weights[block.some]
                    if derivatives:
                        scores[block.people], _, hessian = block.differentiate(recentred)
                        hessians[count % len(hessians)] += hessian
                    count += 1
                    del block  # Otherwise two blocks would be in memory at once.
            return hessians[:count]

        n_groups = _GROUPS if self.grouped else 1
        # On fixed nodes, the derivatives must be those of the values.
        recentred = self.rule.simulated and self.anchor is None and len(self.utility.random) > 0
        groups, done = np.zeros((n_groups, len(theta), len(theta))), 0
        with one_blas_thread():
            for parts in in_threads(integrate, panels, self.n_jobs):
                groups[(done + np.arange(len(parts))) % n_groups] += parts
                done += len(parts)
                self.tick()
        if len(values) > len(tasks.n_tasks):
            values, scores = (np.add.reduceat(v, tasks.first_task) for v in (values, scores))
        return (
            Grouped(values, scores, groups.sum(axis=0), groups=groups)
            if derivatives
            else Grouped(values)
        )

    def posteriors(self, theta: Array, derivatives: bool = False) -> Iterator[Block]:
        """Everyone's nodes and posterior weights, a block of people at a time."""
        sampler = self.rule.sampler(len(self.tasks.n_tasks))
        for panel in self.tasks.panels(self.utility.dimension):
            integrand = Integrand(self, panel, theta)
            yield from integrand.blocks(integrand, sampler, derivatives)


class Integrand:
    """One panel's joint density at one value of the parameters."""

    def __init__(
        self, likelihood: ChoiceLikelihood, panel: Panel, theta: Array, weights: Array | float = 1.0
    ) -> None:
        self.likelihood, self.panel, self.theta = likelihood, panel, theta
        self.utility, self.slots = likelihood.utility, likelihood.slots
        self.weights = panel.weights * weights
        self.logit = Logit(self.utility, panel, theta)
        self.means = self.utility.node_means(theta, panel.covariates)

    def besides_choices(
        self, some: Array | slice, nodes: Array
    ) -> tuple[Array, Array, list[Measured]]:
        """The log-density of the nodes and answers; the nodes less their means; each indicator."""
        offsets = nodes - self.means[some, :, None]
        loglike = -0.5 * np.einsum("ndr,ndr->nr", offsets, offsets)
        latent, measured = nodes[:, len(self.utility.random) :], []
        indicators, answers = self.likelihood.indicators, self.panel.answers[some].T
        for indicator, own, given in zip(indicators, self.slots, answers, strict=False):
            measured.append(indicator.at(self.theta[own], given, latent[:, indicator.latent]))
            loglike += measured[-1].loglike
        return loglike, offsets, measured

    def _newton_step(self, some: Array, point: Array, held: int | None) -> Iterate:
        """The log posterior at one point per person, with a positive definite curvature.

        The step leaves the node `held` as it is.
        """
        utility, loadings, nodes = self.utility, self.logit.loadings[some], point.T[:, :, None]
        dimension, n_random = utility.dimension, len(utility.random)
        features = utility.features(self.theta, nodes)
        found = odds(loadings, features)
        loglike, offsets, measured = self.besides_choices(some, nodes)
        shares, slopes = found.others / found.total[:, None], loadings[..., 1 : 1 + dimension]
        curvature = np.tile(np.eye(dimension), (len(nodes), 1, 1))
        if not utility.is_linear:
            moves = utility.node_slopes(self.theta)
            first = np.einsum("dfg,ng->nfd", moves, features[..., 0])
            slopes = loadings @ first[:, None]
            curvature += np.tensordot((loadings * shares).sum(axis=(1, 2)), moves, (1, 1)) @ first
        weighted = slopes * shares
        by_task = weighted.sum(axis=1)
        flat = (len(nodes), -1, dimension)
        curvature += weighted.reshape(flat).transpose(0, 2, 1) @ slopes.reshape(flat)
        curvature -= by_task.transpose(0, 2, 1) @ by_task
        gradient = -offsets[..., 0] - by_task.sum(axis=1)
        for indicator, each in zip(self.likelihood.indicators, measured, strict=True):
            slope, information = each.in_latent()
            k = n_random + indicator.latent
            gradient[:, k] += slope[:, 0]
            curvature[:, k, k] += information[:, 0]
        if held is not None:
            gradient[:, held] = curvature[:, held] = curvature[:, :, held] = 0.0
            curvature[:, held, held] = 1.0
        if (utility.lognormal != held).any():
            # The log posterior need not be concave, so it is given at least the prior's curvature.
            sizes, axes = np.linalg.eigh(np.nan_to_num(curvature, posinf=0, neginf=0))
            curvature = axes * np.maximum(sizes, 1.0)[:, None] @ axes.transpose(0, 2, 1)
        # The reversals make the root upper triangular. Another root would move a saved fit's nodes.
        root = covariance_root(curvature.T[::-1, ::-1], 1.0)[::-1, ::-1]
        step, value = solve(root, gradient.T), (loglike + found.loglike)[:, 0]
        return Iterate(point, value, step, (step * gradient.T).sum(axis=0), (root,))

    def _bending_node(self) -> int | None:
        """The node, if any, on which the others' posterior depends too much for a straight line.

        It is that of a random numeraire, or under a lattice that of a widely spread log-normal.
        """
        utility = self.utility
        if len(numeraire := np.flatnonzero(utility.random == utility.numeraire)):
            return int(numeraire[0])
        if self.likelihood.rule.method != "lattice" or utility.dimension == 1:
            return None
        spreads = np.abs(utility.factor(self.theta)[utility.lognormal]).max(axis=0, initial=0)
        return int(spreads.argmax()) if spreads.max(initial=0) > _WIDE_LOGNORMAL else None

    def place_points(self) -> placement.Placement:
        """What moves a rule's points to each person's posterior."""
        n_people, dimension = self.means.shape
        if not dimension:
            return placement.at_modes(self.means, np.zeros((n_people, 0, 0)))
        price = self._bending_node()
        people = np.repeat(np.arange(n_people), 1 if price is None else len(placement.LEVELS))
        start = self.means[people].T
        if price is not None:
            start[price] = np.tile(placement.LEVELS, n_people)
        last = {} if self.likelihood.modes is None else self.likelihood.modes
        found = maximize_each(
            lambda some, point: self._newton_step(people[some], point, price),
            last.get((self.panel, price), start),
            tolerance=_MODE_TOLERANCE,
            radius=_MODE_RADIUS,
            maxiter=_MODE_STEPS,
            noise=_MODE_NOISE,
        )
        if np.isfinite(found.value).all():
            last[self.panel, price] = found.point
        parts = found.point.T, found.extras[0].transpose(2, 0, 1).copy(), found.value
        if price is None:
            return placement.at_modes(*parts[:2])
        by_level = (part.reshape(n_people, -1, *part.shape[1:]) for part in parts)
        return placement.along_price(price, *by_level)

    def blocks(self, guide: Integrand, sampler: Sampler, derivatives: bool) -> Iterator[Block]:
        """The panel's people, a few at a time, on nodes that suit `guide`."""
        place = guide.place_points()
        likelihood = self.likelihood
        most = (
            -(-len(likelihood.tasks.n_tasks) // _GROUPS) if likelihood.grouped else len(self.means)
        )
        for some in self.logit.blocks(likelihood.rule.n_nodes, most):
            points, log_weights = sampler(self.panel.people[some], likelihood.precision)
            nodes, log_volumes = place(some, points)
            yield Block(self, some, nodes, log_weights + log_volumes, derivatives)


class Block:
    """A few people's nodes, with their log-likelihoods and posterior weights."""

    def __init__(
        self, integrand: Integrand, some: slice, nodes: Array, log_weights: Array, derivatives: bool
    ) -> None:
        self.integrand, self.some, self.nodes = integrand, some, nodes
        self.people = integrand.panel.people[some]
        logit, precision = integrand.logit, integrand.likelihood.precision
        features = integrand.utility.features(integrand.theta, nodes, derivatives=derivatives)
        self.features = features.astype(precision, copy=False)
        joint, self._offsets, self._measured = integrand.besides_choices(some, nodes)
        joint += log_weights
        keep = derivatives and joint.size * integrand.panel.real[0].size <= _KEPT_ODDS
        self._loadings, self._tiles = logit.loadings[some].astype(precision, copy=False), []
        for few, part in logit.tiles(joint.shape, derivatives):
            found = odds(self._loadings[few], self.features[few, :, part])
            joint[few, part] += found.loglike
            self._tiles.append((few, part, found if keep else None))
        top = joint.max(axis=1, keepdims=True)
        joint -= top
        self.weights = np.exp(joint, out=joint)
        total = self.weights.sum(axis=1, keepdims=True)
        self.weights /= total
        self.loglike = (top + np.log(total))[:, 0]

    def differentiate(self, recentred: bool = False) -> tuple[Array, Array, Array]:
        """The scores by person and by node, and the Hessian.

        Those by node are parameters by people by nodes, times the square roots of the weights.
        """
        integrand, some = self.integrand, self.some
        utility, logit, theta = integrand.utility, integrand.logit, integrand.theta
        by_person, covariates = integrand.weights[some], integrand.panel.covariates[some]
        root = np.sqrt(self.weights * by_person[:, None])
        by_node, hessian = np.zeros((len(theta), *root.shape)), np.zeros((len(theta),) * 2)
        flat, merge, size = by_node.reshape(len(by_node), -1), utility.merge, utility.size
        slopes, moments, between = self._choice_slopes(root, recentred)
        np.matmul(-merge, slopes.reshape(len(slopes), -1), out=flat[:size])
        complete = merge @ (between - logit.products(moments, some, len(between))) @ merge.T
        complete -= logit.second_derivatives(moments, some, len(between))
        hessian[:size, :size] = complete.sum(axis=0)
        if len(slots := utility.structural_slots):
            residuals = self._offsets[:, len(utility.random) :].transpose(1, 0, 2) * root
            by_node[slots] = residuals[utility.structural] * covariates.T[:, :, None]
            same = np.equal.outer(utility.structural, utility.structural)
            hessian[np.ix_(slots, slots)] -= same * (covariates.T * by_person @ covariates)
        for own, measured in zip(integrand.slots, self._measured, strict=True):
            hessian[own, own] += measured.differentiate(root, by_node[own])
        scores = np.einsum("pnr,nr->np", by_node, root)
        if utility.dimension:
            hessian += flat @ flat.T - scores.T / np.where(by_person, by_person, 1) @ scores
        if recentred:
            parts = self.nodes, root, by_node, scores, complete[:, utility.random]
            in_scores, in_hessian = corrections(utility, theta, *parts)
            return scores + in_scores, by_node, hessian + in_hessian
        return scores, by_node, hessian

    def posterior_slopes(self) -> Array:
        """People by nodes by parameters: the gradient of each posterior weight."""
        scores, by_node, _ = self.differentiate()
        weights = self.integrand.weights[self.some, None]
        slopes = (by_node * np.sqrt(self.weights / weights)).transpose(1, 2, 0)
        return slopes - self.weights[:, :, None] * (scores / weights)[:, None]

    def _choice_slopes(self, root: Array, by_person: bool) -> tuple[Array, Array, Array]:
        """Each node's slopes by direction; each row's moments, as `Utilities` takes them; and the
        sum over tasks and nodes of the products of mean slopes, for each person or for all."""
        logit, precision = self.integrand.logit, self.integrand.likelihood.precision
        slopes, root = (a.astype(precision, copy=False) for a in (logit.slopes[self.some], root))
        size, count = slopes.shape[-1], self.features.shape[1]
        moments = np.zeros((*slopes.shape[:-1], count * (count + 1) // 2))
        result = np.empty((size, *root.shape))
        between = np.zeros((len(root) if by_person else 1, size, size))
        for few, part, kept in self._tiles:
            features, weights = self.features[few, :, part], root[few, None, part]
            found = kept or odds(self._loadings[few], features)
            shares = found.others
            shares *= (weights / found.total)[:, None]
            people, _, nodes = features.shape
            products = np.empty((people, moments.shape[-1], nodes), precision)
            weighted, start = features * weights, 0
            for f in range(count):
                end = start + count - f
                np.multiply(features[:, f:], weighted[:, f, None], out=products[:, start:end])
                start = end
            sums = shares.reshape(people, -1, nodes) @ products.transpose(0, 2, 1)
            moments[few] += sums.reshape(moments[few].shape)
            by_task = logit.task_slopes(slopes[few], shares, features)
            flat = by_task.reshape(len(by_task), people if by_person else 1, -1).swapaxes(0, 1)
            between[few if by_person else slice(1)] += (flat @ flat.swapaxes(1, 2))[:, :size, :size]
            result[:, few, part] = by_task[:size].sum(axis=2)
        return result, moments, between
