"""Validate the public docstrings, and run every example in the package.

    python .ci/docstrings.py [PATH ...] [--no-examples] [--times]

With paths, only what is defined in those files or folders is checked. The rules:

- A function or method passes all of numpydoc's checks but those in `NOT_REQUIRED`. So it has
  Parameters, Returns and Examples. One that only refuses, annotated `NoReturn`, needs a summary.
  Keywords that `**options` takes may be listed under Other Parameters.
- A class or property needs a summary, and any sections that it has must be well formed.
- An argument `alpha` that is a number is described as the "significance level".
- What is in `FROM_PAPERS` has References.
- Each example runs on its own in an empty folder, with no warning and nothing skipped.
"""

import argparse
import contextlib
import doctest
import importlib
import inspect
import os
import pkgutil
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import matplotlib.pyplot as plt
from numpydoc.docscrape import get_doc_object
from numpydoc.validate import validate

import smdemand

NOT_REQUIRED = {
    "ES01",  # an extended summary
    "SA01",  # a See Also section
    "SS05",  # a first word that does not end in "s", which rules out "Predictions of ..."
}
# Results and models are never built directly, so a class need not list its constructor's arguments.
NOT_REQUIRED_OF_SUMMARIES = NOT_REQUIRED | {"EX01", "PR01", "RT01"}
# Users subclass or build these, and call or write only the members named. The rest are the
# package's own hooks, which need a summary.
EXTENSION_POINTS = {
    "DemandCurve": {"consumption"},
    "Family": {"logpdf", "logcdf", "logsf", "draw"},
    "Shape": set(),
}
FROM_PAPERS = {"amplitude_persistence", "choice", "cross_price", "demand", "fit_each", "screen"}


def public_objects() -> dict[Any, bool]:
    """Every public function, class and member, with whether it needs all the sections."""
    found: dict[Any, bool] = {}
    for module in (smdemand, smdemand.datasets):
        for name in module.__all__:
            exported = getattr(module, name)
            if inspect.isclass(exported):
                found[exported] = False
                for member, function, is_method in members(exported):
                    found[function] = is_method and member in EXTENSION_POINTS.get(name, [member])
            elif callable(exported):
                found[inspect.unwrap(exported)] = True
    return found


def members(cls: type) -> Iterator[tuple[str, Any, bool]]:
    """The name and function of each method and property that the package gives this class."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("smdemand")]
    for name in dir(cls):
        defined = [vars(base)[name] for base in ours if name in vars(base)]
        if name.startswith("_") or not defined:
            continue
        own, *inherited = map(function_of, defined)
        if inspect.isfunction(own):
            # An override with the same arguments may leave the docstring to its base.
            alike = [f for f in inherited if inspect.isfunction(f) and names(f) == names(own)]
            documented = next((f for f in [own, *alike] if f.__doc__), own)
            yield name, documented, not isinstance(defined[0], property | cached_property)


def function_of(member: Any) -> Any:
    """The function behind a property, a class method or a decorated method."""
    for attribute in ("fget", "func", "__func__"):
        member = getattr(member, attribute, member)
    return inspect.unwrap(member)


def names(function: Any) -> list[str]:
    """The names of a function's arguments."""
    return list(inspect.signature(function).parameters)


def faults_of(item: Any, in_full: bool) -> Iterator[str]:
    """Each way in which a docstring breaks the rules."""
    in_full = in_full and item.__annotations__.get("return") is not NoReturn
    doc = get_doc_object(item)
    waived = NOT_REQUIRED if in_full else NOT_REQUIRED_OF_SUMMARIES
    last = doc["Parameters"][-1].name if doc["Parameters"] else ""
    listed = [name.lstrip("*") for entry in doc["Parameters"] for name in entry.name.split(", ")]
    if in_full and last.startswith("**") and listed == names(item)[-len(listed) :]:
        waived = waived | {"PR02"}
    for code, message in validate(doc)["errors"]:
        if code not in waived:
            yield f"{code} {message}"
    if item.__qualname__ in FROM_PAPERS and not doc["References"]:
        yield "No References section found"
    if in_full and not says_what_alpha_is(item, doc["Parameters"] + doc["Other Parameters"]):
        yield 'The description of alpha must say that it is the "significance level"'
    if in_full and doc["Examples"] and ">>>" not in "".join(doc["Examples"]):
        yield "The Examples section has no code"


def says_what_alpha_is(function: Any, entries: list[Any]) -> bool:
    """Whether no reader could take a significance level for the alpha of a demand curve."""
    argument = inspect.signature(function).parameters.get("alpha")
    for entry in entries:
        is_number = "float" in str(entry.type if argument is None else argument.annotation)
        text = " ".join(" ".join(entry.desc).lower().split())
        if is_number and "alpha" in entry.name.split(", ") and "significance level" not in text:
            return False
        passed_on = entry.name.startswith("**") and "`alpha`" in text
        if passed_on and "significance level" not in text and "formula" not in text:
            return False
    return True


def examples() -> Iterator[doctest.DocTest]:
    """The examples of every docstring in the package, public or not."""
    for found in pkgutil.walk_packages(smdemand.__path__, "smdemand."):
        tests = doctest.DocTestFinder().find(importlib.import_module(found.name), globs={})
        yield from (test for test in tests if test.examples)


@contextlib.contextmanager
def empty_folder() -> Iterator[None]:
    """Work in a folder that is removed afterwards."""
    before = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


def faults_of_example(test: doctest.DocTest) -> list[str]:
    """Run one docstring's examples."""
    faults = ["An example is skipped" for line in test.examples if line.options.get(doctest.SKIP)]
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS | doctest.REPORT_ONLY_FIRST_FAILURE
    with empty_folder(), warnings.catch_warnings(record=True) as caught:
        doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=faults.append)
    plt.close("all")
    return faults + [f"An example warns: {warning.message}" for warning in caught]


def main() -> int:
    """Print each fault, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; by default, all")
    parser.add_argument("--no-examples", action="store_true", help="do not run the examples")
    parser.add_argument("--times", action="store_true", help="print each example's CPU time")
    arguments = parser.parse_args()
    package = Path(smdemand.__file__).resolve().parent
    paths = [path.resolve() for path in arguments.paths] or [package]
    for path in paths:
        if not (path.exists() and path.is_relative_to(package)):
            parser.error(f"{path} is not part of the imported package, {package}")

    def is_chosen(file: Any) -> bool:
        return any(Path(file).resolve().is_relative_to(path) for path in paths)

    items = {k: v for k, v in public_objects().items() if is_chosen(inspect.getfile(k))}
    faults = sorted(
        f"{item.__module__}.{item.__qualname__}: {fault}"
        for item, in_full in items.items()
        for fault in faults_of(item, in_full)
    )
    plt.switch_backend("agg")
    tests = [] if arguments.no_examples else [t for t in examples() if is_chosen(t.filename)]
    start = time.process_time()
    for test in tests:
        before = time.process_time()
        faults += [f"{test.name}: {fault}" for fault in faults_of_example(test)]
        if arguments.times:
            print(f"{time.process_time() - before:6.2f} s  {test.name}")
    for fault in faults:
        print(fault)
    print(
        f"{len(items)} docstrings, {len(tests)} with examples that took "
        f"{time.process_time() - start:.0f} s of CPU; {len(faults)} faults."
    )
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
