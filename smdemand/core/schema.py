"""The keys under which each class is saved."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any


class Schema:
    """How one dataclass is saved.

    The keys are written out, so renaming a field cannot change the format unnoticed. `keys` lists
    the plain values, each as "key", or as "key=field" where the two differ. Each of `nested` is
    the schema of a field that holds such an object, a plain value, or a list or dict of
    them. Adding, removing or renaming a key needs a new `storage.VERSION` and a migration.
    """

    def __init__(self, cls: type, keys: str, /, **nested: Schema | list | dict) -> None:
        self.cls, self.nested = cls, nested
        self.fields = {key.partition("=")[0]: key.rpartition("=")[2] for key in keys.split()}
        self.fields |= {key: key for key in nested}
        if odd := {field.name for field in fields(cls) if field.init} ^ set(self.fields.values()):
            raise TypeError(f"{cls.__name__} and its schema differ in {sorted(odd)}.")

    def dump(self, value: Any) -> dict[str, Any]:
        """The object as plain values."""
        record = {key: getattr(value, name) for key, name in self.fields.items()}
        return record | {key: _apply(own, "dump", record[key]) for key, own in self.nested.items()}

    def load(self, record: Mapping[str, Any]) -> Any:
        """The object that `dump` gave this record."""
        built = {key: _apply(own, "load", record[key]) for key, own in self.nested.items()}
        return self.cls(**{name: built.get(key, record[key]) for key, name in self.fields.items()})


def _apply(schema: Any, method: str, value: Any) -> Any:
    if isinstance(schema, list):
        return [_apply(schema[0], method, item) for item in value]
    if isinstance(schema, dict):
        return {key: _apply(schema[str], method, item) for key, item in value.items()}
    plain = not isinstance(value, schema.cls if method == "dump" else Mapping)
    return value if plain else getattr(schema, method)(value)
