"""What every kind of file shares: its path, its limits, its sheets and its library's errors."""

import importlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from smdemand.numerics import checks

MOST_BYTES = 500_000_000
TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat", "")
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
SPSS = (".sav", ".zsav")
R = (".rds", ".rda", ".rdata")
SUFFIXES = (*TEXT, *WORKBOOKS, *SPSS, *R, ".dta", ".pzfx")


class Refusal(ValueError):
    """An exception that already gives a remedy, so `parsing` lets it pass unchanged."""


def local_file(path: Any) -> Path:
    """The path, if it is a file on this computer of a kind and size that can be read."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must be a file's path, not a {type(path).__name__}. "
            "For a DataFrame, use to_long."
        )
    if re.match(r"[a-zA-Z][\w+.-]+://", str(path)):
        raise ValueError(f"path={path!r} is a URL. Download the file and give its path.")
    file = Path(path).expanduser()
    size = file.stat().st_size
    if not file.is_file():
        raise ValueError(f"path={str(path)!r} is not a file.")
    if file.suffix.lower() not in SUFFIXES:
        raise ValueError(
            f"{file.name!r} is not a kind of file that can be read. "
            f"Save it as one of {', '.join(filter(None, SUFFIXES))}."
        )
    if not size:
        raise ValueError(f"{file.name!r} is empty. Export it again.")
    check_bytes(file, size)
    return file


@contextmanager
def parsing(file: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a ValueError."""
    try:
        yield
    except Refusal, MemoryError, PermissionError:
        raise
    except Exception as error:
        raise ValueError(
            f"{file.name!r} cannot be read as {kind}: {str(error).strip()[:200].rstrip('.')}. "
            "Check the file, or export it again."
        ) from error


def choose_sheet[Sheet](sheets: Mapping[str, Sheet], sheet: str | int) -> Sheet:
    """A sheet by name, or by position from 0."""
    if isinstance(sheet, str):
        return sheets[checks.one_of("sheet", sheet, sheets)]
    return list(sheets.values())[checks.count("sheet", sheet, least=0, most=len(sheets) - 1)]


def only_sheet[Sheet](file: Path, sheets: Mapping[str, Sheet]) -> Sheet:
    """The one sheet that holds data."""
    if not sheets:
        raise ValueError(f"{file.name!r} holds no table of data.")
    if len(sheets) > 1:
        raise ValueError(
            f"{file.name!r} has data in {checks.listing(sheets)}. Choose one with sheet=."
        )
    return next(iter(sheets.values()))


def check_bytes(file: Path, size: int) -> None:
    """Refuse a file that holds too much."""
    if size > MOST_BYTES:
        raise Refusal(
            f"{file.name!r} holds {size / 1e6:,.0f} MB; the limit is {MOST_BYTES / 1e6:,.0f} MB. "
            "Split it, or load it with pandas and use to_long."
        )


def extra(module: str, name: str, file: Path) -> Any:
    """The library that an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Reading {file.suffix} files needs {module}: pip install 'smdemand[{name}]'."
        ) from error
