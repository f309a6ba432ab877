"""The `re=` argument: which effects vary, over which groups."""

import re as regex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from smdemand.numerics import checks


@dataclass(frozen=True)
class RandomTerms:
    """One block of effects, independent of the other blocks."""

    terms: list[tuple[str, str]]
    """Each a part and an expression; an empty expression is the part's intercept."""
    correlated: bool
    groups: list[str]
    """The columns whose combinations each get their own effects."""


def parse_random(
    re: str | Sequence[str] | None, parts: Sequence[str], absent: Mapping[str, str]
) -> list[RandomTerms]:
    """The blocks that `re` asks for. `absent` has the argument that would add each other part."""
    blocks = []
    for text in checks.names("re", re):
        inner = text.strip()
        if inner.startswith("(") and inner.endswith(")"):
            inner = inner[1:-1]
        *left, right = regex.split(r"\|\|?", inner.lstrip("~ "))
        nesting = [
            [name.strip(" `") for name in _split(level, ":")] for level in _split(right, "/")
        ]
        if len(left) > 1 or not all(name for level in nesting for name in level):
            raise ValueError(f"re={text!r} is not understood. {_forms(parts)}")
        if len(_split(right, "+")) > 1:
            raise ValueError(
                f"re={text!r} has two grouping factors, and crossed effects are not supported. "
                "Nest them, as in 'id/visit', or make one a fixed effect."
            )
        named = _split(left[0], "+") if left and left[0].strip() != "1" else parts
        terms = sorted(
            dict.fromkeys(_term(text, term, parts, absent) for term in named),
            key=lambda term: (parts.index(term[0]), bool(term[1])),
        )
        for depth in range(1, len(nesting) + 1):
            groups = [name for level in nesting[:depth] for name in level]
            blocks.append(RandomTerms(terms, "||" not in inner, groups))
    return blocks


def _forms(parts: Sequence[str]) -> str:
    a, b = parts[-2:]
    return f"Write 'id', '{a} | id', '{a} + {b} || id', '{a} + {b} + {b}:dose | id' or 'id/visit'."


def _term(text: str, term: str, parts: Sequence[str], absent: Mapping[str, str]) -> tuple[str, str]:
    part, colon, expression = (piece.strip() for piece in term.partition(":"))
    if part in absent and part not in parts:
        raise ValueError(f"re={text!r} has an effect on {part}, so it needs {absent[part]}.")
    if part not in parts or (colon and not expression):
        raise ValueError(
            f"re={text!r} has the term {term!r}, but each term is one of {checks.listing(parts)}, "
            f"with ':variable' after it for a slope. {_forms(parts)}"
        )
    return part, expression


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets and backticks."""
    pieces, depth, quoted = [""], 0, False
    for character in text:
        quoted ^= character == "`"
        depth += 0 if quoted else (character in "([{") - (character in ")]}")
        if character == separator and not depth and not quoted:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces]
