"""Observed means and shares of zeros beside the model's own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smdemand.consumption.fitting.rows import price_levels
from smdemand.consumption.measures.corrections import Entries
from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.measures.people import people_of
from smdemand.mixed.results import MixedResults
from smdemand.numerics import checks


def agreement_table(results: MixedResults, by: str | Sequence[str] | None) -> pd.DataFrame:
    """See `ConsumptionResults.observed_vs_fitted`."""
    people, by = people_of(results), checks.names("by", by)
    for name in by:
        Covariates(results.model).check("by", name)
    entries = Entries(people, by, price_levels(people.asked.price), common=False)
    groups, chosen = entries.populations()
    columns = {"price": entries.price, "n": entries.subjects}
    for which in ("mean", "prob_zero"):
        means, influence = entries.means(which)
        fitted = np.full(len(means), np.nan)
        if not groups.why_undefined(which):
            fitted = groups.fitted.at(chosen, entries.price[:, None], which)[:, 0]
        errors = np.where(entries.subjects > 1, np.linalg.norm(influence, axis=0), np.nan)
        columns |= {
            f"observed_{which}": means,
            f"{which}_std_err": errors,
            f"fitted_{which}": fitted,
        }
    labels = entries.labels.iloc[entries.group].reset_index(drop=True)
    return pd.concat(
        [labels.rename(columns={name: f"{name}_" for name in columns}), pd.DataFrame(columns)],
        axis=1,
    )
