"""Steps that bring a saved state from each format version to the next.

They work on plain values alone, so they stay valid however the classes change.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.formulas import factors_in

type State = dict[str, Any]
# Names that code uses without calling them, which a file with no data cannot tell from columns.
_NOT_COLUMNS = {"np", "contr", "Diff", "Helmert", "Poly", "Sum", "Treatment"}
_NOT_COLUMNS |= {"abs", "bool", "float", "int", "len", "object", "round", "str"}


def _model_1_to_2(kind: str, model: State) -> None:
    model["other_columns"] = None
    frame = model["frame" if kind == "choice" else "data"]
    fitted = frame if frame is None or kind == "choice" else frame.dropna()
    for design in _designs_in(model["specification"]):
        design["columns"] = dict(_column_types(design, fitted, model["context"]))
    if kind == "choice":
        model["sample"], spec = model.pop("census"), model["specification"]
        spec["summaries"] = spec.pop("profile")
        spec["covariate_sds"] = spec.pop("covariate_spreads")
        spec["multiplier_centres"] = spec.pop("log_centres")
        spec["multiplier_sds"] = spec.pop("log_spreads")
        for record in (*spec["coding"]["columns"], *spec["indicators"]):
            record["sd"] = record.pop("spread")
        for record, indicator_kind in zip(spec["indicators"], spec.pop("kinds"), strict=True):
            record["kind"] = indicator_kind
        spec["response"] = {"expression": spec["response"], "ranked": False, "worst": None}
        spec |= {"numeraire": None, "nests": {}, "classes": None}
        spec["keys"]["lacking"], spec["coding"]["determined"] = None, []
        model |= {"alternatives": None, "starts": [1, 1]}
        return
    spec, regime = model["specification"], model.pop("regime", {})
    shapes = {"k_infinite": "k", "sharp": "zeros_log_price"}
    model["limits"] = [shapes[name] for name, reached in regime.items() if reached]
    spec["between_df"] = spec.pop("lost_df")
    spec["between_df"]["shapes"] = spec["between_df"].pop("bend")
    spec["rate_intercept"] = spec.pop("alpha_constant", None)
    # A cross-price fit did not keep its range of prices, which is found again from its data.
    spec["x_range"] = spec.pop("price_range", np.full(3, np.nan))
    added = dict.fromkeys(
        ["censor", "cap", "zeros", "price_offset", "series", "errors", "rounding"]
    )
    added["nonbuyers"], spec["notes"] = False, []
    options = spec["options"] = added | spec["options"]
    k, offset = spec.pop("k", None), spec.pop("price_offset", None)
    spec["constants"] = {"k": k} if options.get("k") == "range" else {}
    spec["constants"] |= {} if offset is None else {"price_offset": offset}


def _designs_in(value: Any) -> Iterator[State]:
    if isinstance(value, dict) and {"formula", "transforms"} <= value.keys():
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _designs_in(item)


def _column_types(
    design: State, frame: pd.DataFrame | None, context: State
) -> Iterator[tuple[str, State]]:
    """Version 1 kept no types. They are those of its data, or else what its levels tell."""
    factors = factors_in(design["argument"], design["formula"])
    # Of several factors that read a column, the last, which tells the most, decides.
    for factor in sorted(factors, key=lambda each: (each.column is not None, not each.is_declared)):
        levels = design["levels"].get(factor.text)
        for name in (*factor.quoted, *factor.values):
            if frame is not None and name in frame.columns:
                yield name, _type_of(frame[name])
            elif name == factor.column and factor.is_declared:
                yield name, _type_of(pd.Series(levels))
            elif name == factor.column:
                yield name, {"kind": "category" if levels else "float64", "categories": levels}
            elif name in factor.quoted or not (name in context or name in _NOT_COLUMNS):
                yield name, {"kind": "unknown", "categories": None}


def _type_of(column: pd.Series) -> State:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.remove_unused_categories().cat.categories.tolist()
        return {"kind": "ordered" if column.cat.ordered else "category", "categories": categories}
    is_text = pd.api.types.infer_dtype(column) == "string"
    plain = str(column.dtype) if isinstance(column.dtype, np.dtype) else "object"
    return {"kind": "text" if is_text else plain, "categories": None}


def _results_1_to_2(state: State) -> None:
    state["estimate"]["at_bound"] = state["estimate"].pop("pinned")
    state["estimate"]["least_determined"], state["estimate"]["held"] = [], {}
    state["kept"], state["estimate"]["sandwich"] = None, None
    state["inference"] |= {"clusters": None, "clustered": np.zeros(0, dtype=int)}
    if posterior := state.setdefault("posterior", None):
        posterior["zero_kind"] = np.zeros(0)


# By the version that they start from: the step for a model, and then the step for its results.
STEPS: dict[int, tuple[Callable[[str, State], None], Callable[[State], None]]] = {
    1: (_model_1_to_2, _results_1_to_2),
}
