"""SPSS, Stata and R files, whose columns have types and whose codes may have labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.columns import clean_column
from smdemand.numerics.process import filtered_warnings
from smdemand.survey import files
from smdemand.survey import table as tables
from smdemand.survey.table import MOST_CELLS, Table


def read_spss(file: Path, encoding: str | None) -> Table:
    """An SPSS file. Codes that it declares missing become blanks."""
    pyreadstat = files.extra("pyreadstat", "spss", file)
    with files.parsing(file, "an SPSS file"):
        _, about = pyreadstat.read_sav(str(file), metadataonly=True, encoding=encoding)
    tables.check_size(about.number_rows or 0, about.number_columns)
    with files.parsing(file, "an SPSS file"):
        most = MOST_CELLS // about.number_columns + 1  # the stated count of rows may be absent
        frame, about = pyreadstat.read_sav(str(file), row_limit=most, encoding=encoding)
    return _table(frame, about.column_names_to_labels, about.variable_value_labels)


def read_stata(file: Path) -> Table:
    """A Stata file."""
    with (
        files.parsing(file, "a Stata file"),
        file.open("rb") as stream,
        pd.read_stata(stream, iterator=True) as reader,
    ):
        # pandas' categoricals cannot give two codes one label, as Stata can.
        frame, labels = reader.read(convert_categoricals=False), reader.variable_labels()
        sets = reader.value_labels()
        used = dict(zip(frame.columns, reader._lbllist, strict=True))  # no public name has this
    return _table(frame, labels, {name: sets[own] for name, own in used.items() if own in sets})


def read_r(file: Path, sheet: str | int | None, encoding: str | None) -> Table:
    """The data frame in an .rds file, or one of those in an .rda file or a list."""
    rdata = files.extra("rdata", "r", file)
    # A class with no maker, such as a tibble's, is read as the class that it extends.
    quiet = filtered_warnings("ignore", message="Missing constructor")
    with files.parsing(file, "an R file"), quiet, np.errstate(invalid="ignore"):
        objects = _r_objects(rdata, file, encoding)
    frames = {str(name): each for name, each in objects.items() if isinstance(each, _DataFrame)}
    one = sheet is None or not frames
    chosen = files.only_sheet(file, frames) if one else files.choose_sheet(frames, sheet or 0)
    with files.parsing(file, "an R data frame"):
        return chosen.table()


def _r_objects(rdata: Any, file: Path, encoding: str | None) -> Mapping[str, Any]:
    parsed = rdata.parser.parse_file(file)
    makers = {**rdata.conversion.DEFAULT_CLASS_MAP, **_R_CLASSES}

    def convert(node: Any) -> Any:
        return rdata.conversion.convert(
            replace(parsed, object=node), makers, default_encoding=encoding
        )

    node, objects = parsed.object, {}
    if node.info.type.name != "LIST":
        content = convert(node)
        return content if isinstance(content, Mapping) else {file.stem: content}
    # A saved workspace also holds functions and fits, some of which rdata cannot convert.
    while node.info.type.name == "LIST":
        name, (value, node) = convert(node.tag), node.value
        if value.info.type.name == "VEC" and value.attributes is not None:
            classes = convert(value.attributes).get("class", ())
            objects[name] = convert(value) if "data.frame" in classes else None
    return objects


def _table(frame: pd.DataFrame, labels: Mapping[str, Any], codes: dict[str, Any]) -> Table:
    tables.check_size(*frame.shape)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(frame, {name: label for name, label in labels.items() if label}, codes)


@dataclass(frozen=True)
class _Labelled:
    """A column that haven or Hmisc has labelled."""

    values: Any
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class _DataFrame:
    columns: Mapping[str, Any]
    attributes: Mapping[str, Any]

    def table(self) -> Table:
        names = list(map(str, self.attributes["names"]))
        if len(set(names)) < len(names):
            raise ValueError(f"it has several columns called {max(names, key=names.count)!r}")
        columns, labels, codes = {}, {}, {}
        if (rows := np.asarray(self.attributes["row.names"])).dtype.kind == "U":
            columns["rownames"] = _column(rows)
        for name, values in zip(names, self.columns.values(), strict=True):
            about = values.attributes if isinstance(values, _Labelled) else {}
            while isinstance(values, _Labelled):
                values = values.values
            columns[name] = _declared_missing(_column(values), about)
            labels[name] = " ".join(about.get("label", []))
            if (coded := about.get("labels")) is not None:  # a named vector is an xarray
                codes[name] = dict(
                    zip(coded.values.tolist(), coded[coded.dims[0]].values.tolist(), strict=True)
                )
        return replace(_table(pd.DataFrame(columns), labels, codes), typed=True)


def _column(values: Any) -> pd.Series:
    """R has one type for whole numbers and fractions, and marks a blank in any type."""
    if isinstance(values, pd.Categorical | pd.DatetimeIndex):
        return pd.Series(values)
    if isinstance(values, list):
        return pd.Series(map(str, values))  # a list column, whose cells may be anything
    masked = np.ma.asarray(getattr(values, "values", values))
    if masked.ndim != 1:
        raise ValueError("one of its columns is a matrix")
    # R's NA among fractions is a signalling NaN, at which NumPy's arithmetic warns.
    column = pd.Series(masked.data)
    column = clean_column("", column.mask(np.ma.getmaskarray(masked) | column.isna()))
    whole = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.astype(np.int64) if whole else column


def _declared_missing(column: pd.Series, about: Mapping[str, Any]) -> pd.Series:
    if "na_values" in about:
        column = column.mask(column.isin(list(about["na_values"])))
    return column.mask(column.between(*about["na_range"])) if "na_range" in about else column


def _times(unit: Any) -> Any:
    return lambda values, _: pd.to_datetime(np.ma.filled(values * 1.0, np.nan), unit=unit)


_R_CLASSES = {
    "data.frame": _DataFrame,
    **dict.fromkeys(["haven_labelled", "haven_labelled_spss", "labelled"], _Labelled),
    "Date": _times("D"),
    "POSIXct": _times("s"),
    "integer64": lambda values, _: np.ma.masked_equal(values.view(np.int64), -(2**63)),
}
