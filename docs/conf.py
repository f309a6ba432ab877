"""The manual's settings. Build it with `sphinx-build -W --keep-going docs docs/_build`."""

from sphinx.application import Sphinx

import smdemand

project = "smdemand"
release = version = smdemand.__version__

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]
exclude_patterns = ["_build", "jupyter_execute", "**/.ipynb_checkpoints"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
# Curly quotes would spoil the arguments that docstrings quote.
smartquotes_action = "D"

default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "alphabetical"
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 300
nb_merge_streams = True
nb_output_stderr = "remove"  # progress bars

html_theme = "furo"
html_title = f"smdemand {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = False

# These pages are run, to show their output. The tests run the code of every page.
WITH_OUTPUT = {
    "quickstart",
    "walkthrough",
    "choice_study",
    "models",
    "equations",
    "figures",
    "other_software",
}
_NOTEBOOK_HEADER = (
    "---\nfile_format: mystnb\nkernelspec: {name: python3, display_name: Python}\n---\n"
)


def _as_notebook(app: Sphinx, page: str, source: list[str]) -> None:
    """Make cells of a page's Python blocks, so that its file can stay plain Markdown."""
    if page in WITH_OUTPUT:
        source[0] = _NOTEBOOK_HEADER + source[0].replace(
            "\n```python\n", "\n```{code-cell} python\n"
        )


def setup(app: Sphinx) -> None:
    app.connect("source-read", _as_notebook)
