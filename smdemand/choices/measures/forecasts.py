"""Shares, elasticities and welfare, from a fit or from one calibrated to market shares."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.fitting.problem import Problem
from smdemand.choices.measures.intervals import estimates, with_coverage
from smdemand.choices.measures.market import MOST_ALTERNATIVES, By, Market
from smdemand.choices.measures.price_effect import INFINITE, PriceFault, with_faults
from smdemand.choices.measures.probabilities import Predictor
from smdemand.choices.measures.welfare import Welfare
from smdemand.core.design import as_numbers
from smdemand.core.variables import group_codes
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows

_NUDGE = 1e-6  # The change in a variable's logarithm over which an elasticity is measured.


class Forecasts:
    """What a fit and a calibrated fit can both forecast. Intervals are by the delta method."""

    converged: bool

    @property
    def _problem(self) -> Problem:
        raise NotImplementedError

    def _predictor(self, level: str) -> Predictor:
        raise NotImplementedError

    def _standard_errors(self, gradient: Array) -> tuple[Array, Array]:
        """Standard errors and their degrees of freedom, from a predictor's gradients."""
        raise NotImplementedError

    def _price_faults(self, money: Array, alpha: float) -> list[PriceFault]:
        """What is wrong with each class's marginal utility of money, in these columns."""
        raise NotImplementedError

    def _market(self, new: Any, by: By) -> Market:
        return Market(self._problem.choice_sets(new), self._problem.spec.alt, by)

    def _table(self, estimate: Array, gradient: Array, kind: str, alpha: float) -> pd.DataFrame:
        return estimates(estimate, *self._standard_errors(gradient), kind, alpha)

    def shares(
        self, new: Any = None, *, by: By = None, level: str = "population", alpha: float = 0.05
    ) -> pd.DataFrame:
        """Each alternative's expected share of the choices.

        Parameters
        ----------
        new : DataFrame, optional
            The scenario: long data with no need of choices or indicators. By default, the fitted.
        by : str or list of str, optional
            Columns to group by. Those that describe people or tasks give subgroups, in each of
            which the shares sum to 1. Those that vary within tasks replace the model's `alt`.
        level : {"population", "typical", "subject"}
            As in `predict`.
        alpha : float
            The significance level: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The groups' labels, `estimate`, `std_err`, `lower` and `upper`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> res.shares().set_index("product").estimate.round(2).to_dict()
        {'cigarette': 0.56, 'ecigarette': 0.32, 'none': 0.11}
        """
        market = self._market(new, by)
        share, gradient = market.forecast(self._predictor(level))
        table = self._table(share, gradient, "probability", alpha)
        return with_coverage(pd.concat([market.labels, table], axis=1), alpha)

    def share_changes(
        self,
        new: Any,
        *,
        base: Any = None,
        by: By = None,
        level: str = "population",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The percentage change in each share from `base`, or the fitted data, to `new`.

        Parameters
        ----------
        new : DataFrame
            The tasks after the policy: long data with no need of choices or indicators.
        base : DataFrame, optional
            The tasks before it. By default, the fitted data.
        by : str or list of str, optional
            Columns to group by, as in `shares`.
        level : {"population", "typical", "subject"}
            As in `predict`.
        alpha : float
            The significance level: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The groups' labels and both shares, as `base` and `new`; then the percentage change as
            `estimate`, with its `std_err`, `lower` and `upper`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> tax = data.assign(price=data.price + 2 * (data["product"] == "cigarette"))
        >>> res.share_changes(tax).set_index("product").estimate.round(1).to_dict()
        {'cigarette': -8.6, 'ecigarette': 11.0, 'none': 11.2}
        """
        markets = [self._market(data, by) for data in (base, new)]
        predictor = self._predictor(level)
        if list(markets[0].labels) != list(markets[1].labels):
            raise ValueError(f"by={by!r} varies within tasks in only one of base and new.")
        labels = pd.concat([market.labels for market in markets], ignore_index=True)
        codes = group_codes(labels, labels.columns)
        both = np.zeros((2, codes.max() + 1, 1 + len(predictor.theta)))
        places = np.split(codes, [len(markets[0].labels)])
        for side, market, own in zip(both, markets, places, strict=True):
            side[own] = np.column_stack(market.forecast(predictor))
        before = np.where(both[0, :, :1] > 0, both[0, :, :1], np.nan)
        ratio = both[1, :, :1] / before
        gradient = (both[1, :, 1:] - ratio * both[0, :, 1:]) / before
        table = 100 * self._table(ratio[:, 0], gradient, "positive", alpha) - [100, 0, 100, 100]
        shares = pd.DataFrame({"base": both[0, :, 0], "new": both[1, :, 0]})
        labels = labels.iloc[first_rows(codes)].reset_index(drop=True)
        return with_coverage(pd.concat([labels, shares, table], axis=1), alpha)

    def elasticities(
        self,
        variables: By = None,
        *,
        new: Any = None,
        by: By = None,
        level: str = "population",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Elasticities of the shares, in attributes or in people's characteristics.

        Each is the percentage change in one alternative's share when a variable rises by 1%. An
        attribute rises in the alternative named in `changed`, and a characteristic for everyone.

        Parameters
        ----------
        variables : str or list of str, optional
            Numeric columns that the model uses, in any of its formulas. By default, the attributes.
        new : DataFrame, optional
            The scenario. By default, the fitted data.
        by : str or list of str, optional
            Columns to group by, as in `shares`.
        level : {"population", "typical", "subject"}
            As in `predict`.
        alpha : float
            The significance level: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            `variable`, `changed`, `kind` ("own", "cross" or "characteristic"), the groups' labels,
            `estimate`, `std_err`, `lower` and `upper`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> keys["elasticity"] = {"price": "income"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> res.elasticities(["price", "income"]).kind.unique().tolist()
        ['own', 'cross', 'characteristic']
        """
        attributes, traits = self._problem.spec.quantities()
        variables = checks.names("variables", variables) or attributes
        if not variables or not set(variables) <= {*attributes, *traits}:
            raise ValueError(
                f"variables={variables} must name numeric columns of the model, other than 0/1 "
                f"columns. It has {checks.listing(attributes + traits) or 'none'}. For a change of "
                "level, use share_changes."
            )
        market, predictor = self._market(new, by), self._predictor(level)
        if len(market.naming) > 1:
            raise ValueError(f"by has {market.naming}; only one may vary within tasks.")
        share, gradient = market.forecast(predictor)
        tables = []
        for name in variables:
            values = as_numbers(repr(name), market.sets.frame[name])
            for rows, changed, kind in _changes(market, name in attributes):
                nudged = market.sets.assign({name: values * np.exp(_NUDGE * rows)})
                after, slopes = market.forecast(predictor, nudged)
                change = slopes / after[:, None] - gradient / share[:, None]
                table = self._table(np.log(after / share) / _NUDGE, change / _NUDGE, "real", alpha)
                heading = pd.DataFrame({"variable": name, "changed": changed, "kind": kind})
                tables.append(pd.concat([heading, market.labels, table], axis=1))
        return with_coverage(pd.concat(tables, ignore_index=True), alpha)

    def welfare(
        self,
        new: Any,
        *,
        base: Any = None,
        price: str | None = None,
        by: By = None,
        level: str = "population",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The change in consumer surplus from `base` to `new`: the compensating variation.

        It is the mean change in the log-sum over the marginal utility of money, for each choice
        that a person makes, in the units of price. A loss is negative.

        Parameters
        ----------
        new : DataFrame
            The tasks of `base` after the policy. Drop a product's rows to ban it, or raise its
            price to tax it.
        base : DataFrame, optional
            The tasks before the policy. By default, the fitted data.
        price : str, optional
            The column of prices. By default it is that of `wtp_space`, or "price" or "cost".
        by : str or list of str, optional
            Columns that describe people or tasks, for a row in each subgroup.
        level : {"population", "typical"}
            The mean over tastes, or the value with the random parts at zero. Both average over any
            latent classes.
        alpha : float
            The significance level: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The subgroups' labels, `estimate`, `std_err`, `lower`, `upper`, and the `reason` for
            any that is missing or unbounded.

        References
        ----------
        Small, K. A. and Rosen, H. S. (1981). Applied welfare economics with discrete choice
        models. Econometrica, 49, 105-130.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + flavour + price", data, **keys).fit()
        >>> ban = res.welfare(data.query("flavour != 'menthol'"))
        >>> bool(ban.upper.item() < 0)
        True
        """
        checks.one_of("level", level, ["population", "typical"])
        change = Welfare(self._predictor(level), base, new, price, by)
        table = self._table(change.value(False), change.value(True), "real", alpha)
        lost = table["std_err"].isna() & self.converged
        table = table.mask(lost, axis=0).assign(reason=np.where(lost, INFINITE, ""))
        table = with_faults(table, self._price_faults(change.money, alpha), pooled=True)
        return with_coverage(pd.concat([change.labels, table], axis=1), alpha)


def _changes(market: Market, is_attribute: bool) -> Iterator[tuple[Array, Any, Array]]:
    """The rows in which a variable rises together, their label, and the kind of each elasticity."""
    sets, alt = market.sets, market.naming[0]
    if not is_attribute:
        yield np.ones(len(sets.task)), "all", np.full(len(market.labels), "characteristic")
        return
    codes, labels = pd.factorize(sets.labels(alt), sort=True)
    checks.count(f"The number of alternatives in {alt!r}", len(labels), most=MOST_ALTERNATIVES)
    for code in np.unique(codes[~sets.outside]):
        own = market.labels[alt] == labels[code]
        yield codes == code, labels[code], np.where(own, "own", "cross")
