"""The base of the treatments of zeros and caps, each of which wraps another family."""

from dataclasses import dataclass, field
from typing import Any

from smdemand.families.family import Family
from smdemand.families.scales import Scale


@dataclass(frozen=True)
class Wrapper(Family):
    """A family that leaves to `base` whatever it does not define itself."""

    scale: Scale = field(init=False)
    base: Family

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", self.base.scale)


def _delegated(name: str) -> Any:
    return property(lambda self: getattr(self.base, name))


# Those left out are derived from the others, and must see the wrapper's own.
for _name in vars(Family):
    if not _name.startswith("_") and _name not in ("is_exact", "on_curve"):
        setattr(Wrapper, _name, _delegated(_name))
