"""The likelihood of latent classes: a mixture, over classes, of one class's likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from smdemand.choices.fitting.person_likelihood import ChoiceLikelihood, Grouped
from smdemand.choices.specification.layout import ChoiceLayout
from smdemand.numerics.arrays import Array
from smdemand.numerics.likelihood import Evaluation, Likelihood


@dataclass(frozen=True)
class MixtureLikelihood(Likelihood):
    """Each person belongs to one class in all their tasks. `one.anchor` is a whole `theta`."""

    one: ChoiceLikelihood
    layout: ChoiceLayout

    @cached_property
    def _classes(self) -> list[ChoiceLikelihood]:
        one = self.one
        return [
            replace(
                one,
                anchor=None if one.anchor is None else one.anchor[places],
                modes=None if one.modes is None else {},
            )
            for places in self.layout.places
        ]

    @property
    def _weights(self) -> Array:
        return self.one.tasks.weights[self.one.tasks.first_task]

    def posterior(self, theta: Array) -> tuple[Array, Array]:
        """Each person's unweighted log-likelihood, and their probability of each class."""
        joint = self.layout.log_priors(theta, self.one.tasks.members)
        for number, own in enumerate(theta[self.layout.places]):
            joint[:, number] += self._classes[number](own, derivatives=False).values / self._weights
        values = special.logsumexp(joint, axis=1)
        return values, np.exp(joint - values[:, None])

    def joint_scores(self, theta: Array) -> Array:
        """Classes by people by parameters: the gradient of the log probability of being in the
        class and making the person's choices."""
        scores = prior_scores(self.layout, theta, self.one.tasks.members)
        for number, places in enumerate(self.layout.places):
            own = self._classes[number](theta[places]).derivatives()[0]
            scores[number][:, places] = own / self._weights[:, None]
        return scores

    def __call__(
        self, theta: Array, *, derivatives: bool = True, weights: Array | None = None
    ) -> Evaluation:
        layout, members = self.layout, self.one.tasks.members
        weights = np.ones(len(members)) if weights is None else weights
        with np.errstate(all="ignore"):
            values, posterior = self.posterior(theta)
        total = weights * self._weights
        if not derivatives:
            return Evaluation(total * values)
        # By Louis's identity: the mean of each class's Hessian, and the variance of its score.
        hessian, scores = np.zeros((len(theta),) * 2), np.zeros((len(members), len(theta)))
        priors, groups = np.exp(layout.log_priors(theta, members)), None
        for number, joint in enumerate(prior_scores(layout, theta, members)):
            places, share = layout.places[number], posterior[:, number]
            hessian -= (joint.T * (total * priors[:, number])) @ joint
            found = self._classes[number](theta[places], weights=weights * share)
            own, curvature = found.derivatives()
            hessian[np.ix_(places, places)] += curvature
            groups = np.zeros((len(found.groups), *hessian.shape)) if groups is None else groups
            groups[:, places[:, None], places] += found.groups
            share = total * share
            joint[:, places] = own / np.where(share > 0, share, 1.0)[:, None]
            hessian += (joint.T * share) @ joint
            scores += joint * share[:, None]
        hessian -= scores.T / np.where(total > 0, total, 1.0) @ scores
        return Grouped(total * values, scores, hessian, groups=groups)


def prior_scores(layout: ChoiceLayout, theta: Array, members: Array) -> Array:
    """Classes by people by parameters: the gradient of `layout.log_priors`."""
    priors = np.exp(layout.log_priors(theta, members))
    scores = np.zeros((layout.n_classes, len(members), len(theta)))
    gaps = np.eye(layout.n_classes)[:, None, 1:] - priors[:, 1:]
    scores[..., layout.member_slots] = gaps[..., None] * members[:, None]
    return scores
