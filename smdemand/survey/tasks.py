"""Which columns of a wide table make up each purchase task, and at what prices."""

import difflib
import fnmatch
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from smdemand.numerics import checks
from smdemand.survey import prices as money
from smdemand.survey.cells import Notation
from smdemand.survey.table import Table

type Task = dict[str, float]
"""The price of each column."""

_ASK = "Give columns= and prices=, as in columns='APT', prices=[0, 0.5, 1]."
_REPEATS = "If they are repeated sessions, pass duplicates='keep' or 'mean'."
_LOOP = re.compile(r"(\d+)_(?=\D)")  # Qualtrics' loop and merge: 1_Q5, 2_Q5
_LAST_NUMBER = re.compile(r"(\d+)(?=\D*$)")
_ENDING = re.compile(r"[_. -]*(\d+(?:[_.p]\d+)?|free)", re.IGNORECASE)
_SPOILT = re.compile(r"\d+-[a-z]{3}|[a-z]{3}-\d+|#.+[!?]|#?n/?a|nan|inf|null", re.IGNORECASE)
_HEDGES = ("about", "approx", "approx.", "around", "ca.", "over", "under", "price")
_MOST_COMPARED = 300  # Wordings are compared on their last so many characters.
_ALIKE, _NEARLY_SAME = 0.6, 0.9  # Similarities that admit a priced column, and refuse an unpriced.


@dataclass(frozen=True)
class TaskFinder:
    """The search for tasks among `names`, the columns that have no other role."""

    table: Table
    names: list[str]
    notation: Notation
    fixed: bool
    """Whether the caller gave the decimal mark."""
    repeats: bool
    """Whether several columns may have one price, as repeated sessions do."""

    def tasks(self, columns: Any, prices: Any) -> dict[Any, Task]:
        """Each task by name, in order of price. A lone task is named None."""
        if isinstance(columns, Mapping):
            apart = isinstance(prices, Mapping) and not set(prices).isdisjoint(columns)
            if not columns or (apart and not set(prices) <= set(columns)):
                raise ValueError(
                    "columns= must name one or more tasks, and prices= only those tasks. "
                    f"columns= has {checks.listing(columns) or 'none'}."
                )
            tasks = {
                name: self._task(some, prices.get(name) if apart else prices)
                for name, some in columns.items()
            }
        else:
            tasks = {None: self._task(columns, prices)}
        used = [name for task in tasks.values() for name in task]
        if len(set(used)) < len(used):
            twice = next(name for name in used if used.count(name) > 1)
            raise ValueError(f"columns= puts {twice!r} in more than one task.")
        return tasks

    def _task(self, columns: Any, prices: Any) -> Task:
        if isinstance(prices, Mapping):
            by_name = {self.table.column("prices", name): value for name, value in prices.items()}
            names = list(by_name) if columns is None else self._select(columns)
            if lacking := [name for name in names if name not in by_name]:
                raise ValueError(f"prices= gives no price for {checks.listing(lacking)}.")
            values = price_list([by_name[name] for name in names])
        elif prices is not None:
            values = price_list(prices)
            names = self._with_length(len(values)) if columns is None else self._select(columns)
            if columns is None or isinstance(columns, str):
                names = self._in_item_order(names, values)
            if len(names) != len(values):
                raise ValueError(
                    f"prices= has {len(values)} prices for {len(names)} columns: "
                    f"{checks.listing(names, 30)}. Give one price for each column."
                )
        else:
            names = self._only_task() if columns is None else self._select(columns)
            values = self._prices_of(names)
        task = sorted(zip(values, names, strict=True), key=lambda pair: pair[0])
        for (price, name), (next_price, other) in pairwise(task):
            if price == next_price and not self.repeats:
                raise ValueError(
                    f"Columns {name!r} and {other!r} both have the price {price:g}. List one "
                    "task's columns with columns=, or several as columns={'a': [...], 'b': [...]}."
                    f" {_REPEATS}"
                )
        return {name: price for price, name in task}

    def _label(self, name: str) -> str:
        label = self.table.labels.get(name, name)
        return name if money.amounts(name) and not money.amounts(label) else label

    def _select(self, columns: Any) -> list[str]:
        """The columns of a list, a pattern such as "APT_*", or a stem such as "APT"."""
        if not isinstance(columns, str):
            names = [self.table.column("columns", name) for name in _listed("columns", columns)]
            if taken := [name for name in names if name not in self.names]:
                raise ValueError(f"columns= has {taken[0]!r}, which is also named as an id.")
            if len(set(names)) < len(names):
                raise ValueError(f"columns= has {max(names, key=names.count)!r} twice.")
            return names
        if "*" in columns:
            pattern = re.sub(r"([?\[])", r"[\1]", columns)
            names = [name for name in self.names if fnmatch.fnmatchcase(name, pattern)]
        else:
            names = [name for name in self.names if _has_stem(name, columns)]
        if not names:
            raise ValueError(f"columns={columns!r} matches no column. {self._families()}")
        return names

    def _prices_of(self, names: list[str]) -> list[float]:
        labels = [self._label(name) for name in names]
        values = money.read(labels, self.notation, fixed=self.fixed)
        for name, label, value in zip(names, labels, values, strict=True):
            if value is None:
                found = money.amounts(label)
                reason = "holds no price" if not found else "holds several amounts"
                if len(found) == 1 and found[0].power is None:
                    reason = "has letters or a sign beside its amount that may multiply it"
                elif len(found) == 1:
                    reason = "can be read two ways; say which mark is decimal with decimal="
                text = "" if label == name else f" ({label[-120:]!r})"
                raise ValueError(f"The header of column {name!r}{text} {reason}. {_ASK}")
        prices = [value for value in values if value is not None]
        _refuse_renamed(names, prices, self.table.typed)
        items = [_item(name) for name in names] if labels != names else None
        own = items == prices and not all(map(money.is_price, labels))
        if _bare(labels) and (own or sorted(prices) == list(range(1, len(prices) + 1))):
            raise ValueError(
                f"The numbers of the columns {checks.listing(names)} may be item numbers rather "
                "than prices. Give prices=, with one price for each column."
            )
        return prices

    def _groups(self) -> list[list[str]]:
        """Sets of columns whose labels differ only in an amount of money."""
        priced = [name for name in self.names if money.amounts(self._label(name))]
        groups = []
        for group in _grouped(priced, lambda name: money.wording(self._label(name))):
            amounts = [tuple(money.amounts(self._label(name))) for name in group]
            # Bare prices that repeat are one task's sessions: no name tells two tasks apart.
            bare = all(money.is_price(name.partition(" #")[0]) for name in group)
            blocks = [group] if bare else _grouped(group, _stem)
            repeated = len(set(amounts)) < len(group) and len(blocks) < len(group)
            groups += blocks if repeated else [group]
        return groups

    def _only_task(self) -> list[str]:
        groups = [group for group in self._groups() if len(group) > 1]
        if not groups:
            raise ValueError(
                f"No prices were found in the headers. {self._families()} {_ASK} "
                "For long data, name the columns with price= and y=."
            )
        if len(groups) > 1:
            spans = ", ".join(f"{group[0]!r} to {group[-1]!r}" for group in groups[:8])
            stems = [_stem(group[0]) or "..." for group in groups[:2]]
            raise ValueError(
                f"There are {len(groups)} sets of priced columns: {spans}. Choose one with "
                f"columns={stems[0]!r} or a list of names, or stack them with "
                f"columns={{'first': {stems[0]!r}, 'second': {stems[1]!r}}}."
            )
        return self._with_strays(groups[0])

    def _with_strays(self, group: list[str]) -> list[str]:
        """Add items with other wording, such as "if they were free". Refuse doubtful ones."""
        members = set(group)
        stems = {_stem(name) for name in group} - {"", "Q"}
        first, last = self.names.index(group[0]), self.names.index(group[-1])
        words = money.wording(self._label(group[0]))[-_MOST_COMPARED:]
        # Beside "1 kr" and "2 kr", a header such as "50 øre" may be a price in another unit.
        unit_follows = self._label(group[0])[:1].isdigit() and not _bare([self._label(group[0])])
        for place, name in enumerate(self.names):
            if name in members:
                continue
            if name in self.table.nameless:
                continue  # refused later, with the row
            label = self._label(name)
            near = first - 1 <= place <= last + 1
            priced = bool(money.amounts(label))
            related = len(stems) == 1 and _stem(name) in stems and _item(name) is not None
            own = money.wording(label)[-_MOST_COMPARED:]
            alike = difflib.SequenceMatcher(None, words, own, False).ratio() if near else 0
            doubtful = _mistyped(label, first < place < last) or (
                unit_follows and label[:1].isdigit()
            )
            if priced and (related or (near and (alike >= _ALIKE or not own))):
                members.add(name)
            elif related or (near and (priced or alike >= _NEARLY_SAME or doubtful)):
                text = "" if label == name else f" ({label[-120:]!r})"
                raise ValueError(
                    f"Column {name!r}{text} stands with the task {group[0]!r} to {group[-1]!r}, "
                    "but is not plainly one of its prices. Correct the header, or list the "
                    "task's columns with columns= (and prices=, if need be)."
                )
        return [name for name in self.names if name in members]

    def _numbered(self) -> list[list[str]]:
        """Sets of columns whose names differ only in a number."""
        numbered = [name for name in self.names if _item(name) is not None]
        return [group for group in _grouped(numbered, _stem) if len(group) > 1]

    def _families(self) -> str:
        spans = [f"{group[0]!r} to {group[-1]!r} ({len(group)})" for group in self._numbered()]
        if spans:
            return f"The numbered columns are {', '.join(spans[:8])}."
        return f"The columns are {checks.listing(self.table.names)}."

    def _with_length(self, count: int) -> list[str]:
        """The one set of columns that has as many members as there are prices."""
        sets = [group for group in self._groups() if len(group) > 1]
        priced = {name for group in sets for name in group}
        sets += [group for group in self._numbered() if not priced.issuperset(group)]
        fitting = [group for group in sets if len(group) == count]
        if len(fitting) != 1:
            raise ValueError(
                f"prices= has {count} prices, and {len(fitting) or 'no'} sets of columns have "
                f"that many. {self._families()} Say which with columns=."
            )
        return fitting[0]

    def _in_item_order(self, names: list[str], values: list[float]) -> list[str]:
        """The file's order, with APT_10 after APT_9 if it is alphabetical. Refuse any other."""
        labels = [self._label(name) for name in names]
        read = money.read(labels, self.notation, fixed=self.fixed)
        if (
            set(read) == set(values)
            and len(names) == len(values)
            and (read == values or not _bare(labels))
        ):
            return [names[read.index(value)] for value in values]
        if all(map(money.is_price, names)) and not all(map(str.isdecimal, names)):
            return names
        ordered = sorted(names, key=_natural)
        if ordered == names or sorted(names, key=_as_decimal) == names:
            return names
        padded = any(re.search(r"(?<!\d)0\d", name) for name in names)
        if names == sorted(names) and not padded and len(set(map(_stem, names))) == 1:
            return ordered
        # A survey numbers an item that was added later last, but exports it where it is asked.
        raise ValueError(
            f"The columns {checks.listing(names, 30)} are not in the order of their numbers, so "
            "either order may be that of the prices. Give columns= as a list in the order of "
            "prices=, or prices= as a dict by column."
        )


def price_list(prices: Any) -> list[float]:
    """The caller's prices, as numbers or as text such as "$0.50"."""
    values = []
    for price in _listed("prices", prices):
        value = price
        if isinstance(price, str) and money.is_price(price):
            value = money.read([price], Notation(), fixed=False)[0]
        if checks.number("Each of prices", value if value is not None else price) < 0:
            raise ValueError(f"prices must not be negative, but one is {price!r}.")
        values.append(float(value))
    return values


def _listed(argument: str, values: Any) -> list[Any]:
    if isinstance(values, str | set | frozenset | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{argument} must be a list, not {values!r:.60}.")
    if not (values := list(values)):
        raise ValueError(f"{argument} is empty.")
    return values


def _bare(labels: list[str]) -> bool:
    """Whether nothing marks the numbers in these labels as money."""
    return not any(amount.unit for label in labels for amount in money.amounts(label))


def _grouped(names: list[str], key: Callable[[str], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return list(groups.values())


def _number_in(name: str) -> re.Match[str] | None:
    return _LOOP.match(name) or _LAST_NUMBER.search(name)


def _item(name: str) -> int | None:
    match = _number_in(name)
    return int(match[1][:18]) if match else None


def _stem(name: str) -> str:
    """A name without its item number or price, in the form that columns= takes."""
    if money.is_price(name):
        return ""
    head, _, tail = name.rpartition(" ")
    if head and money.is_price(tail) and not tail.isdecimal():
        return head
    match = _number_in(name)
    if not match:
        return name
    before, after = name[: match.start(1)], name[match.end(1) :]
    return f"{before}*{after}" if after else before.rstrip("_.- ")


def _has_stem(name: str, stem: str) -> bool:
    rest = name.removeprefix(stem)
    if rest == name or (stem[-1].isdigit() and rest[:1].isdigit()):  # Q51 is not an item of Q5
        return False
    return bool(_ENDING.fullmatch(rest)) or money.is_price(rest.lstrip("_- "))


def _natural(name: str) -> list[Any]:
    parts = re.split(r"(\d+)", name)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]


def _as_decimal(name: str) -> float:
    """The order of REDCap names that spell a price: apt_free, apt_0_25, apt_0p5, apt_1."""
    match = re.search(r"(\d+)(?:[_.p](\d+))?$", name)
    if match is None:
        return 0.0 if name.lower().endswith("free") else math.inf
    spelt = match[2] or not match[1].startswith("0")
    return float(f"{match[1]}.{match[2] or 0}" if spelt else f"0.{match[1][1:]}")


def _mistyped(label: str, inside: bool) -> bool:
    """Whether a header may be a spoilt price: "1O", "1/2", "#REF!", or a date made by Excel."""
    digits = sum(map(str.isdigit, label))
    starts = label.lstrip("-+<>~(")[:1].isdigit()
    words = label.split()
    worded = len(words) <= 3 and any(map(money.is_price, words))
    mostly = starts and digits >= sum(map(str.isalpha, label))
    # Beside the task, "wave 2" is another question, but "about 2" is not.
    return (
        mostly
        or (worded and (inside or words[0].lower() in _HEDGES))
        or bool(_SPOILT.fullmatch(label))
    )


def _refuse_renamed(names: list[str], prices: list[float], from_frame: bool) -> None:
    """pandas and R rename a second column "5" to "5.1", which would then pass for a price."""
    priced = dict(zip(names, prices, strict=True))
    again = [name for name in names if re.search(r"\.[1-9]$", name) and name[:-2] in priced]
    again = [name for name in again if f"{name[:-2]}.1" in priced]
    in_order = prices in (sorted(prices), sorted(prices, reverse=True))
    # 1, 1.1, 1.2, 3, 10 is in order, but nothing else in it is so fine.
    alone = all(price % 1 == 0 for name, price in priced.items() if name not in again)
    if again and (not in_order or (from_frame and alone and priced[again[0]] > 1)):
        raise ValueError(
            f"The columns {checks.listing(again)} look like repeats of "
            f"{checks.listing(name[:-2] for name in again)} that pandas has renamed. "
            "Give prices=, with columns= for each task."
        )
