"""A DataFrame of metrics, contrasts or comparisons as a `Table`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smdemand.report import numbers
from smdemand.report.cells import Section
from smdemand.report.labels import METRIC_NAMES, SYMBOLS, capitalised, coded, substituted, words
from smdemand.report.layouts import Table
from smdemand.report.prose import in_words

MOST_CELLS = 1_000_000
_HEADINGS = METRIC_NAMES | {
    **{f"{name}_se": f"SE of {label}" for name, label in METRIC_NAMES.items()},
    **{name: name for name in ("n", "k", "b", "p", "t", "z", "df")},
    "mean": "Mean",
    "sd": "SD",
    "se": "SE",
    "q25": "Lower quartile",
    "q75": "Upper quartile",
    "prop_zero": "Share of zeros",
    "n_missing": "Missing",
    "ssr": "Sum of squares",
    "r_squared": "R²",
    "mean_std_err": "SE of the mean",
    "observed_prob_zero": "Observed share of zeros",
    "prob_zero_std_err": "SE of the share",
    "fitted_prob_zero": "Fitted share of zeros",
    "id": "ID",
    "std_err": "SE",
    "pvalue": "p",
    "n_params": "Parameters",
    "delta_aic": "AIC difference",
    "llf": "Log-likelihood",
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
}
_ADJUSTMENTS = {
    "none": "",
    "holm": "Holm's method",
    "fdr": "the false discovery rate",
    "tukey": "Tukey's method",
    "bonferroni": "Bonferroni's method",
}
_CONTRAST_DETAIL = ("mean", "mean1", "mean2", "pvalue_unadjusted")
_LEVELS = {
    "typical": "Values are for the typical {}, whose random effects are zero.",
    "population": "Values are for the population.",
    "subject": "Values are each {}'s own.",
}
_IN_REASONS = SYMBOLS | {"ev": "it", "censor=": "censoring", "zeros=": "a hurdle"}
_IN_REASONS["unadjusted:"] = "not adjusted for covariates, since"
_ESTIMATE = ["estimate", "std_err", "lower", "upper", "pvalue"]


def frame_table(
    frames: Mapping[str, pd.DataFrame], alone: bool, digits: int, subject: str = "subject"
) -> tuple[Table, dict[str, str]]:
    """The frames, one under another, and the printed label of each name in them."""
    size = sum(frame.size for frame in frames.values())
    if not 0 < size <= MOST_CELLS:
        raise ValueError(f"results has {size:,} cells; a table needs from 1 to {MOST_CELLS:,}.")
    flat = {name: _flat(frame) for name, frame in frames.items()}
    values = pd.concat(flat.values(), ignore_index=True)
    shown, notes = with_notes(values, subject)
    printed = {name: _HEADINGS.get(name, capitalised(words(name))) for name in values}
    has_centre = _holds_numbers(shown, "estimate")
    has_limits = _holds_numbers(shown, "lower") and _holds_numbers(shown, "upper")
    shares = {"base", "new"} if has_centre and {"base", "new"} <= set(shown) else set()
    if shares:
        printed |= {"base": "Base share", "new": "New share", "estimate": "Change (%)"}
    together: dict[str, Any] = {}
    if has_centre or has_limits:
        names = ("estimate", "std_err", "lower", "pvalue")
        together = dict(zip(names, zip(*estimate_cells(shown, digits), strict=True), strict=True))
    if has_limits:
        printed["lower"], shown = _interval_heading(frames), shown.drop(columns="upper")
    else:
        together.pop("lower", None)

    columns = []
    for place, (name, column) in enumerate(shown.items()):
        if not _holds_numbers(shown, name):
            texts = [_text(value) for value in column]
            printed |= {text: _label(name, text) for text in set(texts) - set(printed)}
            columns.append([_label(name, text) for text in texts])
        elif name in together:
            columns.append(together[name])
        else:
            is_label = has_centre and place < shown.columns.get_loc("estimate")
            columns.append(
                _numbers(name, column, digits, (is_label and name not in shares) or name == "price")
            )

    rows, sections = [list(row) for row in zip(*columns, strict=True)], []
    for name, frame in flat.items():
        sections.append(Section("" if alone else name, rows[: len(frame)]))
        rows = rows[len(frame) :]
    header = [printed[name] for name in shown]
    numeric = [_holds_numbers(shown, name) for name in shown]
    return Table(header, sections, numeric, values, "", notes), printed


def estimate_cells(frame: pd.DataFrame, digits: int) -> list[numbers.Estimate]:
    """Each row's estimate, standard error, interval and p-value, where it has them."""
    blank = [np.nan] * len(frame)
    columns = [_floats(frame[n]).tolist() if _holds_numbers(frame, n) else blank for n in _ESTIMATE]
    return [numbers.Estimate.of(row, digits) for row in zip(*columns, strict=True)]


def _label(column: str, text: str) -> str:
    if column == "metric":
        return METRIC_NAMES.get(text, text)
    return coded(text) if column == "attribute" else text


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its row labels as columns, unless they are only row numbers."""
    names = [" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame]
    flat = frame.set_axis(names, axis=1).reset_index(drop=True)
    if frame.index.names != [None] or not pd.api.types.is_integer_dtype(frame.index):
        levels = [" " * i if n is None else str(n) for i, n in enumerate(frame.index.names)]
        index = frame.index.to_frame(index=False, name=levels if len(levels) > 1 else levels[0])
        flat = pd.concat([index.drop(columns=names, errors="ignore"), flat], axis=1)
    if flat.columns.has_duplicates:
        name = flat.columns[flat.columns.duplicated()][0]
        raise ValueError(f"results has several columns called {name!r}. Rename all but one.")
    return flat


def with_notes(values: pd.DataFrame, subject: str) -> tuple[pd.DataFrame, list[str]]:
    """The columns to print, and notes that replace the columns of levels, methods and reasons."""
    notes: list[str] = []
    if "estimate" not in values:
        return values, notes
    if "metric" not in values:
        return _with_choice_notes(values)
    if "level" in values and values["level"].nunique() == 1:
        level = values["level"].dropna().iloc[0]
        notes.append(_LEVELS[level].format(subject) if level in _LEVELS else f"Level: {level}.")
        values = values.drop(columns="level")
    if "adjust" in values and values["adjust"].nunique() == 1:
        if method := _ADJUSTMENTS.get(adjust := values["adjust"].dropna().iloc[0], adjust):
            notes.append(f"p-values are adjusted by {method}, within each metric and group.")
        values = values.drop(columns=["adjust", *_CONTRAST_DETAIL], errors="ignore")
    if "extrapolated" in values and not values["extrapolated"].any():
        values = values.drop(columns="extrapolated")
    for column in values.columns.intersection(["reason", "note"]):
        texts = values[column].map(_text)
        clauses = values[["metric"]].assign(
            text=texts.str.split("; ") if column == "note" else texts
        )
        clauses = clauses.explode("text")
        for reason, metrics in clauses[clauses["text"] != ""].groupby("text", sort=False)["metric"]:
            names = in_words((METRIC_NAMES.get(name, name) for name in metrics.unique()), 20)
            notes.append(f"{names}: {substituted(reason, _IN_REASONS).rstrip('.')}.")
        values = values.drop(columns=column)
    return values, notes


def _with_choice_notes(values: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """As `with_notes`, for a choice model's values. What holds for every row becomes a note."""
    notes: list[str] = []
    if "reason" not in values:
        return values, notes
    for name, start in (("statistic", "Each estimate is a"), ("held", "Held:")):
        if name in values and values[name].nunique() == 1:
            notes += [f"{start} {text}." for text in values[name][:1] if text]
            values = values.drop(columns=name)
    return values.drop(columns="reason"), notes + list(
        filter(None, values["reason"].map(_text).unique())
    )


def _interval_heading(frames: Mapping[str, pd.DataFrame]) -> str:
    alphas = {frame.attrs.get("alpha") for frame in frames.values()}
    return "CI" if None in alphas or len(alphas) > 1 else f"{100 * (1 - alphas.pop()):g}% CI"


def _holds_numbers(frame: pd.DataFrame, name: str) -> bool:
    return name in frame and frame[name].dtype.kind in "fiu"


def _floats(column: pd.Series) -> Any:
    return column.to_numpy(dtype=float, na_value=np.nan)


def _numbers(name: str, column: pd.Series, digits: int, is_label: bool) -> list[str]:
    values = _floats(column)
    if name in ("p", "pvalue", "pvalue_unadjusted"):
        return list(map(numbers.probability, values.tolist()))
    if column.dtype.kind != "f":
        # A spreadsheet keeps 15 figures, so a longer identifier stays text.
        return [text if len(text) > 15 else numbers.read(text) for text in map(_text, column)]
    if is_label or not (np.nan_to_num(values, posinf=0, neginf=0) % 1).any():
        return list(map(numbers.exact, values.tolist()))
    return [numbers.rounded(value, 1 if name == "df" else digits) for value in values.tolist()]


def _text(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return "" if pd.api.types.is_scalar(value) and pd.isna(value) else str(value)
