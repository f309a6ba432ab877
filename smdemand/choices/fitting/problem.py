"""A choice model's specification together with its data and its integration rule."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.data.panel import Tasks
from smdemand.choices.fitting.integration_rule import Rule
from smdemand.choices.fitting.mixture import MixtureLikelihood
from smdemand.choices.fitting.nested import NestedLikelihood
from smdemand.choices.fitting.person_likelihood import ChoiceLikelihood
from smdemand.choices.specification.alternatives import Alternatives
from smdemand.choices.specification.layout import ChoiceLayout
from smdemand.choices.specification.sample_summary import SampleSummary
from smdemand.core.model import unless_removed
from smdemand.numerics.likelihood import Likelihood


class Problem:
    """What fitting and forecasting need of a model. After `remove_data` only summaries remain."""

    def __init__(
        self,
        layout: ChoiceLayout,
        rule: Rule,
        context: Mapping[str, Any],
        sets: ChoiceSets | None,
        tasks: Tasks | None = None,
    ) -> None:
        self.layout, self.spec, self.rule, self.context = layout, layout.spec, rule, dict(context)
        self._sets = sets
        self._tasks = None if sets is None else tasks or self.spec.tasks(sets, observed=True)
        self.starts = [1, 1]
        """How many starts of the fit reached its maximum, and how many there were."""
        self.needs_errors = True
        """False for a refit whose standard errors nobody reads."""

    @property
    def has_data(self) -> bool:
        """Whether the fitted rows are still here."""
        return self._sets is not None

    @property
    def sets(self) -> ChoiceSets:
        """The fitted rows, as tasks and people."""
        return unless_removed(self._sets)

    @property
    def tasks(self) -> Tasks:
        """The fitted rows, as numbers."""
        return unless_removed(self._tasks)

    @property
    def n_tasks(self) -> int:
        """The number of tasks."""
        return len(self.sets.sizes) if self.has_data else self.sample.n_tasks

    @cached_property
    def sample(self) -> SampleSummary:
        """Totals over the data."""
        return SampleSummary.of(self.spec, self.sets, self.tasks)

    @cached_property
    def alternatives(self) -> Alternatives:
        """What the alternatives in the data were like."""
        return Alternatives.of(self.spec, self._sets)

    @cached_property
    def _centred_tasks(self) -> Tasks:
        if not self.spec.structural:
            return self.tasks
        return replace(self.tasks, covariates=self.tasks.covariates - self.spec.centring.centres)

    def one_class(self, *, centred: bool, **settings: Any) -> ChoiceLikelihood:
        """The logit likelihood of one class. `settings` are further fields of it."""
        tasks, spec = self._centred_tasks if centred else self.tasks, self.spec
        settings = {"rule": self.rule} | settings
        return ChoiceLikelihood(spec.utility, spec.indicators, tasks.stages, **settings)

    def likelihood(self, *, centred: bool, **settings: Any) -> Likelihood:
        """The likelihood of the fitted rows, in `theta` or else in `layout.uncentred` values."""
        if self.spec.nests:
            return NestedLikelihood(self.spec.utility, self.tasks)
        one = self.one_class(centred=centred, **settings)
        return MixtureLikelihood(one, self.layout) if self.spec.classes else one

    def mixture(self) -> MixtureLikelihood:
        """The likelihood as a mixture over its classes, in `layout.uncentred` values."""
        return MixtureLikelihood(self.one_class(centred=False), self.layout)

    def choice_sets(self, new: Any = None) -> ChoiceSets:
        """New data as choice sets, or else the fitted data."""
        return self.sets if new is None else self.spec.new_sets(new, self.context)
