"""Single columns: in a type that formulas code rightly, and new ones in the type of the fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.core.schema import Schema
from smdemand.numerics import checks
from smdemand.numerics.arrays import Array, first_rows


@dataclass(frozen=True)
class ColumnType:
    """The type that a column had in the fitted data, in plain values that can be saved."""

    kind: str
    """One of "text", "category", "ordered", a NumPy type's name, or "unknown" in an old file."""
    categories: list[Any] | None = None

    @classmethod
    def of(cls, column: pd.Series) -> ColumnType:
        """The type of a clean column."""
        if isinstance(dtype := column.dtype, pd.CategoricalDtype):
            return cls("ordered" if dtype.ordered else "category", dtype.categories.tolist())
        is_text = pd.api.types.infer_dtype(column) == "string"
        return cls("text" if is_text else str(dtype))

    def convert(self, name: str, column: pd.Series, levels: list[Any] | None) -> pd.Series:
        """A new column, with no missing value, in this type. It must keep to any `levels`."""
        if self.kind.startswith(("datetime", "timedelta")):
            column = self._times(name, column)
        codes = None if levels is None else _level_codes(name, column, levels)
        if self.categories is not None:
            codes = _level_codes(name, column, self.categories)
            values: Any = pd.Categorical.from_codes(codes, self.categories, self.kind == "ordered")
        elif levels is not None and column.dtype.kind in "mM":
            values = pd.Categorical.from_codes(codes, levels, ordered=True)
        elif levels is not None:
            values = np.fromiter(levels, dtype=object)[codes]
            if self.kind.startswith(("bool", "int", "uint", "float")):
                values = values.astype(self.kind)
        elif self.kind.startswith(("bool", "int", "uint", "float")):
            values = self._numbers(name, column)
        elif self.kind in ("text", "object"):
            values = column.to_numpy(dtype=object)
            if self.kind == "text" and pd.api.types.infer_dtype(values) != "string":
                odd = next(value for value in values if not isinstance(value, str))
                raise ValueError(
                    f"{name!r} was text in the fitted data, but the new data have "
                    f"{checks.listing([odd])}. Give it as text, as with .astype(str)."
                )
        else:
            return clean_column(name, column).reset_index(drop=True)
        return pd.Series(values, dtype=values.dtype)

    def _numbers(self, name: str, column: pd.Series) -> Array:
        """In this type where that loses nothing: a mean age need not be whole."""
        if column.dtype == self.kind:
            return column.to_numpy()
        values = as_numbers(repr(name), column)
        with np.errstate(all="ignore"):
            converted = values.astype(self.kind)
        return converted if (converted == values).all() else values

    def _times(self, name: str, column: pd.Series) -> pd.Series:
        try:
            if not pd.api.types.is_numeric_dtype(column):
                return column.astype(self.kind)
        except TypeError, ValueError:
            pass
        raise ValueError(
            f"{name!r} held dates or durations in the fitted data, but the new data have "
            f"{checks.listing(column[:3])}. Convert it with pd.to_datetime or pd.to_timedelta."
        )


COLUMN_SCHEMA = Schema(ColumnType, "kind categories")


def _level_codes(name: str, column: pd.Series, levels: list[Any]) -> Array:
    """Each value's place among the levels. Python's equality decides, so True is 1, as is 1.0."""
    codes, found = pd.factorize(column)
    places = {level: place for place, level in enumerate(levels)}
    # Stata keeps a dose of 0.1 in single precision, where it is another number.
    single = {np.float32(v): place for v, place in places.items() if isinstance(v, float)}
    matched = []
    for value in found.tolist():
        place = places.get(value, single.get(np.float32(value)) if type(value) is float else None)
        if place is None:
            raise ValueError(
                f"{name!r} has the level {checks.listing([value])}, which the fitted data do not "
                f"have. {checks.suggestion(value, levels)}"
            )
        matched.append(place)
    return np.array(matched, dtype=np.intp)[codes]


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    """The one column with this name."""
    return _single(name, frame[name])


def _single(name: str, column: Any) -> pd.Series:
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"The data have several columns called {name!r}. Rename all but one.")
    return column


def clean_column(name: str, column: pd.Series) -> pd.Series:
    """A column in a dtype that formulaic codes rightly: NumPy numbers, objects or categories."""
    plain = _plain(_single(name, column))
    if plain.dtype.kind in "iu" and plain.to_numpy().itemsize < 8:
        # Arithmetic in a formula would overflow in the narrow types that Stata files have.
        plain = plain.astype(np.int64)
    if plain.dtype.kind == "f" and column.dtype.kind != "f":
        too_long = (np.abs(plain.to_numpy()) >= 2.0**53).any()
        if too_long and plain.nunique() < column.nunique():
            raise ValueError(
                f"{name!r} has numbers too long to tell apart as floats. If they are labels, "
                "convert them with .astype('string')."
            )
    return plain


def _plain(column: pd.Series) -> pd.Series:
    if column.dtype == object:
        is_decimal = pd.api.types.infer_dtype(column) == "decimal"
        column = (
            column.map(float, na_action="ignore").astype(float)
            if is_decimal
            else column.infer_objects()
        )
    if isinstance(column.dtype, np.dtype | pd.CategoricalDtype):
        return column
    if pd.api.types.is_numeric_dtype(column.dtype):
        if column.hasnans:
            values = column.to_numpy(dtype=float, na_value=np.nan)
        else:
            values = column.to_numpy(dtype=column.dtype.numpy_dtype)
    else:
        values = column.to_numpy(dtype=object, na_value=np.nan)
    return pd.Series(values, index=column.index, dtype=values.dtype)


def by_identity(objects: Array) -> tuple[Array, Array]:
    """Codes into the distinct objects of an object array, some of which may still be equal.

    Readers give equal text one object, whose address is far quicker to hash than the text.
    """
    codes = pd.factorize(np.frombuffer(objects.tobytes(), dtype=np.uintp))[0]
    return codes, objects[first_rows(codes)] if len(codes) else objects


def without_blanks(labels: pd.Series) -> pd.Series:
    """Labels with empty text as missing. It would otherwise make one subject of many."""
    if labels.dtype.kind != "O":
        return labels
    found = by_identity(labels.to_numpy())[1] if labels.dtype == object else labels.unique()
    blank = [v for v in found.tolist() if isinstance(v, str) and not v.strip()]
    return labels.mask(labels.isin(blank)) if blank else labels


def as_numbers(label: str, column: pd.Series) -> Array:
    """A column as floats, refusing text and dates."""
    if column.dtype.kind in "mM":
        raise TypeError(f"{label} must hold numbers, not dates or durations.")
    if not pd.api.types.is_numeric_dtype(column):
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        text = column[numbers.isna().to_numpy() & column.notna().to_numpy()]
        if len(text):
            raise ValueError(
                f"{label} must hold numbers, but row {checks.listing(text.index[:1])} has "
                f"{text.iloc[0]!r}. Correct it, or replace it with NaN."
            )
        column = numbers
    return column.to_numpy(dtype=float, na_value=np.nan, copy=True)
