"""The options of reading, checked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from smdemand.numerics import checks


@dataclass(frozen=True)
class Options:
    """The options that `read_purchase_task` and `to_long` share, as the caller gave them."""

    id: Any
    columns: Any
    prices: Any
    price: str | None
    y: str | None
    covariates: str | Sequence[str] | None
    na_values: Any
    recode: Mapping[Any, float] | None
    duplicates: str
    skip_rows: Any
    decimal: str | None
    keep_default_na: bool

    def __post_init__(self) -> None:
        checks.one_of("duplicates", self.duplicates, ["error", "first", "last", "keep", "mean"])
        checks.one_of("decimal", "." if self.decimal is None else self.decimal, [".", ","])
        checks.flag("keep_default_na", self.keep_default_na)
        checks.names("covariates", self.covariates)
        if self.recode is not None and not isinstance(self.recode, Mapping):
            raise TypeError(
                f"recode must be a dict such as {{'none': 0}}, not {self.recode!r:.60}."
            )
        for value in (self.recode or {}).values():
            if checks.number("Each value of recode", value) < 0:
                raise ValueError(f"recode must give answers of 0 or more, not {value}.")
        if self.columns is not None and (self.price is not None or self.y is not None):
            raise ValueError("columns= is for wide data, price= and y= for long data. Give one.")

    @property
    def ids(self) -> list[str]:
        """The id columns that the caller named."""
        return [] if self.id is False else checks.names("id", self.id)

    def answers_named(self, name: str = "y") -> list[Any]:
        """The values that the options give a meaning to in this column of answers."""
        return [*self.missing("y"), *self.missing(name), *(self.recode or {})]

    def missing(self, name: str) -> list[Any]:
        """The codes that mean a blank in this column."""
        codes = self.na_values
        return one_or_more(codes.get(name) if isinstance(codes, Mapping) else codes)


def one_or_more(values: Any) -> list[Any]:
    """A value, several or None, as a list."""
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
