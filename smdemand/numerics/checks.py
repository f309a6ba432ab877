"""Checks of arguments, with messages that name the argument, the value and the way out."""

import difflib
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def listing(values: Iterable[Any], most: int = 12) -> str:
    """Values as a short comma-separated list."""
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def suggestion(value: Any, known: Iterable[Any]) -> str:
    """The nearest known name as a question, or else the list of names."""
    known = list(known)
    by_lower = {str(name).lower(): name for name in known}
    close = difflib.get_close_matches(str(value).lower(), by_lower, n=1)
    if close:
        return f"Did you mean {listing([by_lower[close[0]]])}?"
    return f"Choose from {listing(known)}."


def described(value: Any) -> str:
    """What a value of the wrong type is, to end a sentence; with advice for an unfitted model."""
    method = getattr(value, "__name__", None) == "fit"
    unfitted = method or callable(getattr(type(value), "fit", None))
    return f"a {type(value).__name__}." + " Call the model's .fit() first." * unfitted


def one_of(argument: str, value: Any, options: Iterable[str]) -> str:
    """The value, if it is one of the options."""
    options = list(options)
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{argument}={value!r} is not known. {suggestion(value, options)}")
    return value


def flag(argument: str, value: Any) -> bool:
    """The value, if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{argument} must be True or False, not {value!r}.")
    return bool(value)


def number(
    argument: str, value: Any, *, above: float = -math.inf, below: float = math.inf
) -> float:
    """The value as a float, if it lies strictly between the limits."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{argument} must be a number, not {value!r}.")
    if not above < float(value) < below:
        limits = [f" above {above:g}"] * (above > -math.inf)
        limits += [f" below {below:g}"] * (below < math.inf)
        raise ValueError(f"{argument} must be a finite number{' and'.join(limits)}, not {value}.")
    return float(value)


def count(argument: str, value: Any, *, least: int = 1, most: int = 10**9) -> int:
    """The value as an int, if it is a whole number within the limits."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{argument} must be a whole number, not {value!r}.")
    if not least <= int(value) <= most:
        raise ValueError(f"{argument} must be from {least:,} to {most:,}, not {value:,}.")
    return int(value)


def names(argument: str, value: str | Sequence[str] | None) -> list[str]:
    """One name, several or none, as a list."""
    if value is None:
        return []
    if isinstance(value, str):
        return [value]
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise TypeError(
            f"{argument} must be a name or a list of names, not a {type(value).__name__}: "
            f"{value!r:.60}."
        )
    return list(value)
