"""The model and results of `regress`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from smdemand.consumption.outcomes.equations import FAMILIES
from smdemand.core import storage
from smdemand.core.design import DESIGN_SCHEMA, Design
from smdemand.core.hypotheses import Incomparable
from smdemand.core.model import Model, unless_removed
from smdemand.core.parameters import Layout, Parameter
from smdemand.core.prediction import Prediction
from smdemand.core.results import Results
from smdemand.core.schema import Schema
from smdemand.core.variables import Variables, as_frame
from smdemand.numerics.arrays import Array

_KINDS = {"gaussian": "real", "binomial": "probability", "poisson": "positive"}
_FAMILY_LABELS = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}


class Coefficients(Layout):
    """A coefficient for each column of a design. `scaling` takes `theta` to them."""

    def __init__(self, design: Design, scaling: Array | None = None) -> None:
        term = {column: name for name, columns in design.terms.items() for column in columns}
        names = design.names
        self.parameters = [
            Parameter(name, term=term[i], column=name) for i, name in enumerate(names)
        ]
        self.scaling = np.eye(len(names)) if scaling is None else scaling

    def to_params(self, theta: Array) -> Array:
        return self.scaling @ theta

    def to_theta(self, params: Array) -> Array:
        return np.linalg.solve(self.scaling, params)


@dataclass(frozen=True)
class Description:
    """What a regression was of. It holds nothing about any subject."""

    formula: str
    outcome: str
    family: str
    design: Design
    nobs: int
    digest: str
    """Tells whether two regressions are of the same outcomes."""
    facts: list[tuple[str, str]]


_SCHEMA = Schema(Description, "formula outcome family nobs digest facts", design=DESIGN_SCHEMA)


class OutcomeResults(Results):
    """An outcome regressed on the subjects' demand, as `regress` returns it.

    It has the estimates, tests and summaries of any other fit. `llf`, `aic` and `bic` are those of
    the working family at each subject's fitted mean.
    """

    title = "Regression on Demand"
    model: OutcomeModel

    @property
    def nobs(self) -> int:
        """The number of subjects in the regression."""
        return self.model.description.nobs

    @property
    def fittedvalues(self) -> pd.Series:
        """Each subject's expected outcome, given their answers and covariates."""
        return self.model.subjects["fitted"].dropna().rename(None)

    @property
    def resid(self) -> pd.Series:
        """The outcome less `fittedvalues`."""
        return -self.fittedvalues + self.model.endog

    @property
    def left_out(self) -> pd.Series:
        """The reason for each subject of the demand fit who is not in the regression."""
        reasons = self.model.subjects["reason"]
        return reasons[reasons != ""]

    def get_prediction(self, exog: Any) -> Prediction:
        """Predict the mean outcome at given true values of the metrics, with standard errors.

        Parameters
        ----------
        exog : DataFrame or dict
            A column for each metric and covariate in the formula.

        Returns
        -------
        Prediction
            Its `summary_frame` has the means and their confidence intervals.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("cigarettes").query("id <= 50")
        >>> res = smd.demand("y ~ price", data, re="id", censor=0.5).fit()
        >>> fit = res.regress("cigs_per_day ~ np.log(omax)", data)
        >>> fit.get_prediction({"omax": [5, 20]}).summary_frame().round()
        mean  mean  mean_se  mean_ci_lower  mean_ci_upper
        0     16.0      2.0           13.0           19.0
        1     27.0      4.0           19.0           34.0
        """
        frame, kind = as_frame("exog", exog), _KINDS[self.model.description.family]
        matrix = self.model.description.design.matrix(frame, self.model.context)
        found = self.delta(lambda params: self.model.family.link.inverse(matrix @ params))
        return Prediction(*found, frame.index, kind, "mean")

    def predict(self, exog: Any = None) -> pd.Series:
        """Predict the mean outcome at given true values of the metrics.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            A column for each metric and covariate in the formula. Without it, the result is
            `fittedvalues`.

        Returns
        -------
        Series
            The mean outcome for each row.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("cigarettes").query("id <= 50")
        >>> res = smd.demand("y ~ price", data, re="id", censor=0.5).fit()
        >>> fit = res.regress("cigs_per_day ~ np.log(omax)", data)
        >>> fit.predict({"omax": [5, 20]}).round().tolist()
        [16.0, 27.0]
        """
        if exog is None:
            return self.fittedvalues
        return self.get_prediction(exog).summary_frame()["mean"].rename(None)

    def get_robustcov_results(self, *args: Any, **options: Any) -> NoReturn:
        """Not offered: the standard errors are robust, and take their clusters from demand."""
        raise NotImplementedError(
            "These standard errors are robust already. To cluster them, cluster the demand fit: "
            "res.get_robustcov_results('cluster', groups='site').regress(...)."
        )

    def bootstrap(self, *args: Any, **options: Any) -> NoReturn:
        """Not offered: the standard errors already include the demand fit's uncertainty."""
        raise NotImplementedError(
            "A bootstrap would have to refit demand too. The standard errors already include its "
            "uncertainty: use conf_int."
        )

    def _facts(self) -> list[tuple[str, str]]:
        about = self.model.description
        return [("Model", _FAMILY_LABELS[about.family]), *about.facts]

    def _why_not_comparable(self, other: Results) -> Incomparable | None:
        if not isinstance(other, OutcomeResults):
            return Incomparable("they are different kinds of model")
        ours, theirs = self.model.description, other.model.description
        if (ours.family, ours.digest) != (theirs.family, theirs.digest):
            return Incomparable("they differ in their family, their outcome or their subjects")
        return None

    def _constraints_at_bound(self, restricted: Results) -> int:
        raise ValueError(
            "A likelihood ratio would ignore the demand fit's uncertainty: use wald_test."
        )


class OutcomeModel(Model):
    """The outcome, and in `exog` the posterior mean of each of the formula's columns."""

    _kind = "outcome"
    results_class = OutcomeResults

    def __init__(
        self,
        description: Description,
        context: dict[str, Any],
        subjects: pd.DataFrame | None,
        exog: Array | None,
    ) -> None:
        design = description.design
        if subjects is None:
            endog, rows = pd.Series([0.0]), np.zeros((1, len(design.names)))
        else:
            endog, rows = subjects["outcome"].dropna(), unless_removed(exog)
        self._set_data(endog.rename(description.outcome), pd.DataFrame(rows, endog.index))
        self._set_layout(Coefficients(design))
        self.description, self.context, self.formula = description, context, description.formula
        self.family = FAMILIES[description.family]()
        self._variables = None if subjects is None else Variables(subjects, context, subjects[[]])
        if subjects is None:
            self.endog = self.exog = self.data.endog = self.data.exog = None

    @property
    def subjects(self) -> pd.DataFrame:
        """Each subject of the demand fit: the `outcome` and `fitted`, or the `reason` for none."""
        return self.variables.frame

    def fit(self, *args: Any, **options: Any) -> NoReturn:
        """Not offered: the posterior draws are not kept."""
        raise NotImplementedError(
            "This model has no likelihood apart from its demand fit. Call regress again."
        )

    _evaluate = fit

    def _designs(self) -> list[Design]:
        return [self.description.design]

    def _state(self, *, with_data: bool) -> dict[str, Any]:
        return {
            "description": _SCHEMA.dump(self.description),
            "context": storage.portable(self.context),
            "data": self.subjects if with_data else None,
            "exog": self.exog if with_data else None,
        }

    @classmethod
    def _from_state(cls, state: Mapping[str, Any]) -> OutcomeModel:
        description = _SCHEMA.load(state["description"])
        return cls(description, state["context"], state["data"], state["exog"])
