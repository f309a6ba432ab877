"""What Qualtrics adds to an export: rows of wording, and columns about each respondent."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from smdemand.survey import prices
from smdemand.survey.cells import Notation, as_text, matcher
from smdemand.survey.table import ID_NAMES, TOP_ROWS, Table, filled_rows, plain_name

# In `plain_name` form. The first are Qualtrics' own in any file; older exports have the second.
_PERSONAL = re.compile(
    r"ipaddress|recipient((first|last)name|email)|external(data)?reference"
    r"|location(latitude|longitude|accuracy)"
)
_PERSONAL_IN_AN_EXPORT = re.compile(r"recipient\w+|(first|last)?name|email(address)?")
_BOOKKEEPING = ("status", "progress", "finished", "distributionchannel", "userlanguage")
_LEAST_QUESTIONS = 3


def without_question_rows(table: Table, ids: Sequence[str], answers: Sequence[Any]) -> Table:
    """Take the rows of wording and of import ids from the top of the data.

    `answers` are texts that the caller's options show to be answers.
    """
    places = np.flatnonzero(filled_rows(table.frame.iloc[:TOP_ROWS]))
    top = [list(map(as_text, row)) for row in table.frame.iloc[places[:2]].to_numpy(dtype=object)]
    imports = [any(text.startswith('{"ImportId"') for text in row) for row in top]
    if not top or not (any(imports) or _is_wording(table, top[0], places[1:], ids, answers)):
        return table
    wording = {} if imports[0] else dict(zip(table.names, top[0], strict=True))
    labels = table.labels | {name: text for name, text in wording.items() if text}
    last = places[len(top) - 1] if imports[-1] else places[0]
    return replace(table, frame=table.frame.iloc[last + 1 :], labels=labels, typed=False)


def _is_wording(
    table: Table, row: list[str], later: Any, ids: Sequence[str], answers: Sequence[Any]
) -> bool:
    """Whether a row holds questions. Any sign of a person in it decides that it does not."""
    notation, cells = Notation(sure=True), dict(zip(table.names, row, strict=True))
    if any(text and notation.number(text) is not None for text in row):
        return False
    own_ids = [cells.get(name, "") for name in ids or [table.usual(ID_NAMES) or ""]]
    if any(re.fullmatch(r"\S*\d\S*", text) and text not in cells for text in own_ids):
        return False
    questions = {text for name, text in cells.items() if text and _is_question(text, name)}
    is_answer = matcher(answers, notation)
    if len(questions) < _LEAST_QUESTIONS or any(is_answer(text) is not None for text in questions):
        return False
    return questions.isdisjoint(map(as_text, table.frame.iloc[later].to_numpy(object).ravel()))


def _is_question(text: str, name: str) -> bool:
    words = len(re.findall(r"[^\W\d_]{2,}", text))
    amounts = prices.amounts(text)
    return (
        plain_name(text) == plain_name(name)
        or any(amount.unit for amount in amounts)
        or (words > 0 and ("?" in text or bool(amounts)))
        or (words > 2 and " - " in text)
    )


def own_columns(table: Table, has_wording: bool) -> set[str]:
    """The columns that identify a respondent, and the status columns that never vary."""
    spellings = {
        name: {plain_name(name), plain_name(table.labels.get(name, "")[:100])}
        for name in table.names
    }

    def matching(pattern: re.Pattern[str]) -> set[str]:
        return {name for name, some in spellings.items() if any(map(pattern.fullmatch, some))}

    found = matching(_PERSONAL)
    if not (found or has_wording or any("responseid" in some for some in spellings.values())):
        return found
    status = [name for name in table.names if plain_name(name) in _BOOKKEEPING]
    constant = {name for name in status if table.frame[name].nunique(dropna=False) == 1}
    return found | matching(_PERSONAL_IN_AN_EXPORT) | constant
