"""The file that a table or a report is written to."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from smdemand.report.prose import in_words


def destination(path: Any, suffixes: Sequence[str]) -> tuple[Path, str]:
    """The file and its suffix in lower case, checked before any work is done."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must be a file name, such as 'results{suffixes[0]}', not {path!r:.60}."
        )
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes:
        raise ValueError(
            f"path={str(path)!r} must end in {in_words(suffixes, last='or')}, to set the format."
        )
    if not file.parent.is_dir():
        raise FileNotFoundError(
            f"path={str(path)!r} is in a folder that does not exist. Make that folder first."
        )
    return file, file.suffix.lower()
