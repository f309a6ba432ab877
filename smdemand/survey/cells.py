"""What a cell means: a blank, a number in someone's notation, an id or a label."""

import math
import numbers
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smdemand.numerics.arrays import Array

BLANKS = frozenset({"NA", "NaN", "nan"})
"""How R, Python and MATLAB write a blank."""
UNCALCULATED = "\x01uncalculated"
"""Stands for a formula that no spreadsheet program has calculated. No real cell can hold it."""
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff")) | {0xA0: " ", 0x202F: " "}
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:[ ,'\u2019]\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d*)?")
_SWAP = str.maketrans(".,", ",.")
# A mark that cannot be a thousands separator: it lacks three digits after it, or follows a 0.
_DECIMAL = {
    mark: re.compile(rf"^[-+]?(?:[\d.,]*\{mark}(?:\d\d?|\d{{4,}})|0?\{mark}\d+)$", re.MULTILINE)
    for mark in ".,"
}
_WHOLE = re.compile(r"(0|[1-9][0-9]{0,17})(?:\.0)?")
_PADDED = re.compile(r"0\d+|\d{16,}")


@dataclass(frozen=True)
class Money:
    """A number that a spreadsheet shows with a unit, as 25 is shown as 25¢."""

    amount: float
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Notation:
    """A decimal mark. Unless it is `sure`, text that either mark could read is not a number."""

    mark: str = "."
    sure: bool = False

    def given(self, texts: Iterable[Any], marks: str = ".,") -> Notation:
        """The first of `marks` that these texts show to be decimal, or else this notation."""
        joined = "\n".join(text for text in texts if isinstance(text, str))
        shown = [mark for mark in marks if mark in joined and _DECIMAL[mark].search(joined)]
        return Notation(shown[0], True) if shown else self

    def number(self, cell: Any) -> float | None:
        """The cell's number, NaN for a blank, and None for anything else."""
        if not isinstance(cell, str):
            is_number = isinstance(cell, numbers.Number) and not isinstance(cell, bool | complex)
            return float(cell) if is_number else None
        if cell.isdecimal():
            return float(cell)
        if not cell or cell in BLANKS:
            return math.nan
        if not self.sure and (self.mark == "," or "," in cell) and _EITHER_WAY.fullmatch(cell):
            return None
        text = cell if self.mark == "." else cell.translate(_SWAP)
        if _PLAIN.fullmatch(text):
            return float(text)
        return float(re.sub(r"[ ,'\u2019]", "", text)) if _GROUPED.fullmatch(text) else None

    def numbers(self, cells: list[Any]) -> Array:
        """The `number` of each cell, with minus infinity where there is none."""
        if self.mark == ".":
            # Digits and points alone take a fast path, since there may be millions of cells.
            with suppress(TypeError, ValueError):
                texts = ["" if cell in BLANKS else cell for cell in cells]
                if not "".join(texts).encode().translate(None, b"0123456789.e-"):
                    return np.array([float(text or "nan") for text in texts]) + 0.0
        found = map(self.number, cells)
        return np.array([-math.inf if value is None else value for value in found]) + 0.0


def tidy(cell: Any) -> Any:
    """Text without outer spaces or invisible characters, and with its accents composed."""
    if not isinstance(cell, str):
        return cell
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    return cell.strip()


def as_text(cell: Any) -> str:
    """A cell as it would be typed: 5 for 5.0, and nothing for a blank."""
    if isinstance(cell, str):
        return str(tidy(cell))
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else np.format_float_positional(cell, trim="-")
    return "" if cell is None or cell is pd.NA or cell is pd.NaT else str(cell)


def distinct(values: Any) -> tuple[Array, list[Any]]:
    """Codes into the tidied distinct cells, so that each is read once. A blank is ""."""
    codes, cells = pd.factorize(values)
    cells = [tidy(cell) for cell in cells.tolist()]
    return (codes, [*cells, ""]) if (codes < 0).any() else (codes, cells)


def matcher(wanted: Iterable[Any], notation: Notation) -> Callable[[Any], int | None]:
    """A function that finds a cell among `wanted`, where -99, "-99" and "-99.0" are one value."""

    def key(cell: Any) -> Any:
        value = notation.number(tidy(cell))
        return tidy(cell) if value is None or math.isnan(value) else value

    places = {key(value): place for place, value in enumerate(wanted)}
    return (lambda cell: places.get(key(cell))) if places else (lambda cell: None)


def ids(values: Any) -> pd.Categorical:
    """Whole numbers if that loses nothing, else text: 007, 1.10 and 1e3 stay as they are."""
    codes, cells = distinct(values)
    texts = [as_text(cell) for cell in cells]
    whole = all(map(_WHOLE.fullmatch, texts))
    merged, labels = pd.Index(
        [int(text.removesuffix(".0")) for text in texts] if whole else texts
    ).factorize()
    return pd.Categorical.from_codes(merged[codes], labels)


def covariate(values: Any, notation: Notation, missing: Iterable[Any]) -> Any:
    """A column as numbers, truth values or labels, whichever loses no information."""
    codes, cells = distinct(values)
    is_missing = matcher(missing, notation)
    cells = [cell if is_missing(cell) is None else "" for cell in cells]
    texts = [cell for cell in cells if isinstance(cell, str)]
    if len(texts) == len(cells) and {text.lower() for text in texts} <= {"true", "false"}:
        return np.array([text.lower() == "true" for text in texts])[codes]
    # In "1,3", the comma of a tick-all-that-apply answer is not a decimal mark.
    notation = notation.given(texts, ".," if notation.mark == "," else ".")
    found = [notation.number(cell) for cell in cells]
    if None not in found and not any(map(_PADDED.fullmatch, texts)):
        floats = np.array(found, dtype=float)
        whole = ((np.abs(floats) < 2**53) & (floats == np.round(floats))).all()
        return (floats.astype(np.int64) if whole else floats)[codes]
    if any(texts):
        cells = [as_text(cell) for cell in cells]
    return pd.Series([np.nan if cell == "" else cell for cell in cells]).array.take(codes)
