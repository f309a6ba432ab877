"""Prices in headers and in the wording of questions."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from smdemand.survey.cells import Notation

_MOST_CHARACTERS = 2000
_NUMBER = r"(?:\d{1,3}(?:\ \d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,']\d+)*|[.,]\d+)"
_SIGN = r"[$£¤]"  # `_normal` turns every other currency's sign into the last of these
_CODE = r"(?:usd|eur|gbp|cad|aud|nzd|chf|sek|nok|dkk|pln|brl|mxn|jpy|cny|inr|kr|r[sp](?:\.|(?=\ )))"
_SMALL = r"(?:¢|(?:cents?|cts?|pence|penny)\b)"
_LARGE = rf"(?:{_SIGN}(?!\d)|[円元원]|(?:{_CODE}|dollars?|euros?|zł)\b)"
_SCALES = {
    **dict.fromkeys(["k", "thousand", "grand"], 3),
    "lakh": 5,
    **dict.fromkeys(["m", "mn", "mio", "million"], 6),
    "crore": 7,
    **dict.fromkeys(["bn", "billion"], 9),
}
# These may multiply an amount too, but by what depends on the language. So may a letter or two.
_VAGUE = r"mil|bil|mille|mill[io]\w+|mrd|tsd|hundred|trillion"
_SCALE = rf"""(?:\ ?(?:{"|".join(word for word in _SCALES if len(word) > 1)}|{_VAGUE})s?\b
    | \ [kmb](?!\ ?[\w&'-]) | (?!ea|kr)[a-z]{{1,2}}(?![a-z]) | [万千億亿만천])"""
_AMOUNT = re.compile(
    rf"""(?P<sign>(?:\b(?:us|ca|au|nz|r|a|c))?{_SIGN}|\b{_CODE})\ ?(?P<after>{_NUMBER})
        (?P<scale>{_SCALE})?
    | (?<![\d.,])(?P<before>{_NUMBER})(?:\ ?(?P<small>{_SMALL})|\ ?{_LARGE}
        | (?P<scaled>\ ?[km]|{_SCALE})\ ?{_LARGE})
    | ¢\ ?(?P<cents_or_cedis>{_NUMBER})
    | (?<![\w.,])(?P<pence>\d\d?)[pc]\b
    | (?<![a-z-])(?<!feel\ )(?:free|gratis|kostenlos|gratuit)(?![a-z])""",
    re.VERBOSE,
)
_BARE = re.compile(rf"(?:^|\ -\ )(\d(?:\.\d+)?e[-+]\d\d|{_NUMBER})$")
_POINT_EITHER_WAY = re.compile(r"[1-9]\d{0,2}\.\d{3}")


class Amount(NamedTuple):
    """A sum of money as written."""

    digits: str
    power: int | None = 0
    """The power of ten that turns it into whole units: -2 for cents, None if it is not known."""
    unit: str = ""
    """What marks it as money. A bare number has nothing."""


def amounts(label: str) -> list[Amount]:
    """The sums of money in a label, and any bare number that is all of it or follows " - "."""
    text = _normal(label)
    found = []
    for match in _AMOUNT.finditer(text):
        if match["cents_or_cedis"]:
            found.append(Amount(match["cents_or_cedis"], None, "money"))
            continue
        digits = match["after"] or match["before"] or match["pence"] or "0"
        small = match["small"] or match["pence"]
        scale = (match["scale"] or match["scaled"] or "").strip()
        power = -2 if small else _SCALES.get(scale.removesuffix("s")) if scale else 0
        found.append(Amount(digits, power, match["sign"] or "money"))
    bare = _BARE.search(text)
    return [*found, Amount(bare[1])] if bare else found


def wording(label: str) -> str:
    """The words of a label once its amounts are gone: the same for every price of a task."""
    text = _AMOUNT.sub(" ", _BARE.sub(" ", _normal(label)))
    return " ".join(re.findall(r"[^\W_]+", text))


def is_price(label: str) -> bool:
    """Whether a label is a price and nothing else, as "$0.50", "5" and "Free" are."""
    return bool(amounts(label)) and not wording(label)


def read(labels: Sequence[str], notation: Notation, *, fixed: bool) -> list[float | None]:
    """The price in each label of one task, or None where it is ambiguous.

    An amount that every label has, such as a budget, is not the price. Unless `fixed`, the labels'
    own decimal marks overrule `notation`.
    """
    found = [amounts(label) for label in labels]
    every = [amount for some in found for amount in some]
    doubtful: set[Amount] = set()
    if not fixed:
        doubtful = either_way(every)
        if any(amount.unit in ("$", "£") for amount in every):
            notation = Notation(".", True)
        notation = notation.given(amount.digits for amount in every)
    values = [
        Counter(None if amount in doubtful else _value(amount, notation, fixed) for amount in some)
        for some in found
    ]
    common = reduce(and_, values) if len(values) > 1 else Counter()
    own = [list(some - common) or list(some) for some in values]
    return [some[0] if len(some) == 1 else None for some in own]


def either_way(every: Sequence[Amount]) -> set[Amount]:
    """The amounts such as $1.000 whose point may group thousands, unless others show its use.

    Among bare numbers that is so only where a round one, 1.000, stands with a whole one, 500.
    """
    found = {amount for amount in every if _POINT_EITHER_WAY.fullmatch(amount.digits)}
    shown = Notation().given(amount.digits for amount in every)
    if shown.sure:
        # $0.50 explains the point in $1.125, but not the needless third decimal of $1.000.
        three = any(re.search(r"\.\d{3}", each.digits) for each in every if each not in found)
        needless = shown.mark == "." and not three and all(e.digits[-1] == "0" for e in found)
        found = found if needless else set()
    if any(amount.unit for amount in every):
        return found
    with_whole = any(amount.digits.isdecimal() for amount in every)
    return found if with_whole and any(amount.digits.endswith("0") for amount in found) else set()


def _value(amount: Amount, notation: Notation, fixed: bool) -> float | None:
    value = (notation if fixed else notation.given([amount.digits])).number(amount.digits)
    if value is None or amount.power is None or not math.isfinite(value):
        return None
    # Shifting the digits gives 0.35 for 35 cents, where multiplying gives 0.35000000000000003.
    return float(f"{value:f}e{amount.power}") if amount.power else value


def _normal(label: str) -> str:
    # A long question ends with its price, after instructions that every item repeats.
    text = label[-_MOST_CHARACTERS:]
    if not text.isascii():
        signs = (sign for sign in set(text) if unicodedata.category(sign) == "Sc")
        others = [sign for sign in signs if unicodedata.normalize("NFKC", sign) not in "$£¢"]
        text = unicodedata.normalize("NFKC", text.translate(dict.fromkeys(map(ord, others), "¤")))
    return " ".join(text.casefold().split())
