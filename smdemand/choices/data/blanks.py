"""`missing="drop"`: leaving out whole tasks, since one row less would change a task."""

import numpy as np

from smdemand.choices.data.choice_sets import ChoiceSets
from smdemand.choices.data.responses import Response
from smdemand.numerics import checks


def complete_tasks(
    sets: ChoiceSets,
    response: Response,
    *,
    per_row: list[str],
    per_task: list[str],
    per_person: list[str],
    indicators: list[str],
) -> tuple[ChoiceSets, list[str]]:
    """The tasks that have every value that the model needs, and a note on the others.

    A column that describes a task or a person needs a value on only one of their rows. A blank
    indicator is no cause to leave anyone out.
    """
    frame = sets.frame
    blanks = [(name, sets.blanks(name)) for name in per_row if name in frame]
    blanks += response.blanks(sets)
    for names, groups in [(per_task, sets.task), (per_person, sets.person)]:
        blanks += [
            (name, (np.bincount(groups, frame[name].notna()) == 0)[groups])
            for name in names
            if name in frame
        ]
    found = checks.listing(dict.fromkeys(name for name, rows in blanks if rows.any()))
    lost = np.bincount(sets.task, np.any([rows for _, rows in blanks], axis=0)) > 0
    if not lost.any():
        return sets, []
    if lost.all():
        raise ValueError(
            f"missing='drop' leaves no task, since each has a blank in {found}. Fill the blanks, "
            "name an opt-out with outside=, or leave that column out of the model."
        )
    # A person's one value may stand in a task that is left out.
    for name in (name for name in per_person + indicators if name in frame):
        own = frame[name].groupby(sets.person).transform("first")
        sets = sets.assign({name: frame[name].where(frame[name].notna(), own.array).array})
    kept = ChoiceSets(sets.variables.take(~lost[sets.task]), sets.keys)
    note = f"missing='drop' left out {lost.sum():,} of {len(lost):,} tasks, for blanks in {found}."
    if sets.keys.id and (people := len(sets.person_rows) - len(kept.person_rows)):
        note += f" That left {people:,} of {len(sets.person_rows):,} people with no task."
    return kept, [note]
