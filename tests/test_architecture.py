"""The order of the imports, and what the package leaves alone."""

import ast
import graphlib
import inspect
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import every_model
import pytest

import smdemand as smd

PACKAGE = Path(smd.__file__).parent
LAYERS = ["studies", "consumption", "choices", "report", "survey", "datasets", "mixed", "curves"]
LAYERS += ["families", "integration", "core", "numerics"]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(path):
    """Every module of the package that a file imports, in a function or for types too."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
    return found & set(MODULES)


GRAPH = {name: imports(path) for name, path in MODULES.items()}


def test_no_import_circles():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_imports_run_only_down_the_layers():
    def rank(module):
        return LAYERS.index(module.split(".")[1])

    upward = [(a, b) for a in GRAPH if "." in a for b in GRAPH[a] if rank(b) < rank(a)]
    assert upward == []


def test_every_signature_can_be_shown():
    # That evaluates its annotations, in which a method can hide a module of the same name.
    for name in smd.__all__:
        exported = getattr(smd, name)
        for own, each in [(name, exported), *inspect.getmembers(exported)]:
            if inspect.isfunction(each) and "smdemand" in each.__module__ and own[0] != "_":
                assert "return" in inspect.get_annotations(each), each


def test_the_mixed_model_knows_no_name_from_demand_analysis():
    for path in (PACKAGE / "mixed").glob("*.py"):
        # A public method's example has to use one of the models that are built on it.
        text = re.sub(r'(?s)Examples\n *-{8}\n.*?"""', "", path.read_text())
        assert not re.findall(r"(?i)\b(?:price|q0|demand|hurdle|pmax)", text), path


@pytest.mark.parametrize("name", ["censored", "cross_mixed", "mixed_logit"])
def test_hooks_are_not_public(name):
    res = every_model.fitted(name)
    hooks = {"facts", "state", "steps", "notes", "why_not_comparable", "refit_options", "evaluate"}
    assert not hooks & {*dir(res), *dir(res.model)}


@pytest.mark.parametrize("name", ["censored", "sharp", "mixed_logit"])
def test_loglike_does_not_depend_on_whether_fit_has_run(name):
    model, params = every_model.model(name), every_model.fitted(name).params
    before = model.loglike(params)
    model.fit()
    assert model.loglike(params) == before


def test_fits_in_threads_leave_no_warnings_filter_behind():
    def job(seed):
        res = every_model.model("cross_pooled", larger=True).fit()
        return res.bootstrap(2, seed=seed, n_jobs=1, progress=False)

    job(0)
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(job, range(8)))
    assert warnings.filters == before


def test_a_fit_loads_no_library_for_figures_files_or_workers():
    code = (
        "import sys, smdemand as smd; "
        "smd.demand('y ~ price', smd.datasets.load('smokers'), k=2).fit().summary(); "
        "assert not {'matplotlib', 'openpyxl', 'docx', 'joblib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_importing_allocates_no_large_block():
    code = (
        "import statsmodels.api, tracemalloc; tracemalloc.start(); import smdemand; "
        "now, peak = tracemalloc.get_traced_memory(); assert peak - now < 10e6"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
