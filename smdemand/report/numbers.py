"""Numbers as a journal prints them. Each keeps its value, for a spreadsheet."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

_MOST_EXTRA_DECIMALS = 3
_MOST_DECIMALS = 12
_LARGEST_POWER = 12
# An end of an interval that is this many powers of ten beyond its estimate only says "unbounded".
_UNBOUNDED_POWERS = 5
_NO_WIDTH = 1e-10  # An interval this narrow, relative to its estimate, is rounding error.
_STAR_LEVELS = (0.05, 0.01, 0.001)
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
TIMES = "\N{MULTIPLICATION SIGN}"
STARS_NOTE = "* p < 0.05, ** p < 0.01, *** p < 0.001."


class Number(NamedTuple):
    """One number in a cell."""

    value: float
    pattern: str
    """A spreadsheet's number format."""
    name: str = ""
    """What it is, in a cell that holds several."""


class Cell(str):
    """Printed text, with the numbers that it shows."""

    numbers: tuple[Number, ...] = ()


def cell(text: str, *numbers: Number) -> Cell:
    """A cell from its text and numbers."""
    made = Cell(text)
    made.numbers = numbers
    return made


def numbers_in(text: str) -> tuple[Number, ...]:
    """The numbers of a cell; none for plain text."""
    return text.numbers if isinstance(text, Cell) else ()


def joined(template: str, **parts: str) -> Cell:
    """Several cells as one, such as "{mean} ({SD})"."""
    found = [n._replace(name=n.name or name) for name, c in parts.items() for n in numbers_in(c)]
    return cell(template.format(**parts), *found)


def marked(text: str, before: str = "", after: str = "") -> str:
    """One number between marks, such as parentheses or stars."""
    if not text:
        return text
    (number,) = numbers_in(text)
    pattern = "".join([f'"{before}"' * bool(before), number.pattern, f'"{after}"' * bool(after)])
    return cell(before + text + after, number._replace(pattern=pattern))


def read(text: str) -> str:
    """Text that the package wrote, as a number if it is one."""
    if not (found := re.fullmatch(r"-?\d+(?:\.(\d+))?", text)):
        return re.sub(r"^inf\b", "∞", text)
    return cell(text, Number(float(text), _pattern(len(found[1] or ""))))


def exact(value: float) -> str:
    """A count or a label, such as a price, with no trailing zeros."""
    if not math.isfinite(value) or (value and not 1e-4 <= abs(value) < 1e15):
        return rounded(value, 3)
    return read(f"{value + 0.0:.{15 if abs(value) >= 1e5 or not value % 1 else 6}g}")


def rounded(value: float, digits: int, *, like: float | None = None, step: float = 0.0) -> str:
    """`digits` decimals, or more if two figures of `like` (by default the value) need them.

    There are also enough to show a difference of `step`. NaN is blank, and a very large or small
    value gets a power of ten.
    """
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return cell("-∞" if value < 0 else "∞", Number(value, "General"))
    if abs(value) >= 10**_LARGEST_POWER:
        return _beyond(value, _LARGEST_POWER)
    size = abs(value if like is None else like)
    decimals = digits
    if 0 < size < math.inf:
        decimals = max(digits, min(digits, 2) - 1 - _power(size))
    needed = -_power(step) if 0 < step < math.inf else -math.inf
    if value and (decimals > digits + _MOST_EXTRA_DECIMALS or abs(value) >= 1e7):
        figures = int(min(max(digits - 1, 1, needed + _power(abs(value))), _MOST_DECIMALS))
        mantissa, _, power = f"{value:.{figures}e}".partition("e")
        text = f"{mantissa} {TIMES} 10{str(int(power)).translate(_RAISED)}"
        return cell(text, Number(value, f"{_pattern(figures)}E+00"))
    decimals = int(min(max(min(decimals, digits + _MOST_EXTRA_DECIMALS), needed), _MOST_DECIMALS))
    return cell(f"{round(value, decimals) + 0.0:.{decimals}f}", Number(value, _pattern(decimals)))


def brief(value: float) -> str:
    """Three figures, for a label in a figure."""
    if not math.isfinite(value) or (value and not 1e-4 <= abs(value) < 1e6):
        return rounded(value, 1, like=0 if abs(value) > 1 else 1e-9)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Estimate(NamedTuple):
    """The cells of an estimate, which share their decimals."""

    estimate: str
    std_err: str
    limits: str
    p: str

    @classmethod
    def of(cls, row: Iterable[float], digits: int) -> Estimate:
        """From the estimate, standard error, lower end, upper end and p-value.

        A value that is known exactly has no standard error, interval or test.
        """
        value, std_err, lower, upper, p = map(float, row)
        if std_err == 0 or upper - lower <= _NO_WIDTH * abs(value):
            return cls(rounded(value, digits), "", "", "")
        ends = [abs(each) for each in (lower, upper) if math.isfinite(each)]
        size = max(ends, default=0.0) if math.isnan(value) else abs(value)
        # An estimate that is small beside its error is shown as nearly zero, unless it is positive.
        like = max(size, std_err) if math.isfinite(std_err) and not lower >= 0 else size
        step = (upper - lower) / 2
        ceiling = max(_power(like or 1.0), 0) + _UNBOUNDED_POWERS if like < math.inf else 400

        def shown(number: float, like: float = like, step: float = step) -> str:
            if math.isfinite(number) and abs(number) > 10**ceiling:
                return _beyond(number, ceiling)
            return rounded(number, digits, like=like, step=step)

        def end(number: float) -> str:
            return shown(number) or cell("", Number(number, "General"))

        limits = ""
        if not (math.isnan(lower) and math.isnan(upper)):
            limits = joined("[{lower}, {upper}]", lower=end(lower), upper=end(upper))
        error = shown(std_err, min(like, 10 * std_err), 0.0)
        return cls(shown(value), error, limits, probability(p))

    @property
    def with_limits(self) -> str:
        """The estimate and its interval in one cell."""
        template = "{estimate} {limits}" if self.limits else "{estimate}"
        return joined(template, estimate=self.estimate, limits=self.limits)


def probability(p: float) -> str:
    """A p-value to three decimals."""
    if math.isnan(p):
        return ""
    return cell("<0.001" if p < 0.001 else f"{p:.3f}", Number(p, '[<0.001]"<0.001";0.000'))


def stars(p: float) -> str:
    """The stars that `STARS_NOTE` explains."""
    return "*" * sum(p < level for level in _STAR_LEVELS)


def _power(size: float) -> int:
    return math.floor(math.log10(size))


def _pattern(decimals: int) -> str:
    return f"0.{'0' * decimals}".rstrip(".")


def _beyond(value: float, power: int) -> Cell:
    text = f"{'>' if value > 0 else '<-'}10{str(power).translate(_RAISED)}"
    return cell(text, Number(value, f'"{text}";"{text}"'))
