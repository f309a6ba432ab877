"""`choice`: a choice model from a formula."""

from collections.abc import Mapping, Sequence
from typing import Any

from smdemand.choices.model import ChoiceModel
from smdemand.core.habits import refuse_keywords


def choice(
    formula: str,
    data: Any,
    *,
    task: str | Sequence[str] | None = None,
    id: str | None = None,
    alt: str | None = None,
    outside: str | None = None,
    weights: str | None = None,
    ranked: bool = False,
    worst: str | None = None,
    random: Mapping[str, str] | None = None,
    correlated: bool | Sequence[str] = False,
    wtp_space: str | None = None,
    classes: int | None = None,
    membership: str | None = None,
    shared: str | Sequence[str] | None = None,
    nests: Mapping[str, Sequence[Any]] | None = None,
    latent: Mapping[str, str] | None = None,
    indicators: Mapping[str, Mapping[str, str]] | None = None,
    elasticity: Mapping[str, str] | None = None,
    scale: str | None = None,
    draws: int | None = None,
    integration: str = "auto",
    subset: Any = None,
    missing: str = "raise",
    eval_env: int | Mapping[str, Any] = 0,
    **others: Any,
) -> ChoiceModel:
    """A logit model of choices: conditional, mixed, latent class, nested or hybrid.

    Parameters
    ----------
    formula : str
        The 0/1 column that marks the choice, and the utility: "chosen ~ product + price".
    data : DataFrame
        Long data in any order, with a row for each alternative on offer.
    task : str or list of str
        The column that labels choice tasks, which is required. Labels count within `id`.
    id : str, optional
        The column that labels people. Without it, each task is another person's.
    alt : str, optional
        The column that names alternatives in forecasts. By default it is the factor in `outside`,
        a column called "alt" or "alternative", or the formula's first factor.
    outside : str, optional
        A condition that marks the opt-out, such as "product == 'none'". Its utility is zero and
        its attributes may be blank.
    weights : str, optional
        A column of positive weights: one per person where tastes vary, else one per task.
    ranked : bool
        Whether the left side is a rank: 1 is best, and a blank is not ranked.
    worst : str, optional
        For best-worst choice, the 0/1 column that marks the worst. The left side marks the best.
    random : dict, optional
        From a term, or one column of it, to "normal", "lognormal" or "-lognormal".
    correlated : bool or list of str
        Whether the random coefficients are correlated, or which of them are.
    wtp_space : str, optional
        The column of prices. The other coefficients are then amounts of money.
    classes : int, optional
        The number of latent classes. They are numbered in falling order of share.
    membership : str, optional
        A formula for the log-odds of each class against class 1, such as "~ age".
    shared : str or list of str, optional
        Terms or columns whose coefficients are the same in every class. A random one's SD is too;
        "sd_price" shares the SD alone.
    nests : dict, optional
        From each nest's name to its labels in `alt`. Other alternatives stand alone.
    latent : dict, optional
        From each latent variable's name to its structural formula: {"addiction": "~ age"}.
    indicators : dict, optional
        From each latent variable to its indicators, each "binary", "ordered" or "continuous".
        The first one's loading is positive. Answers may be missing.
    elasticity : dict, optional
        {"price": "income"} multiplies every price coefficient by (income / median) ** eta.
    scale : str, optional
        A formula for the log of the utility's scale, such as "~ stated".
    draws : int, optional
        Draws per person. By default, quadrature where a small grid will do and otherwise lattice
        draws, either of them refined until the likelihood is accurate.
    integration : {"auto", "quadrature", "lattice", "sobol", "mlhs", "halton"}
        How to integrate.
    subset : mask or row labels, optional
        The rows to use, such as `data.age > 30`.
    missing : {"raise", "drop"}
        Whether a blank that the model needs is an error, or leaves out its whole task. The summary
        counts those tasks. statsmodels' "none" is taken as "raise".
    eval_env : int or dict
        Where formulas find functions and constants: so many frames above the caller, or a dict.
    **others
        Refused, with what to write in place of statsmodels' `groups=` and the like.

    Returns
    -------
    ChoiceModel
        Call its `fit`.

    References
    ----------
    Train, K. E. (2009). Discrete Choice Methods with Simulation, 2nd edition. Cambridge University
    Press.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
    >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
    >>> res = smd.choice("chosen ~ product + price", data, classes=2, shared="price", **keys).fit()
    >>> res.params.index[-2:].tolist()
    ['price', 'membership2_Intercept']
    """
    chosen = {name: value for name, value in locals().items() if name != "others"}
    refuse_keywords(choice, others)
    if type(eval_env) is int and eval_env >= 0:
        chosen["eval_env"] = eval_env + 1
    return ChoiceModel.from_formula(**chosen)
