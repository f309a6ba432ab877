"""Predictions with their standard errors and intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smdemand.core.parameters import critical_value, interval
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array


@dataclass(frozen=True)
class Prediction:
    """What `get_prediction` returns, under statsmodels' names."""

    predicted_mean: Array
    se_mean: Array
    df: Array
    row_labels: pd.Index
    kind: str
    """The scale on which intervals are symmetric ("real", "positive" or "probability")."""
    description: str = ""

    @property
    def predicted(self) -> Array:
        """The predictions."""
        return self.predicted_mean

    @property
    def se(self) -> Array:
        """Their delta-method standard errors."""
        return self.se_mean

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Compute confidence intervals for the predicted means, not for new answers.

        An interval is symmetric on the log scale for a positive quantity, and on the logit scale
        for a probability.

        Parameters
        ----------
        alpha : float
            The significance level, not the alpha of a demand curve: 0.05 gives 95% intervals.

        Returns
        -------
        ndarray
            A row for each prediction, with the lower and the upper end.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, re="id", k=2).fit()
        >>> res.get_prediction({"price": [0, 5]}).conf_int().round(1)
        array([[6.9, 8.9],
               [2.6, 3.4]])
        """
        alpha = checks.number("alpha", alpha, above=0, below=1)
        margin = critical_value(alpha, self.df) * self.se_mean
        return np.column_stack(interval(self.predicted_mean, margin, self.kind))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the predictions, with their standard errors and confidence intervals.

        Parameters
        ----------
        alpha : float
            The significance level, not the alpha of a demand curve: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            A row for each prediction: `mean`, `mean_se`, `mean_ci_lower` and `mean_ci_upper`.

        Examples
        --------
        >>> import smdemand as smd
        >>> data = smd.datasets.load("alcohol").query("id <= 60")
        >>> res = smd.demand("y ~ price", data, re="id", k=2).fit()
        >>> res.get_prediction({"price": [0, 5]}).summary_frame().round(1)
        mean (population)  mean  mean_se  mean_ci_lower  mean_ci_upper
        0                   7.9      0.5            6.9            8.9
        1                   3.0      0.2            2.6            3.4
        """
        frame = pd.DataFrame(
            np.column_stack([self.predicted_mean, self.se_mean, self.conf_int(alpha)]),
            index=self.row_labels,
            columns=["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"],
        )
        return frame.rename_axis(columns=self.description or None)

    def __repr__(self) -> str:
        return repr(self.summary_frame())
