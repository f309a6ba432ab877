"""A table of cells to checked long data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smdemand.numerics import checks
from smdemand.survey import cells, prices, rows
from smdemand.survey.answers import read_answers, read_long_prices
from smdemand.survey.cells import Notation
from smdemand.survey.covariates import carried_columns, read_covariate
from smdemand.survey.options import Options, one_or_more
from smdemand.survey.qualtrics import without_question_rows
from smdemand.survey.table import ID_NAMES, Table, plain_name
from smdemand.survey.tasks import Task, TaskFinder

MOST_LONG_CELLS = 1_000_000_000
_PRICE_NAMES = ("price", "x", "cost")
_ANSWER_NAMES = ("y", "consumption", "quantity")


def reshape(table: Table, options: Options) -> pd.DataFrame:
    """Long data with the ids, the covariates, any task, price and y."""
    had_rows = len(table.frame)
    table = without_question_rows(table, options.ids, options.answers_named())
    has_wording = len(table.frame) < had_rows
    ids = _ids(table, options)
    notation = Notation(options.decimal or ("," if table.separator == ";" else "."))
    notation = replace(notation, sure=options.decimal is not None)
    others = [name for name in table.names if name not in ids]
    long_columns = _long_columns(table, ids, options)
    tasks: dict[Any, Task] = {}
    if long_columns:
        answers, used = [long_columns[1]], list(long_columns)
    else:
        finder = TaskFinder(
            table, others, notation, notation.sure, options.duplicates in rows.REPEATS_ALLOWED
        )
        tasks = finder.tasks(options.columns, options.prices)
        answers = used = [name for task in tasks.values() for name in task]
    if isinstance(options.na_values, Mapping):
        for name in set(options.na_values) - {"y"}:
            table.column("na_values", name)

    table, skipped = rows.of_people(table, ids, answers, one_or_more(options.skip_rows))
    carried = carried_columns(table, options, [*ids, *used], has_wording)
    rows.refuse_uncalculated(table, [*ids, *used, *carried])
    made = ["price", "y", *["task"] * any(name is not None for name in tasks), *["id"] * (not ids)]
    if clash := [name for name in [*ids, *carried] if name in made]:
        raise ValueError(
            f"The result needs the name {clash[0]!r}, which another column has. Rename that "
            "column, or leave it out by listing the others in covariates=."
        )

    stated = (
        table.frame[used[0]].unique()
        if long_columns
        else map(table.labels.get, used, used, strict=True)
    )
    digits = [found.digits for text in stated for found in prices.amounts(cells.as_text(text))]
    y, notation = read_answers(table, ids, answers, options, notation, digits)
    frame = pd.DataFrame(
        {name: _identity(table, name) for name in ids} or {"id": np.arange(1, len(y) + 1)}
    )
    keys = list(frame.columns)
    if long_columns:
        frame["price"] = read_long_prices(table, used[0], options, notation)
    kept = rows.without_repeats(table, frame, options.duplicates, used)
    skipped += table.frame.index[~kept].tolist()
    if len(y) * len(answers) * (len(keys) + len(carried)) > MOST_LONG_CELLS:
        raise ValueError(
            f"The long table would pass {MOST_LONG_CELLS:,} cells. List fewer covariates=."
        )

    people = {name: frame[name].array for name in keys}
    if ids and not table.typed:
        people = {name: coded.categories.array.take(coded.codes) for name, coded in people.items()}
    for name in carried:
        people[name] = read_covariate(table, name, notation, options)
    person = np.flatnonzero(kept).repeat(len(answers))
    item = np.tile(np.arange(len(answers)), kept.sum())
    result = {name: column.take(person) for name, column in people.items()}
    if "task" in made:
        result["task"] = pd.Series([name for name in tasks for _ in tasks[name]]).array.take(item)
    price_of = {name: price for task in tasks.values() for name, price in task.items()}
    if long_columns:
        result["price"] = frame["price"].to_numpy()[person]
    else:
        result["price"] = np.array(list(price_of.values()))[item]
    long = pd.DataFrame(result | {"y": y[kept].ravel()}, copy=False)
    if options.duplicates == "mean":
        long = rows.averaged(long, [*keys, *["task"] * ("task" in made), "price"])
    taken = {*used, *(name for name in carried if name in long.columns)}
    long.attrs = {
        "prices": price_of,
        "n_missing": int(long["y"].isna().sum()),
        "skipped_rows": skipped,
        "left_out": [name for name in others if name not in taken],
    }
    return long


def _ids(table: Table, options: Options) -> list[str]:
    if options.id is False:
        return []
    if options.ids:
        return [table.column("id", name) for name in dict.fromkeys(options.ids)]
    # Qualtrics' older exports call it V1, and name it in the row of wording.
    worded = (name for name, label in table.labels.items() if plain_name(label) == "responseid")
    usual = table.usual(ID_NAMES) or next(worded, None)
    if usual is None:
        raise ValueError(
            f"No column is called 'id'; there are {checks.listing(table.names)}. Name the one "
            "that marks a person with id=, or number the rows with id=False."
        )
    return [usual]


def _long_columns(table: Table, ids: list[str], options: Options) -> tuple[str, str] | None:
    """The price and answer columns, if the table is long."""
    if options.columns is not None:
        return None
    price, y = (
        table.usual(usual) if given is None else table.column(argument, given)
        for argument, given, usual in [
            ("price", options.price, _PRICE_NAMES),
            ("y", options.y, _ANSWER_NAMES),
        ]
    )
    asked = options.price is not None or options.y is not None
    if not asked and (sum(map(prices.is_price, table.names)) > 1 or options.prices is not None):
        return None
    if price is None or y is None:
        if asked:
            raise ValueError(
                f"Long data need both price= and y=. The columns are {checks.listing(table.names)}."
            )
        return None
    named = asked or (plain_name(price), plain_name(y)) == ("price", "y")
    if not named and not (ids and table.frame[ids[0]].duplicated().any()):
        return None  # a row per person, with covariates that happen to be called cost and quantity
    if price == y or {price, y} & set(ids) or options.id is False:
        raise ValueError("Long data need different columns for id=, price= and y=.")
    return price, y


def _identity(table: Table, name: str) -> Any:
    return table.frame[name].array if table.typed else cells.ids(table.cells(name))
