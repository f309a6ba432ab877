"""Formula text: its factors, and the names that each of them uses.

Rows with a missing value must go before a formula is first evaluated, so its columns must be known
by then. formulaic's `required_variables` cannot tell them: it misses those inside `center` and
`(a + b).abs()`, and takes a lambda's argument for one. So each factor that formulaic parsed is read
here, once, with Python's own parser.
"""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.utils.code import sanitize_variable_names

_RANDOM_EFFECTS = "Random effects go in their own argument, such as re='id'."
_COMPREHENSION = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(frozen=True)
class Expression:
    """One factor of a formula, such as `age`, `C(group)` or `np.log(dose)`."""

    text: str
    """As formulaic spells it in the names of columns."""
    quoted: tuple[str, ...]
    """Names that can only be columns: a bare one, and those in backticks or `Q`."""
    values: tuple[str, ...] = ()
    """Other names, each a column, a constant or a module."""
    functions: tuple[str, ...] = ()
    """The names that it calls."""
    column: str | None = None
    """The column that it is, or that `C` wraps; None if it computes something."""
    tree: ast.expr | None = None
    """Its Python code; None for a bare name."""

    @property
    def is_declared(self) -> bool:
        """Whether `C` declares it categorical."""
        return _calls(self.tree, "C")

    @property
    def source(self) -> str:
        """Formula text that gives this factor again."""
        if self.tree is None:
            return quote(self.text)
        callee = self.text.partition("(")[0].replace(".", "")
        is_call = isinstance(self.tree, ast.Call) and ast.unparse(self.tree.func).count("(") == 0
        return self.text if is_call and callee.isidentifier() else f"{{{self.text}}}"

    def coding_of(self, name: str) -> str:
        """Formula text that codes the column `name` with this factor's contrasts."""
        if not isinstance(self.tree, ast.Call) or not self.is_declared:
            return name
        arguments = [ast.Name(name), *self.tree.args[1:]]
        contrasts = [keyword for keyword in self.tree.keywords if keyword.arg == "contrasts"]
        return ast.unparse(ast.Call(self.tree.func, arguments, contrasts))


def quote(name: str) -> str:
    """A column's name as a formula spells it."""
    return name if name.isidentifier() else f"`{name}`"


def parse(argument: str, text: Any) -> Any:
    """A formulaic formula."""
    if not isinstance(text, str):
        found = "a DataFrame" if isinstance(text, pd.DataFrame) else f"{text!r:.60}"
        raise TypeError(f"{argument} must be a formula in a string, not {found}.")
    try:
        return _parse(text)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        advice = f" {_RANDOM_EFFECTS}" if "`|`" in reason else ""
        raise ValueError(f"{argument}={text!r} is not a valid formula: {reason}.{advice}") from None


def sides_of(argument: str, text: str) -> list[list[list[Expression]]]:
    """Each side of a formula as a list of terms, each a list of factors. The intercept has none."""
    parse(argument, text)
    return _sides(argument, text)


def factors_in(argument: str, text: str) -> list[Expression]:
    """The different factors of a formula, on both sides."""
    terms = (term for side in sides_of(argument, text) for term in side)
    return list({factor.text: factor for term in terms for factor in term}.values())


def names_in(argument: str, text: str) -> list[tuple[str, bool]]:
    """The names in a formula, each with whether it stands unquoted inside Python code."""
    found = []
    for factor in factors_in(argument, text):
        found += [(name, False) for name in factor.quoted]
        found += [(name, True) for name in (*factor.functions, *factor.values)]
    return list(dict.fromkeys(found))


@lru_cache(maxsize=256)
def _parse(text: str) -> Any:
    return Formula(text)


@lru_cache(maxsize=256)
def _sides(argument: str, text: str) -> list[list[list[Expression]]]:
    formula = _parse(text)
    sides = [formula.lhs, formula.rhs] if hasattr(formula, "lhs") else [formula]
    if not all(hasattr(term, "factors") for side in sides for term in side):
        raise ValueError(f"{argument}={text!r} cannot hold '|'. {_RANDOM_EFFECTS}")
    try:
        return [
            [[_read(f) for f in term.factors if f.eval_method.value != "literal"] for term in side]
            for side in sides
        ]
    except SyntaxError:
        # formulaic puts the backticks back around every piece of text that spells the name.
        raise ValueError(
            f"{argument}={text!r} is not a valid formula. Inside a function, write a name without "
            "backticks or as Q('name')."
        ) from None


def _read(factor: Any) -> Expression:
    if factor.eval_method.value == "lookup":
        return Expression(factor.expr, (factor.expr,), column=factor.expr)
    aliases: dict[str, str] = {}
    code = sanitize_variable_names(factor.expr, {}, aliases, template="_quoted_{}")
    tree = ast.parse(code, mode="eval").body
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    in_q = {node.func: name for node in calls if (name := _column(node, aliases)) is not None}
    called = {node.func for node in calls}
    free = [n for n in _free_names(tree, frozenset()) if n.id not in aliases and n not in in_q]
    inner = tree.args[0] if isinstance(tree, ast.Call) and _calls(tree, "C") else tree
    return Expression(
        factor.expr,
        tuple(dict.fromkeys([*aliases.values(), *in_q.values()])),
        tuple(dict.fromkeys(node.id for node in free if node not in called)),
        tuple(dict.fromkeys(node.id for node in free if node in called)),
        _column(inner, aliases),
        tree,
    )


def _calls(node: ast.AST | None, function: str) -> bool:
    named = isinstance(node, ast.Call) and node.args and isinstance(node.func, ast.Name)
    return bool(named) and node.func.id == function  # type: ignore[union-attr]


def _column(node: Any, aliases: Mapping[str, str]) -> str | None:
    """The name that this code is, however it is quoted."""
    if isinstance(node, ast.Name):
        return aliases.get(node.id, node.id)
    if _calls(node, "Q") and isinstance(name := getattr(node.args[0], "value", None), str):
        return name
    return None


def _free_names(node: ast.AST, bound: frozenset[str]) -> Iterator[ast.Name]:
    """The names that code takes from outside: not those that a lambda or a comprehension binds."""
    if isinstance(node, ast.Name) and node.id not in bound:
        yield node
    outside: list[ast.AST] = []
    own: set[str] = set()
    if isinstance(node, ast.Lambda):
        outside = [node.args]
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    elif isinstance(node, _COMPREHENSION):
        outside = [node.generators[0].iter]
        targets = (each for loop in node.generators for each in ast.walk(loop.target))
        own = {each.id for each in targets if isinstance(each, ast.Name)}
    for child in outside:
        yield from _free_names(child, bound)
    for child in ast.iter_child_nodes(node):
        yield from _free_names(child, bound | own)
