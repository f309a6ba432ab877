"""`demand` and `cross_price`, and the models that they make."""

from collections.abc import Sequence
from typing import Any

from formulaic.utils.context import capture_context

from smdemand.consumption.fitting.options import ConsumptionOptions, CrossOptions, DemandOptions
from smdemand.consumption.fitting.wild import wild_sentence
from smdemand.consumption.measures import quantities
from smdemand.consumption.results import CrossPriceResults, DemandResults
from smdemand.core.variables import Variables
from smdemand.families.family import Family
from smdemand.mixed.model import MixedModel
from smdemand.mixed.predictors import Predictors
from smdemand.numerics.arrays import Array


class ConsumptionModel[R](MixedModel[R]):
    """A curve, a family and a random-effects structure."""

    def _quantity(self, predictors: Predictors, x: Array, which: str) -> Array:
        return quantities.quantity(predictors, x, which)

    def _why_undefined(self, predictors: Predictors, which: str) -> str | None:
        return quantities.why_undefined(predictors, which)

    def _suspects(self) -> str:
        return wild_sentence(self)

    def _interval_kind(self, which: str) -> str:
        return quantities.interval_kind(self.spec.curve, which)


class DemandModel(ConsumptionModel[DemandResults]):
    """A demand model, ready to fit. Make one with `demand` or `from_formula`."""

    _kind = "demand"
    _options_class = DemandOptions
    results_class = DemandResults


class CrossPriceModel(ConsumptionModel[CrossPriceResults]):
    """A cross-price model, ready to fit. Make one with `cross_price` or `from_formula`."""

    _kind = "cross_price"
    _options_class = CrossOptions
    results_class = CrossPriceResults


def model_of(options: ConsumptionOptions, offered: Variables) -> Any:
    """The model that these options describe, on these rows."""
    return (DemandModel if isinstance(options, DemandOptions) else CrossPriceModel)(
        options, offered
    )


def demand(
    formula: str,
    data: Any = None,
    *,
    q0: str = "~ 1",
    alpha: str = "~ 1",
    equation: Any = None,
    k: str | float = "fit",
    re: str | Sequence[str] | None = None,
    censor: float | None = None,
    cap: float | None = None,
    zeros: str | None = None,
    price_offset: float | None = None,
    rounding: float | None = None,
    nonbuyers: str | bool = "auto",
    stop_at_zero: bool = False,
    series: str | Sequence[str] | None = None,
    alpha_link: str = "log",
    sigma: str = "~ 1",
    errors: type[Family] | None = None,
    subset: Any = None,
    missing: str = "drop",
    **others: Any,
) -> DemandModel:
    """Specify a model of consumption against price. Call `fit` on it to estimate it.

    Q0 is consumption when the good is free, alpha is how fast consumption falls as price rises,
    and k sets how far it can fall. By default the curve is that of Hursh and Silberberg (2008):

    .. math:: \\log_{10} Q = \\log_{10} Q_0 + k \\, (e^{-\\alpha Q_0 P} - 1)

    Parameters
    ----------
    formula : str
        Consumption and price, as in "y ~ price". Either side may be an expression, such as
        `I(ratio / dose)`.
    data : DataFrame, optional
        Long data, with a row for each answer. Without it, variables come from the caller's scope.
    q0, alpha : str
        Formulas for ln Q0 and ln alpha, such as "~ group + age".
    equation : str or function, optional
        One of "exponential", "exponentiated", "simplified", "zhao", "weibull", "ihs", "zben" and
        "linear". The default is "exponential" with `censor`, `zeros` or `rounding`, and otherwise
        "exponentiated". A function of (price, q0, alpha, ...) that returns consumption also
        serves; it may use arithmetic and NumPy's ufuncs.
    k : {"fit", "range"} or float
        Estimate k, take it from the range of the mean answers at each price, or hold it at a
        value, which may be infinite.
    re : str or list of str, optional
        The random effects. "id" gives each value of that column its own Q0 and alpha, and
        "q0 | id" its own Q0 only. "q0 + alpha || id" makes the effects uncorrelated,
        "q0 + alpha + alpha:dose | id" adds a random slope, and "id/visit" nests visits in people.
        A list gives independent blocks. Without `re`, all rows are pooled.
    censor : float, optional
        An answer below this is taken to mean only "less than this" (left-censoring).
    cap : float, optional
        An answer at or above this is taken to mean only "at least this" (right-censoring).
    zeros : str, optional
        A formula for the log-odds of a zero, which makes this a hurdle (two-part) model. A term
        in log price is always included.
    price_offset : float, optional
        An amount added to price before the hurdle takes its log. By default it is 1% of the
        lowest positive price.
    rounding : float, optional
        Answers are rounded to multiples of this, so each has the probability of its interval.
    nonbuyers : str or False
        A formula for the log-odds that a whole series is zeros. "auto" adds this part, with the
        terms of `q0` and `alpha`, when more than 5% of the series are all zeros.
    stop_at_zero : bool
        Use each series only up to its first zero, or its first answer below `censor`.
    series : str or list of str, optional
        The columns that mark one run of prices. By default, the innermost group of `re`.
    alpha_link : {"log", "identity"}
        With "identity", `alpha` and its random effects act on alpha itself, not on its log.
    sigma : str
        A formula for the log of the residual standard deviation.
    errors : subclass of Family, optional
        The distribution of the residuals. By default it is normal.
    subset : mask or row labels, optional
        The rows to use, such as `data.age > 30`.
    missing : {"drop", "raise"}
        Leave out and count the rows with a missing value, or refuse them.
    **others
        Any other keyword, such as statsmodels' `groups=`, is refused with what to write instead.

    Returns
    -------
    DemandModel
        The model, not yet fitted.

    See Also
    --------
    fit_each : A separate least-squares curve for each series.
    cross_price : Consumption against the price of another good.

    References
    ----------
    Gilroy, S. P., Kaplan, B. A., Schwartz, L. P., Reed, D. D. and Hursh, S. R. (2021). A
    zero-bounded model of operant demand. *Journal of the Experimental Analysis of Behavior*, 115,
    729-746.

    Hursh, S. R., Raslear, T. G., Shurtleff, D., Bauman, R. and Simmons, L. (1988). A cost-benefit
    analysis of demand for food. *Journal of the Experimental Analysis of Behavior*, 50, 419-440.

    Hursh, S. R. and Silberberg, A. (2008). Economic demand and essential value. *Psychological
    Review*, 115, 186-198.

    Kaplan, B. A., Franck, C. T., McKee, K., Gilroy, S. P. and Koffarnus, M. N. (2021). Applying
    mixed-effects modeling to behavioral economic demand: An introduction. *Perspectives on Behavior
    Science*, 44, 333-358.

    Koffarnus, M. N., Franck, C. T., Stein, J. S. and Bickel, W. K. (2015). A modified exponential
    behavioral economic demand model to better describe consumption data. *Experimental and Clinical
    Psychopharmacology*, 23, 504-512.

    Liao, W., Luo, X., Le, C. T., Chu, H., Epstein, L. H., Yu, J., Ahluwalia, J. S. and Thomas,
    J. L. (2013). Analysis of cigarette purchase task instrument data with a left-censored mixed
    effects model. *Experimental and Clinical Psychopharmacology*, 21, 124-132.

    Zhao, T., Luo, X., Chu, H., Le, C. T., Epstein, L. H. and Thomas, J. L. (2016). A two-part mixed
    effects model for cigarette purchase task data. *Journal of the Experimental Analysis of
    Behavior*, 106, 242-253.

    Examples
    --------
    Each person has their own curve, and the two groups differ in alpha. The coefficients are logs.

    >>> import smdemand as smd
    >>> data = smd.datasets.load("alcohol").query("id <= 60")
    >>> res = smd.demand("y ~ price", data, alpha="~ group", re="id", k=2).fit()
    >>> res.params[["q0_Intercept", "alpha_Intercept", "alpha_group[T.light]"]].round(1)
    q0_Intercept            2.0
    alpha_Intercept        -5.2
    alpha_group[T.light]    0.2
    dtype: float64
    """
    chosen = {name: value for name, value in locals().items() if name != "others"}
    return DemandModel.from_formula(**chosen, **{"eval_env": capture_context(1), **others})


def cross_price(
    formula: str,
    data: Any = None,
    *,
    equation: str | None = None,
    qalone: str = "~ 1",
    interaction: str = "~ 1",
    beta: str = "~ 1",
    intercept: str = "~ 1",
    slope: str = "~ 1",
    log_price: bool = False,
    re: str | Sequence[str] | None = None,
    censor: float | None = None,
    cap: float | None = None,
    zeros: str | None = None,
    price_offset: float | None = None,
    rounding: float | None = None,
    nonbuyers: str | bool = "auto",
    series: str | Sequence[str] | None = None,
    sigma: str = "~ 1",
    errors: type[Family] | None = None,
    subset: Any = None,
    missing: str = "drop",
    **others: Any,
) -> CrossPriceModel:
    """Specify a model of one good's consumption against another good's price.

    Qalone is consumption when the other good is too dear to buy. The interaction I is below 0 for
    a substitute and above 0 for a complement, and beta is how fast it fades as that price rises:

    .. math:: \\log_{10} Q = \\log_{10} Q_{\\text{alone}} + I \\, e^{-\\beta P}

    Parameters
    ----------
    formula : str
        Consumption and the other good's price, as in "y ~ price".
    data : DataFrame, optional
        Long data, with a row for each answer. Without it, variables come from the caller's scope.
    equation : {"exponentiated", "exponential", "additive", "linear"}, optional
        The first two are the curve above, with residuals on Q and on ln Q. "additive" is
        Q = Qalone + I exp(-beta P), and "linear" is a straight line. The default is "exponential"
        with `censor`, `zeros` or `rounding`, and otherwise "exponentiated".
    qalone, interaction, beta : str
        Formulas for ln Qalone, I and ln beta, such as "~ product".
    intercept, slope : str
        Formulas for the two parameters of the linear equation.
    log_price : bool
        Make the linear equation a line in the base-10 log of price.
    re : str or list of str, optional
        The random effects. "id" gives each value of that column its own value of every parameter,
        and "qalone | id" its own Qalone only. "qalone + interaction || id" makes the effects
        uncorrelated, and "id/product" nests products in people. A list gives independent blocks.
    censor, cap : float, optional
        Answers below `censor` are left-censored, and those at or above `cap` right-censored.
    zeros : str, optional
        A formula for the log-odds of a zero, which makes this a hurdle (two-part) model.
    price_offset : float, optional
        An amount added to price before the hurdle takes its log, as in `demand`.
    rounding : float, optional
        Answers are rounded to multiples of this, so each has the probability of its interval.
    nonbuyers : str or False
        A formula for the log-odds that a whole series is zeros. "auto" adds this part when more
        than 5% of the series are all zeros.
    series : str or list of str, optional
        The columns that mark one run of prices. By default, the innermost group of `re`.
    sigma : str
        A formula for the log of the residual standard deviation.
    errors : subclass of Family, optional
        The distribution of the residuals. By default it is normal.
    subset : mask or row labels, optional
        The rows to use, such as `data.age > 30`.
    missing : {"drop", "raise"}
        Leave out and count the rows with a missing value, or refuse them.
    **others
        Any other keyword, such as statsmodels' `groups=`, is refused with what to write instead.

    Returns
    -------
    CrossPriceModel
        The model, not yet fitted.

    See Also
    --------
    elasticities : One table of every product in a marketplace.

    References
    ----------
    Hursh, S. R. and Roma, P. G. (2013). Behavioral economics and empirical public policy. *Journal
    of the Experimental Analysis of Behavior*, 99, 98-124.

    Examples
    --------
    The interaction is negative, so e-cigarettes are a substitute for cigarettes.

    >>> import smdemand as smd
    >>> data = smd.datasets.load("marketplace").query("group == 'E-cigarettes'")
    >>> res = smd.cross_price("y ~ price", data, re="qalone | id", rounding=1).fit()
    >>> res.params[["qalone_Intercept", "interaction_Intercept"]].round(1)
    qalone_Intercept         1.8
    interaction_Intercept   -0.8
    dtype: float64
    """
    chosen = {name: value for name, value in locals().items() if name != "others"}
    return CrossPriceModel.from_formula(**chosen, **{"eval_env": capture_context(1), **others})
