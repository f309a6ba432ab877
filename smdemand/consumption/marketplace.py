"""`elasticities`: the fits of one marketplace in a single table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from smdemand.consumption.measures.covariates import Covariates
from smdemand.consumption.results import ConsumptionResults
from smdemand.numerics import checks


def elasticities(
    fits: Mapping[str, ConsumptionResults],
    *,
    product: str | None = None,
    by: str | Sequence[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Each product's own-price or cross-price elasticity, from the fits of one marketplace.

    Parameters
    ----------
    fits : dict
        Results of `demand` and `cross_price` by name. A fit of one product takes that name.
    product : str, optional
        The covariate that tells the products apart, in any fit that holds several.
    by : str or list of str, optional
        Other covariates, which every fit must have, within whose values each product gets a row.
    **options
        `prices`, `at`, `calibrate` and the significance level `alpha`, as in a fit's own
        `elasticities`.

    Returns
    -------
    DataFrame
        A row for each `product`, with the columns of a fit's own `elasticities`.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("marketplace")
    >>> own = smd.demand("y ~ price", data.query("target == 'own'"), re="id", k=2).fit()
    >>> snus = smd.cross_price("y ~ price", data.query("group == 'Snus'"), re="qalone | id").fit()
    >>> smd.elasticities({"Cigarettes": own, "Snus": snus})["relation"].tolist()
    ['own', 'substitute']
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError(
            "fits must be a dict of fits by name, as in {'Cigarettes': own, 'others': cross}, "
            f"not {'an empty one.' if isinstance(fits, Mapping) else checks.described(fits)}"
        )
    for name, fit in fits.items():
        if not isinstance(fit, ConsumptionResults):
            raise TypeError(
                f"fits[{name!r}] must be a fit of demand or cross_price, "
                f"not {checks.described(fit)}"
            )
    by, known = checks.names("by", by), {k: Covariates(fit.model).names for k, fit in fits.items()}
    covariates = list(dict.fromkeys(name for some in known.values() for name in some))
    if product is not None and product not in covariates:
        advice = checks.suggestion(product, covariates) if covariates else "Leave it out."
        raise ValueError(f"product={product!r} is a covariate of none of the fits. {advice}")
    if clash := [name for name in by if name in (product, "product")]:
        raise ValueError(
            f"by names {clash[0]!r}, the column of products. Pass it as product= alone."
        )
    tables = []
    for name, fit in fits.items():
        several = [product] if product is not None and product in known[name] else []
        table = fit.elasticities([*several, *by], **options)
        table.insert(0, "product", table.pop(several[0]).astype(object) if several else name)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
