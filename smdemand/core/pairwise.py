"""Wald tests of every pair of a factor's levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import MultiCompResult, t_test_multi

from smdemand.core.model import Model
from smdemand.numerics import checks


def pairwise_tests(
    results: Any,
    model: Model,
    term_name: str,
    method: str | list[str],
    alpha: float,
    factor_labels: Sequence[str] | None,
) -> MultiCompResult:
    """See `Results.t_test_pairwise`."""
    terms = dict.fromkeys(parameter.term for parameter in model.parameters if parameter.term)
    codings = {term: found for term in terms if (found := _coding(model, term)) is not None}
    if not codings:
        raise ValueError(f"term_name={term_name!r} is not known: no term is a single factor.")
    coding = codings[checks.one_of("term_name", term_name, codings)]
    labels = list(coding.index if factor_labels is None else factor_labels)
    if len(labels) != len(coding):
        raise ValueError(
            f"factor_labels has {len(labels)} labels, but {term_name} has the {len(coding)} levels "
            f"{checks.listing(coding.index)}. Give one for each, in that order."
        )
    own = [i for i, parameter in enumerate(model.parameters) if parameter.term == term_name]
    rows = coding.to_numpy() @ np.eye(len(model.parameters))[own]
    first, second = np.triu_indices(len(labels), 1)
    names = [f"{labels[b]}-{labels[a]}" for a, b in zip(first, second, strict=True)]
    contrasts = rows[second] - rows[first]
    return MultiCompResult(
        result_frame=t_test_multi(results, contrasts, method, alpha, contrast_names=names),
        contrasts=contrasts,
        term=term_name,
        contrast_labels=names,
        term_encoding_matrix=coding.to_numpy(),
    )


def _coding(model: Model, term_name: str) -> pd.DataFrame | None:
    """Each level's weights on a term's parameters. A column with no parameter counts as zero."""
    columns = [parameter.column for parameter in model.parameters if parameter.term == term_name]
    for design in model._designs():
        for term, places in design.terms.items():
            if set(columns) <= {design.names[j] for j in places}:
                coding = design.coding(term, model.context)
                return None if coding is None else coding[columns]
    return None
