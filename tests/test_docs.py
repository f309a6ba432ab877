"""The code in the manual runs: each page from the top down, in an empty folder."""

import json
import re
import runpy
from pathlib import Path

import joblib
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import smdemand as smd

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
LABS = sorted(DOCS.glob("labs/*.ipynb"))
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *LABS]
BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
DECIMAL = re.compile(r"\d+\.\d+")
NUMBER = re.compile(r"\d+\.?\d*(?:e[-+]?\d+)?")


def read(page):
    return page.read_text()


def fenced(text):
    """Each Python block, padded so that a traceback gives its line in the text."""
    for found in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{found[1]}", "", found[2])
        yield "\n" * text.count("\n", 0, found.start(2)) + code


def blocks(page):
    """A page's code: a name for each piece, its code, and the text of its answer if it has one."""
    if page.suffix == ".md":
        return [(str(page), code, "") for code in fenced(read(page))]
    found = []
    for number, cell in enumerate(json.loads(read(page))["cells"], 1):
        name, source = f"{page.name}, cell {number}", "".join(cell["source"])
        if cell["cell_type"] == "code":
            found.append((name, source, ""))
        elif pieces := list(fenced(source)):  # A lab's solutions are in its Markdown cells.
            found.append((name, "".join(pieces), BLOCK.sub("", source)))
    return found


def unprinted(text, output):
    """The decimal numbers in `text` that are not in `output`, to one unit of their last digit."""
    printed = [abs(float(number)) for number in NUMBER.findall(output)]
    return [
        quoted
        for quoted in DECIMAL.findall(text)
        if not any(
            abs(float(quoted) - value) < 1.01 * 10 ** -len(quoted.split(".")[1])
            for value in printed
        )
    ]


def given(lab):
    """The decimal numbers that a lab states in its code and questions, which answers may repeat."""
    sources = ["".join(cell["source"]) for cell in json.loads(read(lab))["cells"]]
    texts = ["".join(fenced(source)) if "<details>" in source else source for source in sources]
    return set(DECIMAL.findall(" ".join(texts)))


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    # On a busy machine a short simulation would start workers, which cost more than it does.
    with joblib.parallel_config(n_jobs=1):
        yield
    pyplot.close("all")


@pytest.mark.filterwarnings("error::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_a_page_runs_and_its_answers_match_their_output(page, empty_folder, capsys):
    scope = {"__name__": "__main__"}
    for name, code, answer in blocks(page):
        exec(compile(code, name, "exec"), scope)
        output = capsys.readouterr().out
        if answer:
            assert set(unprinted(answer, output)) <= given(page), f"{name} printed:\n{output}"


def test_the_readme_shows_the_quick_start_and_its_estimates(empty_folder, capsys):
    script, readme = ROOT / "examples/quick_start.py", read(ROOT / "README.md")
    assert next(fenced(readme)).strip() in read(script)
    res = runpy.run_path(str(script))["res"]
    output = capsys.readouterr().out
    for name in res.params.index:
        shown, printed = (
            re.search(rf"(?m)^{re.escape(name)} .*", text)[0] for text in (readme, output)
        )
        np.testing.assert_allclose(
            *([float(cell) for cell in row.split()[1:]] for row in (shown, printed)),
            rtol=0.01,
            atol=0.002,
        )
    assert not res.check().findings


def test_no_python_block_is_passed_over():
    for page in PAGES:
        if page.suffix == ".md":
            assert len(blocks(page)) == read(page).count("```py"), page.name


@pytest.mark.parametrize("lab", LABS, ids=lambda p: p.name)
def test_a_lab_stores_no_output(lab):
    assert not any(cell.get("outputs") for cell in json.loads(read(lab))["cells"])


def test_the_reference_has_every_public_name():
    listed = re.findall(r"\.\. auto\w+:: (?:smdemand\.)?(\w+)", read(DOCS / "api.md"))
    assert set(smd.__all__) <= set(listed)
