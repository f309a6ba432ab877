"""Long data from a file or a frame, which may be wide or long."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from smdemand.core import variables
from smdemand.numerics import checks
from smdemand.survey import files, labelled, prism, table, text, workbooks
from smdemand.survey.options import Options
from smdemand.survey.reshape import reshape


def read_purchase_task(
    path: str | os.PathLike[str],
    *,
    id: str | Sequence[str] | Literal[False] | None = None,
    columns: Any = None,
    prices: Any = None,
    price: str | None = None,
    y: str | None = None,
    covariates: str | Sequence[str] | None = None,
    na_values: Any = None,
    recode: Mapping[Any, float] | None = None,
    duplicates: str = "error",
    skip_rows: int | Sequence[int] | None = None,
    decimal: str | None = None,
    keep_default_na: bool = True,
    header: int | None = None,
    sheet: str | int | None = None,
    sep: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a purchase task, wide or long, into long data with the columns ``price`` and ``y``.

    Parameters
    ----------
    path : str or path
        A local CSV, TSV, Excel, SPSS, Stata, R (``.rds`` or ``.rda``) or Prism ``.pzfx`` file of at
        most 500 MB.
    id : str, list of str or False, optional
        The columns that together mark one run of prices. By default, a column with a name like
        ``id``. False numbers the rows.
    columns : list, str or dict, optional
        The answer columns of a wide file, as in `to_long`. By default, those whose header or
        question holds a price.
    prices : list or dict, optional
        A price for each of `columns`, as in `to_long`.
    price, y : str, optional
        The price and answer columns of a long file, if they have other names. For a Prism table,
        `price` may be "rows" or "columns", to say where the prices are.
    covariates : list of str, optional
        The columns to carry along, as in `to_long`.
    na_values : value, list or dict, optional
        Codes that mean a blank, such as -99. A dict gives them by column.
    recode : dict, optional
        The numbers that answers stand for, as in ``{"none": 0}``.
    duplicates : {"error", "keep", "mean", "first", "last"}
        What to do when an id has a price more than once, as in `to_long`.
    skip_rows : int or list of int, optional
        Rows to leave out, numbered from 1 as a spreadsheet shows them.
    decimal : {".", ","}, optional
        The decimal mark, where the data leave it open.
    keep_default_na : bool
        Whether ``NA`` and ``NaN`` are blanks among labels. Pass False if ``NA`` is a real label.
    header : int, optional
        The row that holds the column names. By default it is found, below any titles.
    sheet : str or int, optional
        The Excel sheet, Prism table or R data frame, by name or position from 0. It is needed if
        several hold data.
    sep : str, optional
        The character between the cells of a text file, if not a comma, semicolon, tab or bar.
    encoding : str, optional
        The encoding of a text file, if not UTF-8, UTF-16 or Windows-1252; or of an SPSS or R file
        that does not state its own.

    Returns
    -------
    DataFrame
        As from `to_long`. A Prism table gives an id for each subcolumn, the data set's title in
        ``group`` and the subcolumn's title or number in ``replicate``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import smdemand as smd
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "task.csv")
    ...     _ = path.write_text("id,Free,$0.50\\n1,6,4\\n")
    ...     smd.read_purchase_task(path)
       id  price    y
    0   1    0.0  6.0
    1   1    0.5  4.0
    """
    options = Options(
        id,
        columns,
        prices,
        price,
        y,
        covariates,
        na_values,
        recode,
        duplicates,
        skip_rows,
        decimal,
        keep_default_na,
    )
    file = files.local_file(path)
    suffix = file.suffix.lower()
    for argument, value, suffixes in [
        ("header", header, (*files.TEXT, *files.WORKBOOKS)),
        ("sheet", sheet, (*files.WORKBOOKS, *files.R, ".pzfx")),
        ("sep", sep, files.TEXT),
        ("encoding", encoding, (*files.TEXT, *files.SPSS, *files.R)),
    ]:
        if value is not None and suffix not in suffixes:
            raise ValueError(f"{argument}= does not apply to {file.name!r}. Leave it out.")
    if header is not None:
        checks.count("header", header)
    if sep is not None and (not isinstance(sep, str) or len(sep) != 1):
        raise ValueError(f"sep must be one character, not {sep!r}.")

    if suffix in files.TEXT:
        found = text.read_text(file, options.ids, header, sep, encoding)
    elif suffix in files.WORKBOOKS:
        found = workbooks.read_workbook(file, options.ids, header, sheet)
    elif suffix == ".pzfx":
        name = id if isinstance(id, str) and id not in ("group", "replicate") else "id"
        layout = price if price in prism.LAYOUTS else None
        found = prism.read_prism(file, sheet, name, layout)
        options = replace(options, price="price") if layout or prices is not None else options
    elif suffix in files.R:
        found = labelled.read_r(file, sheet, encoding)
    elif suffix in files.SPSS:
        found = labelled.read_spss(file, encoding)
    else:
        found = labelled.read_stata(file)
    return reshape(found, options)


def to_long(
    frame: Any,
    *,
    id: str | Sequence[str] | Literal[False] | None = None,
    columns: Any = None,
    prices: Any = None,
    price: str | None = None,
    y: str | None = None,
    covariates: str | Sequence[str] | None = None,
    na_values: Any = None,
    recode: Mapping[Any, float] | None = None,
    duplicates: str = "error",
    skip_rows: Any = None,
    decimal: str | None = None,
    keep_default_na: bool = True,
) -> pd.DataFrame:
    """Turn a purchase task with a column per price into long data, checking every answer.

    Parameters
    ----------
    frame : DataFrame
        A row per person, or data that are long already. It is not changed.
    id : str, list of str or False, optional
        The columns that together mark one run of prices, such as ``["id", "session"]``. By
        default, a column with a name like ``id``, ``record_id`` or ``ResponseId``. False numbers
        the rows.
    columns : list, str or dict, optional
        The answer columns: a list, a stem such as ``"APT"`` or a pattern such as ``"apt_*_pre"``.
        A dict from task names to any of these stacks the tasks. By default, the columns whose
        header or question holds a price.
    prices : list or dict, optional
        A price for each of `columns`, or a dict by column or by task. The columns of a stem or
        pattern must stand in the order of their item numbers, or in that of the alphabet.
        For long data, a dict by item.
    price, y : str, optional
        For long data, the price and answer columns, if they have other names.
    covariates : list of str, optional
        The columns to carry along. By default all, but for those that Qualtrics adds and that
        identify a person or are the same in every row.
    na_values : value, list or dict, optional
        Codes that mean a blank, in answers and covariates. A dict gives them by column, with
        ``"y"`` for all the answers. In a labelled column, give the code or its label.
    recode : dict, optional
        The numbers that answers stand for, as in ``{"none": 0, "7 or 8": 7.5}``.
    duplicates : {"error", "keep", "mean", "first", "last"}
        What to do when an id has a price more than once, as from repeated sessions: refuse it, keep
        every answer, average them, or keep the first or the last row. "mean" leaves out any column
        that differs among the answers that it averages.
    skip_rows : list, optional
        Rows to leave out, as error messages give them.
    decimal : {".", ","}, optional
        The decimal mark. Needed only where the data leave it open, as a lone ``1,250`` does.
    keep_default_na : bool
        Whether ``NA`` and ``NaN`` are blanks among a file's labels, as they always are among
        numbers. Pass False if ``NA`` is a real label, such as North America.

    Returns
    -------
    DataFrame
        The ids, the covariates, ``task`` if `columns` is a dict, ``price`` and ``y``. A blank
        answer keeps its row, as NaN. ``attrs`` records the reading: ``"prices"`` maps columns to
        prices, ``"n_missing"`` counts blank answers, ``"skipped_rows"`` and ``"left_out"`` list
        the rows and columns that were not used.

    Raises
    ------
    ValueError
        For text or a negative number in an answer, a repeated id, or prices that cannot be known.

    Examples
    --------
    >>> import smdemand as smd
    >>> wide = {"id": [1], "apt_1": [6], "apt_2": [4]}
    >>> smd.to_long(wide, columns="apt", prices=[0, 0.5])
       id  price    y
    0   1    0.0  6.0
    1   1    0.5  4.0
    """
    options = Options(
        id,
        columns,
        prices,
        price,
        y,
        covariates,
        na_values,
        recode,
        duplicates,
        skip_rows,
        decimal,
        keep_default_na,
    )
    return reshape(table.from_frame(variables.as_frame("frame", frame)), options)
