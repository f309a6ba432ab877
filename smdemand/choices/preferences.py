"""What a choice fit says of people's tastes: values in money, importance and classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smdemand.choices.fit_base import ChoiceFit
from smdemand.choices.measures import posteriors
from smdemand.choices.measures.class_summary import profiles
from smdemand.choices.measures.importance import PartWorths
from smdemand.choices.measures.probabilities import LEVELS
from smdemand.choices.measures.uncertainty import Uncertainty
from smdemand.choices.measures.wtp import Valuation
from smdemand.numerics import checks


class Preferences(ChoiceFit):
    """The members of `ChoiceResults` that describe tastes."""

    def wtp(
        self,
        price: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: str = "typical",
        alpha: float = 0.05,
        interval: str = "delta",
        nrep: int = 5000,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """Willingness to pay for each level of a factor, or for one more unit of a quantity.

        Where a value differs between the alternatives, each has a row. If the effect of price is
        not told from zero, the interval is unbounded; if it is positive, the value is NaN.

        Parameters
        ----------
        price : str, optional
            The column of prices. By default it is that of `wtp_space`, or "price" or "cost".
        at : dict, optional
            A value or a list of values for latent variables, covariates or income, or another
            reference level for an attribute. Otherwise factors are at their reference level, 0/1
            columns at 0, income at its median, other numbers at their mean, and a latent variable
            at its expected value for such a person.
        level : {"typical", "population", "subject"}
            With the random coefficients at their medians, in each latent class; averaged over them
            and over the classes; or each person's own, given their choices and covariates.
        alpha : float
            The significance level: 0.05 gives 95% intervals.
        interval : {"delta", "krinsky-robb"}
            The estimate plus or minus a multiple of its standard error; or percentiles over
            parameters drawn from their sampling distribution.
        nrep : int
            The number of those draws.
        seed : int or None
            Sets those draws.

        Returns
        -------
        DataFrame
            By attribute: any `class`, the values in `at`, `estimate`, `std_err`, `lower` and
            `upper`. `statistic` says whether the estimate is a mean or a median, `change` what is
            valued, `held` what the value depends on, and `reason` why a number is missing. A
            person's own value has their label and its posterior `sd`, and no interval.

        References
        ----------
        Krinsky, I. and Robb, A. L. (1986). On approximating the statistical properties of
        elasticities. Review of Economics and Statistics, 68, 715-719.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> res.wtp(interval="krinsky-robb").change.tolist()
        ['cigarette to ecigarette']
        """
        uncertainty = Uncertainty(self, alpha, interval, nrep, seed)
        if checks.one_of("level", level, LEVELS) != "subject":
            return Valuation(self, price, at).table(level, uncertainty)
        if uncertainty.simulated:
            raise ValueError("level='subject' gives posterior SDs, not intervals. Drop interval=.")
        return Valuation(self, price, at, each_person=True).of_people(uncertainty.alpha)

    def wtp_distribution(
        self,
        price: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        quantiles: Sequence[float] = (0.1, 0.25, 0.5, 0.75, 0.9),
        alpha: float = 0.05,
        interval: str | None = None,
        nrep: int = 5000,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """How willingness to pay varies across people, through all that is unobserved about them.

        Parameters
        ----------
        price : str, optional
            The column of prices, as in `wtp`.
        at : dict, optional
            As in `wtp`. A latent variable varies around its expected value, unless `at` holds it.
        quantiles : list of float
            The quantiles to give, each between 0 and 1.
        alpha : float
            The significance level: 0.05 gives 95% intervals.
        interval : {"delta", "krinsky-robb"}, optional
            As in `wtp`. By default it is "delta", unless people differ only by latent class: a
            quantile then jumps from one class's value to another's, which needs simulation.
        nrep : int
            The number of Krinsky-Robb draws.
        seed : int or None
            Sets those draws.

        Returns
        -------
        DataFrame
            As `wtp` gives, with a row for each attribute and `statistic`: the mean, the SD, each
            quantile, and the share of people whose value is above 0. Under a normal price
            coefficient the mean and the SD do not exist, and are NaN.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, classes=2, **keys).fit()
        >>> res.wtp_distribution(quantiles=[0.5], nrep=200).statistic.tolist()
        ['mean', 'sd', '50%', 'share above 0']
        """
        listed = np.atleast_1d(np.asarray(quantiles, dtype=object))
        checks.count("The number of quantiles", len(listed), most=99)
        shares = np.array([checks.number("quantiles", q, above=0, below=1) for q in listed])
        spec = self._problem.spec
        if interval is None:
            interval = "krinsky-robb" if spec.classes and not spec.random else "delta"
        uncertainty = Uncertainty(self, alpha, interval, nrep, seed)
        return Valuation(self, price, at).distribution(shares, uncertainty)

    def importance(
        self,
        *,
        groups: Mapping[str, Sequence[str]] | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        interval: str = "delta",
        nrep: int = 5000,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """Each attribute's range of utility over the levels shown, as a share of their sum.

        Random coefficients are at their medians. An attribute whose effect differs between the
        alternatives has the widest of their ranges.

        Parameters
        ----------
        groups : dict, optional
            0/1 columns that are levels of one attribute, as in {"mode": ["bus", "car"]}.
        at : dict, optional
            Values of covariates or latent variables, as in `wtp`.
        alpha : float
            The significance level: 0.05 gives 95% intervals.
        interval : {"delta", "krinsky-robb"}
            As in `wtp`.
        nrep : int
            The number of Krinsky-Robb draws.
        seed : int or None
            Sets those draws.

        Returns
        -------
        DataFrame
            By attribute: any `class`, the values in `at`, the share as `estimate` with `std_err`,
            `lower` and `upper`, the `range` of utility, the `change` from the worst level to the
            best, and `held` and `reason` as in `wtp`.

        References
        ----------
        Gonzalez, J. M. (2019). A guide to measuring and interpreting attribute importance. The
        Patient, 12, 287-295.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 200 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + flavour + price", data, **keys).fit()
        >>> round(float(res.importance().estimate.sum()), 6)
        1.0
        """
        uncertainty = Uncertainty(self, alpha, interval, nrep, seed)
        return PartWorths(self, at, groups).importance(uncertainty)

    def conditionals(self) -> pd.DataFrame:
        """Each person's coefficients and latent scores, given their choices and answers.

        Returns
        -------
        DataFrame
            A row for each person, with the posterior mean of each coefficient that is random or
            differs between classes, and of each latent variable; then the posterior SDs as
            `sd_...`. A coefficient leaves out its interactions and any income effect or scale.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> keys["random"] = {"price": "normal"}
        >>> res = smd.choice("chosen ~ product + price", data, **keys).fit()
        >>> list(res.conditionals())
        ['price', 'sd_price']
        """
        return posteriors.conditionals(self._problem, self._theta)

    @property
    def _class_numbers(self) -> pd.Index:
        return pd.RangeIndex(1, self._problem.layout.n_classes + 1, name="class")

    @property
    def class_shares(self) -> pd.Series:
        """The share of people in each latent class, by its number."""
        return pd.Series(self._class_summary.shares, self._class_numbers, name="share", copy=True)

    @property
    def entropy(self) -> float:
        """How well the classes part people, from 0 to 1 for certainty. NaN without classes."""
        return self._class_summary.entropy

    def class_probabilities(self) -> pd.DataFrame:
        """Each person's probability of being in each class, given their choices and covariates.

        Returns
        -------
        DataFrame
            A row for each person, and a column for each class, by its number.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, classes=2, **keys).fit()
        >>> res.class_probabilities().shape
        (100, 2)
        """
        with np.errstate(all="ignore"):
            found = posteriors.class_probabilities(self._problem, self._theta)
        return pd.DataFrame(found, self._problem.sets.people, self._class_numbers)

    def class_profiles(self, variables: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Who is in each class: means in which each person counts by their probability of it.

        Parameters
        ----------
        variables : str or list of str, optional
            Columns with one value for each person, which need not be in the model. By default,
            those of `membership`. A blank leaves that person out of that row.

        Returns
        -------
        DataFrame
            A column for each class. The rows are its share, the mean of each number, and the share
            of its members who have each label.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("tobacco_choice").query("id <= 100 and stated == 1")
        >>> keys = {"id": "id", "task": "task", "outside": "product == 'none'"}
        >>> res = smd.choice("chosen ~ product + price", data, classes=2, **keys).fit()
        >>> res.class_profiles(["female", "older"]).index.tolist()
        ['share', 'female', 'older']
        """
        classes = self._problem.spec.classes
        usual = list(classes.membership.columns) if classes else []
        names = usual if variables is None else checks.names("variables", variables)
        return profiles(self._problem, self.class_probabilities(), names)
