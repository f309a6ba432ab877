"""The base of every model: a `GenericLikelihoodModel` whose observations are independent units."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel
lazy from patsy import DesignInfo, PatsyError

from smdemand.core.design import Design
from smdemand.core.parameters import RANGES, Layout, Parameter, Strata
from smdemand.core.storage import VERSION, register, restore_model
from smdemand.core.variables import Variables
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.numerics.differences import jacobian
from smdemand.numerics.likelihood import Evaluation


def unless_removed[T](value: T | None) -> T:
    """The value, unless `remove_data` has discarded it, in which case this raises."""
    if value is None:
        raise ValueError("This needs the data, which remove_data() discarded. Fit it again.")
    return value


class Model(GenericLikelihoodModel):
    """Likelihood, derivatives and data handling shared by the demand and choice models.

    A unit is what the likelihood multiplies over: a subject, or a row in a pooled fit.
    `loglikeobs` and `score_obs` have one row per unit.
    """

    _kind: ClassVar[str]
    """The model's name in saved files. It never changes."""
    results_class: ClassVar[Any]

    layout: Layout
    context: dict[str, Any]
    units: Array
    """Each row's unit, numbered from 0."""
    _variables: Variables | None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_kind" in vars(cls):
            register(cls._kind, cls)

    def _set_data(self, endog: pd.Series, exog: pd.DataFrame) -> None:
        """Give statsmodels its view of the data. Call `_set_layout` afterwards."""
        super().__init__(endog, exog, hasconst=False)

    def _set_layout(self, layout: Layout) -> None:
        self.layout = layout
        self.data.xnames = [parameter.name for parameter in layout.parameters]
        self.nparams = len(layout.parameters)
        self.k_extra = sum(parameter.kind != "real" for parameter in layout.parameters)
        self.df_model = self.nparams - self.k_extra
        self.df_resid = len(self.endog) - self.nparams

    def initialize(self) -> None:
        """Do nothing. statsmodels calls this hook to count degrees of freedom from `exog`.

        These models count them from their parameters, so there is no need to call it.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> model.initialize()
        >>> model.df_model
        3
        """

    @property
    def parameters(self) -> list[Parameter]:
        """What each entry of `params` is."""
        return list(self.layout.parameters)

    @property
    def variables(self) -> Variables:
        """The rows in the fit."""
        return unless_removed(self._variables)

    @property
    def offered(self) -> Variables:
        """Every row that the model was given, with any that it left out."""
        return self.variables

    def __getattr__(self, name: str) -> Any:
        message = f"{type(self).__name__!r} object has no attribute {name!r}"
        if not name.startswith("_") and (
            hasattr(self.results_class, name) or name in ("converged", "cov_type")
        ):
            message += f". It belongs to the results: write .fit().{name}"
        raise AttributeError(message)

    def _designs(self) -> list[Design]:
        """The design of every formula."""
        raise NotImplementedError

    @property
    def _strata(self) -> Strata | None:
        """None if every parameter is judged against differences between the units."""
        return None

    def _evaluate(self, theta: Array, *, derivatives: bool) -> Evaluation:
        """The log-likelihood at full accuracy, in the optimiser's parameters."""
        raise NotImplementedError

    def _resampled(self, rows: Array, copies: Array) -> Model:
        """The same model on these rows. Rows that differ in `copies` are different subjects."""
        raise NotImplementedError

    def _state(self, *, with_data: bool) -> dict[str, Any]:
        """Plain values from which `_from_state` rebuilds the model. See `storage`."""
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: Mapping[str, Any]) -> Model:
        """The model that `_state` saved."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._state(with_data=self._variables is not None)
        return restore_model, (self._kind, state, VERSION)

    def fit_constrained(self, constraints: Any, start_params: Any = None, **options: Any) -> Any:
        """Fit the model with some parameters held at given values.

        Parameters
        ----------
        constraints : dict, Series or str
            The values by parameter name, on the scale of `params`, or text such as "a = 0, b = 1".
        start_params : array, Series or dict, optional
            Values of `params` to start from.
        **options
            Other arguments of `fit`.

        Returns
        -------
        Results
            The held parameters have no standard errors, and do not count in the degrees of freedom.

        Examples
        --------
        Hold Q0 at 8 drinks. Its coefficient is a natural log.

        >>> import numpy as np
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, re="alpha | id", k=2)
        >>> res = model.fit_constrained({"q0_Intercept": np.log(8)})
        >>> res.summary2().tables[1][["Coef.", "Std.Err."]].round(1)
                         Coef.  Std.Err.
        q0_Intercept       2.1       NaN
        alpha_Intercept   -5.0       0.1
        """
        return self.fit(start_params, constraints=constraints, **options)

    def _check_constraints(self, constraints: Any) -> dict[str, float]:
        """The values to hold, by name."""
        names = self.exog_names
        if isinstance(constraints, str):
            constraints = _values_in(constraints, names)
        if not isinstance(constraints, Mapping | pd.Series | None):
            raise TypeError(
                f"constraints must map names to values, as in {{{names[0]!r}: 0}}, "
                f"not {constraints!r:.60}."
            )
        held = {}
        for name, value in ({} if constraints is None else constraints).items():
            parameter = self.parameters[names.index(checks.one_of("constraints", name, names))]
            low, high = RANGES[parameter.kind]
            if parameter.role == "sd" and value == 0:
                low = -np.inf
            if parameter.kind == "fraction" and value == 1:
                high = np.inf
            held[name] = checks.number(f"constraints[{name!r}]", value, above=low, below=high)
        return held

    def loglikeobs(self, params: Any) -> Array:
        """Compute each subject's log-likelihood, or each row's in a pooled model.

        Parameters
        ----------
        params : array, Series or dict
            A value for each parameter, on the scale of a fit's `params`.

        Returns
        -------
        ndarray
            A value for each independent unit, with any random effects integrated out.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> model.loglikeobs(model.fit().params).shape
        (60,)
        """
        theta = self.layout.to_theta(self._check_params(params))
        return self._evaluate(theta, derivatives=False).values

    def loglike(self, params: Any) -> float:
        """Compute the log-likelihood.

        Parameters
        ----------
        params : array, Series or dict
            A value for each parameter, on the scale of a fit's `params`.

        Returns
        -------
        float
            The sum of `loglikeobs`. At the estimates it is the fit's `llf`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> round(model.loglike(model.fit().params))
        -1572
        """
        return float(self.loglikeobs(params).sum())

    def score_obs(self, params: Any) -> Array:
        """Compute the gradient of each subject's log-likelihood, or each row's if pooled.

        Parameters
        ----------
        params : array, Series or dict
            A value for each parameter, on the scale of a fit's `params`.

        Returns
        -------
        ndarray
            A row for each independent unit, and a column for each parameter.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> model.score_obs(model.fit().params).shape
        (60, 7)
        """
        _, evaluation, back = self._differentiate(params)
        return evaluation.derivatives()[0] @ back

    def score(self, params: Any) -> Array:
        """Compute the gradient of the log-likelihood.

        Parameters
        ----------
        params : array, Series or dict
            A value for each parameter, on the scale of a fit's `params`.

        Returns
        -------
        ndarray
            The derivative with respect to each parameter.

        Examples
        --------
        At the estimates, the gradient is close to zero.

        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> bool(abs(model.score(model.fit().params)).max() < 0.1)
        True
        """
        return self.score_obs(params).sum(axis=0)

    def hessian(self, params: Any) -> Array:
        """Compute the second derivatives of the log-likelihood.

        Parameters
        ----------
        params : array, Series or dict
            A value for each parameter, on the scale of a fit's `params`.

        Returns
        -------
        ndarray
            A square matrix, with a row and a column for each parameter.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> model.hessian(model.fit().params).shape
        (7, 7)
        """
        theta, evaluation, back = self._differentiate(params)
        scores, hessian = evaluation.derivatives()
        score = scores.sum(axis=0) @ back
        steps = 100 * self._steps(theta)
        second = jacobian(lambda t: score @ jacobian(self.layout.to_params, t, steps), theta, steps)
        return back.T @ (hessian - second) @ back

    def information(self, params: Any) -> Array:
        """Compute the observed information, which is minus the Hessian.

        Parameters
        ----------
        params : array, Series or dict
            A value for each parameter, on the scale of a fit's `params`.

        Returns
        -------
        ndarray
            A square matrix. At the estimates, its inverse is their uncorrected covariance.

        Examples
        --------
        >>> import numpy as np
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> model = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2)
        >>> cov = np.linalg.inv(model.information(model.fit().params))
        >>> np.sqrt(np.diag(cov))[:3].round(2)
        array([0.06, 0.1 , 0.14])
        """
        return -self.hessian(params)

    def _check_params(self, params: Any) -> Array:
        """`params` as an array. A Series or dict is matched by name."""
        names = self.exog_names
        if isinstance(params, pd.DataFrame) and params.shape[1] > 1:
            raise TypeError(
                "params must be numbers, not a DataFrame. To predict for new rows, fit first: "
                "write .fit().predict(new)."
            )
        if isinstance(params, pd.Series | Mapping):
            if set(params.keys()) != set(names):
                odd = checks.listing(sorted(set(params.keys()) ^ set(names), key=str))
                raise ValueError(
                    f"params and the model differ in {odd}. It needs {checks.listing(names, 50)}."
                )
            params = [params[name] for name in names]
        try:
            values = np.asarray(params, dtype=float)
        except TypeError, ValueError:
            raise TypeError(
                f"params must be numbers, such as a fit's .params, not {params!r:.60}."
            ) from None
        if values.shape != (len(names),):
            raise ValueError(
                f"params has shape {values.shape}, but the model needs {len(names)} values: "
                f"{checks.listing(names, 50)}."
            )
        for parameter, value in zip(self.parameters, values, strict=True):
            low, high = RANGES[parameter.kind]
            if not (np.isfinite(value) and low <= value <= high):
                raise ValueError(
                    f"params has {parameter.name} = {value}; it must be finite, "
                    f"from {low} to {high}."
                )
        return values

    def _steps(self, theta: Array) -> Array:
        """Differencing steps in `theta`; 0 for an entry that `params` does not move."""
        return np.full(len(theta), 1e-6)

    def _differentiate(self, params: Any) -> tuple[Array, Evaluation, Array]:
        theta = self.layout.to_theta(self._check_params(params))
        return theta, self._evaluate(theta, derivatives=True), self._theta_slopes(theta)

    def _theta_slopes(self, theta: Array) -> Array:
        """How `theta` moves with each of `params`; on a boundary, along that boundary."""
        slopes = jacobian(self.layout.to_params, theta, self._steps(theta))
        # Rows are scaled first, so that a parameter in small units does not seem to be at a bound.
        scale = np.linalg.norm(slopes, axis=1)
        scale[scale < 1e-14] = np.inf
        return np.linalg.pinv(slopes / scale[:, None], 1e-10) / scale


def _values_in(text: str, names: list[str]) -> dict[str, float]:
    try:
        found = DesignInfo(names).linear_constraint(text)
    except PatsyError:
        found = None
    if found is None or ((found.coefs != 0).sum(axis=1) != 1).any():
        raise ValueError(
            f"constraints={text!r} must give each parameter a value, as in '{names[0]} = 0'. To "
            "make parameters equal, give them one term in the formula."
        )
    rows = zip(found.coefs, found.constants[:, 0], strict=True)
    return {names[np.abs(row).argmax()]: float(value / row.sum()) for row, value in rows}
