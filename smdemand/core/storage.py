"""Saved results: one JSON document of plain values, with a format version.

A state is made of dicts, lists, numbers, text, arrays and data frames. What a formula took from
the caller's scope is there too: a module is saved by its name, and a function or class is looked up
again, by its name, where `load` is called. Each class lists its keys in a `Schema`, and
`migrations` upgrades the states of earlier versions.
"""

import datetime
import json
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from smdemand.core import migrations

FORMAT = "smdemand results"
VERSION = 2
_MODELS: dict[str, Any] = {}


def register(kind: str, model_class: type) -> None:
    """Let saved files name a model class by its kind."""
    _MODELS[kind] = model_class


# Pickles name these two functions and `_Module`, so they keep their names and their module.
def restore_model(kind: str, state: dict[str, Any], version: int = 1) -> Any:
    """The model that a state of this format version describes."""
    for step in range(version, VERSION):
        migrations.STEPS[step][0](kind, state)
    return _MODELS[kind]._from_state(state)


def restore(state: dict[str, Any], version: int = 1) -> Any:
    """The results that a state of this format version describes."""
    for step in range(version, VERSION):
        for_model, for_results = migrations.STEPS[step]
        for_model(state["kind"], state["model"])
        for_results(state)
    model = restore_model(state["kind"], state["model"], VERSION)
    return model.results_class._from_state(model, state)


def write(state: Mapping[str, Any], path: Any) -> None:
    """Write a state to a path or a binary file."""
    document = json.dumps({"format": FORMAT, "version": VERSION, **_encode(state)}, allow_nan=False)
    if hasattr(path, "write"):
        path.write(document.encode())
    else:
        Path(path).write_bytes(document.encode())


def read(path: Any, scope: Mapping[str, Any]) -> Any:
    """The results in a path or a binary file, with functions found in `scope`."""
    if not hasattr(path, "read") and not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, not {path!r:.60}.")
    content = path.read() if hasattr(path, "read") else Path(path).read_bytes()
    try:
        document = json.loads(content)
    except ValueError:
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a whole file written by the save() of smdemand results.")
    if document["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {document['version']}, and this smdemand reads up to "
            f"{VERSION}. Upgrade smdemand."
        )
    return restore(_decode(document, scope), document["version"])


def load(path: Any) -> Any:
    """Open results written by `save`.

    Their formulas are evaluated as Python, so open only files that you trust. If a formula calls a
    function of your own, define it before you load the file.

    Parameters
    ----------
    path : str, Path or binary file
        The file, from this release or any earlier one.

    Returns
    -------
    Results
        Of the class that was saved.

    Examples
    --------
    >>> import io
    >>> import smdemand as smd
    >>> res = smd.demand("y ~ price", smd.datasets.load("alcohol"), k=2).fit()
    >>> file = io.BytesIO()
    >>> res.save(file)
    >>> smd.load(io.BytesIO(file.getvalue())).llf == res.llf
    True
    """
    return read(path, capture_context(1) or {})


def portable(context: Mapping[str, Any]) -> dict[str, Any]:
    """A formula context that pickles: each imported module is replaced by a stand-in."""
    return {
        name: _Module(value.__name__)
        if isinstance(value, ModuleType) and value.__name__ in sys.modules
        else value
        for name, value in context.items()
    }


class _Module:
    """Stands for a module by name, and imports it when a formula first needs it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") or attribute == "_name":
            raise AttributeError(attribute)
        try:
            found = pkgutil.resolve_name(f"{self._name}.{attribute}")
        except ImportError:
            raise ValueError(f"A formula uses the module {self._name}. Import it first.") from None
        return _Module(found.__name__) if isinstance(found, ModuleType) else found


def _encode(value: Any, name: Any = None) -> Any:
    if value is pd.NA:
        return {"$": "missing", "value": None}
    if isinstance(value, datetime.datetime | np.datetime64):  # NaT is one of these
        return {"$": "time", "value": pd.Timestamp(value).isoformat()}
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return {"$": "duration", "value": str(pd.Timedelta(value))}
    if isinstance(value, datetime.time):
        return {"$": "clock", "value": value.isoformat()}
    if isinstance(value, pd.Period):
        return {"$": "period", "value": [str(value), value.freqstr]}
    if isinstance(value, Decimal | UUID):
        return {"$": type(value).__name__.lower(), "value": str(value)}
    if isinstance(value, pd.Interval):
        return {"$": "interval", "value": _encode([value.left, value.right, value.closed])}
    if type(value) is datetime.date:
        return {"$": "date", "value": value.isoformat()}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"$": "float", "value": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != "$" for key in value):
            return {key: _encode(item, key) for key, item in value.items()}
        return {"$": "mapping", "value": _encode([list(item) for item in value.items()])}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple | range):
        return {"$": "tuple", "value": _encode(list(value))}
    if isinstance(value, set | frozenset):
        return {"$": "set", "value": _encode(list(value))}
    if isinstance(value, pd.Series):
        return {"$": "series", "value": _encode(value.to_frame("values"))}
    if isinstance(value, np.ndarray):
        plain = value.dtype.kind in "biu" or (value.dtype.kind == "f" and np.isfinite(value).all())
        items = value.ravel().tolist() if plain else _encode(list(value.ravel()))
        return {"$": "array", "dtype": str(value.dtype), "shape": value.shape, "value": items}
    if isinstance(value, pd.Categorical):
        parts = [value.codes, value.categories.tolist(), bool(value.ordered)]
        return {"$": "categorical", "value": _encode(parts)}
    if isinstance(value, pd.DataFrame):
        index = [_values(value.index.get_level_values(i)) for i in range(value.index.nlevels)]
        columns = {column: _values(value[column]) for column in value.columns}
        return {"$": "frame", "value": _encode([columns, index, list(value.index.names)])}
    if isinstance(value, _Module | ModuleType):
        return {
            "$": "module",
            "value": value._name if isinstance(value, _Module) else value.__name__,
        }
    if isinstance(value, type):
        name = value.__name__
    if name is None:
        raise TypeError(f"The value {value!r:.60} cannot be saved. Convert it to text or a number.")
    return {"$": "variable", "value": name}


def _values(column: pd.Series | pd.Index) -> Any:
    return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()


def _decode(value: Any, scope: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_decode(item, scope) if isinstance(item, list | dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {key: _decode(item, scope) for key, item in value.items()}
    kind, content = value["$"], _decode(value["value"], scope)
    if kind == "array":
        if value["dtype"].startswith(("datetime64", "timedelta64")):
            # NumPy cannot read pandas' NaT.
            content = [None if time is pd.NaT else time.to_numpy() for time in content]
        return np.fromiter(content, dtype=value["dtype"]).reshape(value["shape"])
    if kind == "frame":
        columns, levels, names = content
        index = pd.MultiIndex.from_arrays(levels, names=names)
        # Stating each type keeps pandas from inferring another for text or dates.
        typed = {name: pd.Series(column, dtype=column.dtype) for name, column in columns.items()}
        frame = pd.DataFrame(typed, index=pd.RangeIndex(len(index)))
        return frame.set_axis(index if len(levels) > 1 else index.get_level_values(0))
    if kind == "variable":
        if content not in scope:
            raise ValueError(f"A saved fit uses {content!r}. Define it before loading.")
        return scope[content]
    return _MAKERS[kind](content)


_MAKERS: dict[str, Callable[[Any], Any]] = {
    "categorical": lambda parts: pd.Categorical.from_codes(*parts),
    "clock": datetime.time.fromisoformat,
    "date": datetime.date.fromisoformat,
    "decimal": Decimal,
    "duration": pd.Timedelta,
    "float": float,
    "interval": lambda parts: pd.Interval(*parts),
    "mapping": dict,
    "missing": lambda _: pd.NA,
    "module": _Module,
    "period": lambda parts: pd.Period(*parts),
    "series": lambda frame: frame["values"],
    "set": set,
    "time": pd.Timestamp,
    "tuple": tuple,
    "uuid": UUID,
}
