"""The one call to formulaic, with what it would let pass turned into errors."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor

from smdemand.numerics import checks
from smdemand.numerics.arrays import Array
from smdemand.numerics.process import filtered_warnings

CATEGORICAL = Factor.Kind.CATEGORICAL


def evaluate(
    argument: str, text: str, spec: ModelSpec, rows: pd.DataFrame, context: Mapping[str, Any]
) -> tuple[Array, ModelSpec]:
    """The matrix, with a row for each of `rows`, and the spec with what it learnt from them."""
    data = rows.reset_index(drop=True)
    # formulaic's own Q fails where a method follows it, as in Q('my age').abs().
    materializer = PandasMaterializer(data, context={"Q": data.__getitem__, **context})
    try:
        # formulaic would code an unseen level as the reference level.
        with filtered_warnings("error", category=DataMismatchWarning), np.errstate(all="ignore"):
            # pandas warns when formulaic drops a category, even one that no row has.
            warnings.filterwarnings("ignore", "Constructing a Categorical")
            matrix: Any = materializer.get_model_matrix(spec, na_action="ignore", output="numpy")
            values = np.asarray(matrix, dtype=float)
    except (FormulaicError, DataMismatchWarning, ValueError, TypeError, LookupError) as error:
        raise ValueError(
            f"{argument}={text!r} cannot be evaluated on these data. {error}"
        ) from None
    # It would do the same to a label that comes out missing, as from pd.cut beyond its bins.
    for name, factor in materializer.factor_cache.items():
        if factor.metadata.kind is CATEGORICAL and name not in rows.columns:
            missing = np.asarray(pd.isna(factor.values.__wrapped__))
            if missing.any():
                raise ValueError(
                    f"{name!r} in {argument} has no level at row "
                    f"{checks.listing(rows.index[missing][:1])}. Make the term cover every row, "
                    "or compute it as a column of the data."
                )
    return values, matrix.model_spec
