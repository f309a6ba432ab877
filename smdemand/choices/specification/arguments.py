"""Checks of the options that shape a choice model, and of whether its latents are identified."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from smdemand.choices.data.choice_sets import Keys
from smdemand.choices.specification.classes import MOST_CLASSES
from smdemand.choices.specification.coding import Coding
from smdemand.choices.specification.indicators import KINDS
from smdemand.numerics import checks

SIGNS = {"normal": 0, "lognormal": 1, "-lognormal": -1}


@dataclass
class Options:
    """The options of `choice` that shape the model, checked as far as they can be without data."""

    task: Any = None
    id: str | None = None
    alt: str | None = None
    outside: str | None = None
    weights: str | None = None
    ranked: bool = False
    worst: str | None = None
    random: Any = None
    correlated: Any = False
    wtp_space: str | None = None
    classes: Any = None
    membership: str | None = None
    shared: Any = None
    nests: Any = None
    latent: Any = None
    indicators: Any = None
    elasticity: Any = None
    scale: str | None = None

    def __post_init__(self) -> None:
        self.task = checks.names("task", self.task)
        if not self.task:
            raise ValueError("task= must name the column that labels the choice tasks.")
        for name in ("id", "alt", "weights", "worst", "wtp_space"):
            text(name, getattr(self, name))
        for name in ("scale", "membership"):
            text(name, getattr(self, name), "a formula in a string")
        text("outside", self.outside, "a condition in a string, such as \"product == 'none'\"")
        self.ranked = checks.flag("ranked", self.ranked)
        self.random = mapping("random", self.random, "{'price': '-lognormal'}")
        self.latent = mapping("latent", self.latent, "{'addiction': '~ age'}")
        self.elasticity = mapping("elasticity", self.elasticity, "{'price': 'income'}")
        self.shared = checks.names("shared", self.shared)
        if self.classes is None and (self.membership or self.shared):
            raise ValueError("membership and shared describe latent classes. Pass classes= too.")
        count = 1 if self.classes is None else self.classes
        self.classes = checks.count("classes", count, most=MOST_CLASSES)
        self._check_combination()

    @property
    def keys(self) -> Keys:
        """The options that give the data their structure."""
        return Keys(self.task, self.id, self.outside, self.weights)

    def _check_combination(self) -> None:
        if self.ranked and self.worst:
            raise ValueError(
                f"ranked=True does not go with worst={self.worst!r}. Give either ranks, or a best "
                "and a worst."
            )
        if self.classes > 1 and self.latent:
            raise ValueError(
                f"classes={self.classes} does not go with latent=. Put the indicators in "
                "membership=, or drop classes=."
            )
        others = {name: getattr(self, name) for name in ("random", "latent", "ranked", "worst")}
        clashing = [
            name for name, value in (others | {"classes": self.classes > 1}).items() if value
        ]
        if self.nests and clashing:
            raise ValueError(
                f"nests does not go with {clashing[0]}=. It combines with outside, weights, scale, "
                "elasticity and wtp_space. In other models an error component does a nest's work: "
                "a 0/1 column in random=, with its mean held at 0 by fit_constrained."
            )


def mapping(argument: str, value: Any, example: str, holds: type = str) -> dict[str, Any]:
    """An option that maps names to values, or nothing."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(
        isinstance(key, str) and isinstance(item, holds) for key, item in value.items()
    ):
        raise TypeError(f"{argument} must be a dict such as {example}, not {value!r:.80}.")
    return dict(value)


def text(argument: str, value: Any, what: str = "the name of a column") -> str | None:
    """An option that is text, or nothing."""
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{argument} must be {what}, not a {type(value).__name__}.")
    return value


def measurement(indicators: Any, latent: list[str]) -> dict[str, tuple[int, str]]:
    """Each indicator's latent variable and kind."""
    example = "{'addiction': {'daily': 'binary'}}"
    found: dict[str, tuple[int, str]] = {}
    for name, own in mapping("indicators", indicators, example, Mapping).items():
        if name not in latent:
            advice = checks.suggestion(name, latent) if latent else "Declare it with latent=."
            raise ValueError(f"indicators has {name!r}, which is not a latent variable. {advice}")
        for column, kind in mapping(f"indicators[{name!r}]", own, "{'daily': 'binary'}").items():
            if column in found or column in latent:
                raise ValueError(
                    f"indicators uses {column!r} twice. Each column measures one latent variable."
                )
            checks.one_of(f"indicators[{name!r}][{column!r}]", kind, KINDS)
            found[column] = latent.index(name), kind
    return found


def numeraire(coding: Coding, price: str | None) -> int | None:
    """The column of the price that `wtp_space` names."""
    if price is None:
        return None
    found = coding.find("wtp_space", price)
    others = [c.name for c in coding.columns if price in c.variables and c.name != price]
    if len(found) > 1 or others or coding.columns[found[0]].latent:
        raise ValueError(
            f"wtp_space={price!r} must be one numeric column that enters the utility once and by "
            f"itself, but the formula has {checks.listing(others or [price], 3)}. To let the "
            "price coefficient differ between groups, use scale=."
        )
    return found[0]


def random_columns(
    coding: Coding, random: Mapping[str, str], correlated: Any, numeraire: int | None
) -> tuple[list[int], list[int], int]:
    """The random columns, correlated ones first; their signs; and how many are correlated."""
    signs: dict[int, int] = {}
    for key, distribution in random.items():
        sign = SIGNS[checks.one_of(f"random[{key!r}]", distribution, SIGNS)]
        for j in coding.find("random", key):
            column = coding.columns[j]
            if column.latent:
                raise ValueError(
                    f"random has {key!r}, which already varies through {column.latent!r}. Make "
                    "the term without the latent variable random instead."
                )
            if signs.setdefault(j, sign) != sign:
                raise ValueError(f"random gives {column.name!r} two distributions. Keep one.")
    if isinstance(correlated, list | tuple | str):
        keys = checks.names("correlated", correlated)
        joint = {j for key in keys for j in coding.find("correlated", key)}
    else:
        joint = set(signs) if checks.flag("correlated", correlated) else set()
    if not joint <= set(signs) or (correlated and not joint):
        raise ValueError(f"correlated={correlated!r} needs coefficients that are also in random=.")
    # A numeraire that comes first depends on one node alone, which keeps the features few.
    order = sorted(signs, key=lambda j: (j not in joint, j != numeraire, j))
    return order, [signs[j] for j in order], len(joint)


def check_identified(
    name: str, n_indicators: int, has_covariates: bool, columns: list[str], repeated: bool
) -> None:
    """Refuse a latent variable that is not identified: like any factor, it needs three measures.

    `columns` are the utility columns that it multiplies. `repeated` is true if people's repeated
    choices reveal the variance that it gives one of those columns' coefficients.
    """
    if not n_indicators or n_indicators + has_covariates + len(columns) + repeated < 3:
        raise ValueError(
            f"The latent variable {name!r} is not identified: it has {n_indicators} indicators, "
            f"{'some' if has_covariates else 'no'} covariates and {len(columns)} utility columns. "
            "It needs three of these in all, with at least one indicator. Add to indicators=, or "
            "use random= for a taste that nothing measures."
        )
