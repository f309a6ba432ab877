"""Reading the bundled files: `NAME.csv.gz`, with its description in `NAME.txt`."""

from pathlib import Path

import pandas as pd

from smdemand.numerics import checks

_FOLDER = Path(__file__).parent / "data"


def names() -> list[str]:
    """List the bundled data sets, all of which are simulated.

    Returns
    -------
    list of str
        The names that `load` and `description` take, in alphabetical order.

    Examples
    --------
    >>> import smdemand as smd
    >>> smd.datasets.names()
    ['alcohol', 'cigarettes', 'marketplace', 'monkeys', 'smokers', 'tobacco_choice', 'visits']
    """
    return sorted(path.stem for path in _FOLDER.glob("*.txt"))


def description(name: str) -> str:
    """Describe a bundled data set.

    Parameters
    ----------
    name : str
        The data set, which is one of `names()`.

    Returns
    -------
    str
        The meaning of each column, and the model from which the data were simulated.

    Examples
    --------
    >>> import smdemand as smd
    >>> print(smd.datasets.description("visits").splitlines()[0])
    A simulated trial: 60 smokers, 3 visits, 10 prices. No row is a real person's.
    """
    return (_FOLDER / f"{checks.one_of('name', name, names())}.txt").read_text()


def load(name: str) -> pd.DataFrame:
    """Load a bundled, simulated data set.

    Parameters
    ----------
    name : str
        The data set, which is one of `names()`.

    Returns
    -------
    DataFrame
        Long data, with a row for each answer or, in a choice experiment, each alternative. The
        text of `description(name)` is in `attrs["description"]`.

    Examples
    --------
    >>> import smdemand as smd
    >>> data = smd.datasets.load("smokers")
    >>> list(data.columns), len(data)
    (['id', 'gender', 'price', 'y'], 1200)
    """
    text = description(name)
    frame = pd.read_csv(_FOLDER / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    frame.attrs["description"] = text
    return frame
