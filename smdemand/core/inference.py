"""The covariance of the estimates and its degrees of freedom, under the options given to `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.columns import without_blanks
from smdemand.core.estimate import Estimate
from smdemand.core.model import Model
from smdemand.core.schema import Schema
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, constant_within, first_rows


@dataclass(frozen=True)
class Inference:
    """A covariance, with each parameter's degrees of freedom: infinite for z tests."""

    cov_type: str
    cov: Array
    df: Array
    cluster: str | None = None
    """The column clustered on, if it was given by name."""
    clusters: Array | None = None
    """Each unit's cluster."""
    clustered: Array = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    """The parameters whose errors are clustered by subject although `cov_type` is "nonrobust"."""


INFERENCE_SCHEMA = Schema(Inference, "cov_type cov df cluster clusters clustered")


class CovarianceRequest:
    """`cov_type`, `cov_kwds` and `use_t`, checked before the fit starts."""

    def __init__(
        self, model: Model, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool
    ) -> None:
        self.model = model
        self.use_t = checks.flag("use_t", use_t)
        self.cov_type = checks.one_of("cov_type", cov_type, ["nonrobust", "HC0", "cluster"])
        if not isinstance(cov_kwds, Mapping | None):
            raise TypeError(
                f"cov_kwds must be a dict, as in {{'groups': 'site'}}, not {cov_kwds!r:.60}."
            )
        keywords = {name: value for name, value in (cov_kwds or {}).items() if value is not None}
        if set(keywords) != ({"groups"} if cov_type == "cluster" else set()):
            raise ValueError(
                f"cov_type={cov_type!r} does not go with cov_kwds holding {list(keywords)}. To "
                "cluster, pass cov_type='cluster', cov_kwds={'groups': 'a column name'}."
            )
        groups = keywords.get("groups")
        self.cluster = groups if isinstance(groups, str) else None
        self.clusters = None if groups is None else cluster_codes(model, groups)

    def answer(self, estimate: Estimate) -> Inference:
        """The covariance for this estimate."""
        influence, sandwich, strata = estimate.influence, estimate.sandwich, self.model._strata
        assert influence is not None
        between_df = np.array([parameter.between_df for parameter in self.model.parameters])
        sizes, clustered = (
            np.full(len(between_df), float(len(influence))),
            np.zeros(0, dtype=np.intp),
        )
        df = np.maximum(sizes - between_df, 1.0)
        if strata and self.cov_type == "nonrobust":
            sizes, df = np.where(np.isnan(strata.df), [sizes, df], [strata.sizes, strata.df])
            clustered = np.flatnonzero(strata.clustered & (np.diag(estimate.cov) > 0))
        if self.clusters is not None:
            totals = pd.DataFrame(influence).groupby(self.clusters).sum(min_count=1).to_numpy()
            cov = totals.T @ totals * len(totals) / (len(totals) - 1)
            df = np.minimum(df, len(totals) - 1)
        else:
            cov = influence.T @ influence if self.cov_type == "HC0" else estimate.cov
            if self.use_t:
                cov = cov * np.sqrt(np.outer(sizes / df, sizes / df))
        if len(clustered) and sandwich:
            cov = sandwich.replace_in(cov, clustered)
            # The design takes people as equally informative, and Satterthwaite's rule takes them as
            # unequally as the model says. Real answers lie between: see the relabelling benchmark.
            df[clustered] = np.sqrt(df * np.minimum(df, sandwich.df))[clustered]
        return Inference(
            self.cov_type,
            cov,
            df if self.use_t else df * np.inf,
            self.cluster,
            self.clusters,
            clustered,
        )


def cluster_codes(model: Model, groups: Any) -> Array:
    """Each unit's cluster, from a column name or from labels for the fitted rows."""
    source = model.variables.source
    label = repr(groups) if isinstance(groups, str) else "cov_kwds['groups']"
    if isinstance(groups, str):
        if groups not in source.columns:
            raise ValueError(
                f"There is no column {label} to cluster on. "
                f"{checks.suggestion(groups, source.columns)}"
            )
        groups = source[groups]
    elif isinstance(groups, pd.Series) and groups.index.is_unique:
        groups = groups.reindex(source.index)
    if np.shape(groups) != (len(source),):
        raise ValueError(
            f"{label} has shape {np.shape(groups)}, but the fit has {len(source):,} rows. "
            "Pass the name of a column instead."
        )
    codes, labels = pd.factorize(without_blanks(pd.Series(groups)), sort=True)
    if codes.min() < 0:
        raise ValueError(f"{label} has missing values. Fill them, or drop those rows, to cluster.")
    if len(labels) < 2:
        raise ValueError(f"{label} has a single value. Clustering needs at least two.")
    if not constant_within(codes, model.units):
        raise ValueError(f"{label} varies within a subject. Cluster on a column that does not.")
    return codes[first_rows(model.units)]
