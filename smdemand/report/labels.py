"""Names fit to print: for metrics, columns, the terms of formulas, and parameters."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from smdemand.core.design import Design
from smdemand.core.formulas import Expression, factors_in
from smdemand.report.numbers import TIMES

ALPHA = "\N{GREEK SMALL LETTER ALPHA}"
SYMBOLS = {
    "Q0": "Q₀",
    "alpha_star": f"{ALPHA}*",
    "ev_star": "EV*",
    "alpha": ALPHA,
    "beta": "β",
    "gamma": "\N{GREEK SMALL LETTER GAMMA}",
    "lambda": "λ",
    "log10": "log₁₀",
}
"""What the package's own sentences spell in ASCII."""
METRIC_NAMES = {
    "q0": "Q₀",
    **{name: SYMBOLS[name] for name in ("alpha", "alpha_star", "ev_star", "beta", "gamma")},
    "ev": "Essential value",
    "nonbuyers": "Share who never buy",
    "qalone": "Qalone",
    "interaction": "Interaction (I)",
    "intercept": "Intercept",
    "slope": "Slope",
    "own_price_elasticity": "Own-price elasticity",
    "cross_price_elasticity": "Cross-price elasticity",
    "pmax": "Pmax",
    "omax": "Omax",
    "qmax": "Qmax",
    "breakpoint": "Breakpoint",
    "pmax_expected": "Pmax, with zeros",
    "omax_expected": "Omax, with zeros",
    "prob_zero": "Share who buy nothing",
    "prob_zero_change": "Change in the share who buy nothing",
    "share_stopping": "Share of buyers who stop",
    "mean": "Mean consumption",
    "mean_change": "Change in mean consumption",
    "mean_ratio": "Ratio of mean consumption",
    "expenditure": "Mean spending",
    "expenditure_change": "Change in mean spending",
    "expenditure_ratio": "Ratio of mean spending",
}
_FUNCTIONS = {
    "C": "{}",
    "center": "{}, centred",
    "scale": "{}, standardised",
    "standardize": "{}, standardised",
    "log": "ln {}",
    "log2": "log₂ {}",
    "log10": "log₁₀ {}",
    "log1p": "ln(1 + {})",
    "sqrt": "square root of {}",
    "poly": "polynomial in {}",
    **dict.fromkeys(["bs", "cr", "cs", "cc"], "spline of {}"),
}
# A level like these says nothing without the name of its factor.
_VAGUE = re.compile(r"(?i)\W*\d.*|.{0,2}|yes|true|false|low|medium|high|none|other")
# Column names that say what kind of subject a study has.
_KINDS_OF_SUBJECT = ("animal", "monkey", "patient", "pigeon", "rat", "household")


def words(name: Any) -> str:
    """A column's name, with spaces for the underscores between its words."""
    return re.sub(r"(?<=[^\W_])_(?=[^\W_])", " ", str(name))


def capitalised(text: str) -> str:
    """With a capital first, unless it starts with a symbol or a name such as pH."""
    first = text.partition(" ")[0]
    is_word = first.isascii() and first.islower() and len(first) > 1 and first != "ln"
    return text[0].upper() + text[1:] if is_word else text


def level_text(value: Any) -> str:
    """A level, without the ".0" of a whole number."""
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def subject_noun(column: str) -> str:
    """What to call the subjects that this column identifies."""
    name = re.sub(r"[\W_]*id$", "", column.lower())
    return name if name in _KINDS_OF_SUBJECT else "participant"


def coded(name: str) -> str:
    """A design's column, such as "flavour[T.mint]", where the design is not at hand."""
    pieces = re.split(r"(?<=\]):|(?<=\w):(?=\w+(?:\[|$))", name)
    found = (re.fullmatch(r"(?:C\()?(\w+)[^\[]*\[(?:T\.)?(.*)\]", piece) for piece in pieces)
    return f" {TIMES} ".join(
        f"{words(match[1])}: {match[2]}" if match else words(piece)
        for piece, match in zip(pieces, found, strict=True)
    )


def substituted(text: str, names: Mapping[str, str]) -> str:
    """The text with each whole name replaced, the longest first, and without its quotes."""
    if not (present := [name for name in names if name and name in text]):
        return text
    either = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))

    def replacement(found: re.Match[str]) -> str:
        label = names[found[2]]
        return label + ("; " if ":" in label or "," in label else ", ") * bool(found[3])

    name = rf"(?<![\w'])('?)({either})\1(?![\w=])"
    return re.sub(rf"{name}(, (?='?(?:{either})))?", replacement, text)


class Terms:
    """The printed names of the terms and columns of some designs."""

    def __init__(self, designs: Iterable[Design]) -> None:
        designs = list(designs)
        self.names = {
            each.text: _variable(each, design)
            for design in designs
            for each in factors_in(design.argument, design.formula)
        }
        """For each factor of a formula, and each of its levels as a column spells it."""
        self.factors = {factor.name: factor for design in designs for factor in design.factors}
        levels = {self.names[name]: factor.levels for name, factor in self.factors.items()}
        uses = Counter(str(level) for some in levels.values() for level in some)
        for name, factor in self.factors.items():
            vague = any(_VAGUE.fullmatch(str(v)) or uses[str(v)] > 1 for v in factor.levels)
            for level in factor.levels:
                text = f"{self.names[name]} " * vague + level_text(level)
                self.names[f"{name}[T.{level}]"] = self.names[f"{name}[{level}]"] = text
        either = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
        self._piece = re.compile(rf"({either})(?:\[(.*?)\])?(?::|$)")

    def __call__(self, name: str) -> str:
        """A term or a column. One that is not known stays as it is."""
        pieces, place = [], 0
        while place < len(name):
            found = self._piece.match(name, place)
            if not (found and found[1]):
                return name
            pieces.append(self.names[found[1]] + f" ({found[2]})" * bool(found[2]))
            place = found.end()
        return f" {TIMES} ".join(pieces)

    @property
    def references(self) -> list[str]:
        """Each reference level, as "Female for gender"."""
        return list(
            dict.fromkeys(
                f"{level_text(factor.reference)} for {self.names[name]}"
                for name, factor in self.factors.items()
                if factor.reference is not None
            )
        )


def _variable(factor: Expression, design: Design) -> str:
    """A factor in words, if it is a column inside known functions; otherwise as it was written."""
    if factor.column is not None:
        return words(factor.column)
    columns = [name for name in (*factor.quoted, *factor.values) if name in design.columns]

    def described(node: Any) -> str | None:
        if isinstance(node, ast.Name):
            return words(columns[0])
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            power, inner = getattr(node.right, "value", None), described(node.left)
            return f"{inner}, squared" if inner and power == 2 else None
        if not (isinstance(node, ast.Call) and node.args):
            return None
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if function == "Q":
            return words(columns[0])
        form, inner = (_FUNCTIONS | {"I": "{}"}).get(function), described(node.args[0])
        # Further arguments may change what these mean, as in scale(x, center=False).
        changed = function in ("center", "scale", "standardize") and (
            node.keywords or node.args[1:]
        )
        if not (form and inner) or changed:
            return None
        return form.format(f"({inner})" if "," in inner and not form.startswith("{") else inner)

    plain = factor.text[2:-1] if re.fullmatch(r"I\([^()]*\)", factor.text) else factor.text
    return (len(columns) == 1 and described(factor.tree)) or plain
