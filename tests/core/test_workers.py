"""Workers give the same numbers as one process, on any backend."""

import importlib

import every_model
import joblib
import numpy as np
import pandas as pd
import pytest
from small_study import QUICK, study

import smdemand as smd
from smdemand.integration import integral, modes

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_clusters_modules_and_lambdas_reach_the_workers(backend, tmp_path, monkeypatch):
    # Workers that started before the module's folder was on the path must find it too.
    with joblib.parallel_config(backend=backend):
        joblib.Parallel(n_jobs=2)(joblib.delayed(abs)(n) for n in range(2))
    (tmp_path / f"lab_{backend}.py").write_text("def decades(age):\n    return age / 10\n")
    monkeypatch.syspath_prepend(tmp_path)
    lab = importlib.import_module(f"lab_{backend}")  # noqa: F841

    def cents(price):
        return 100 * price

    model = smd.demand("y ~ cents(price)", study(), q0="~ lab.decades(age)", series="id", **QUICK)
    res = model.fit(cov_type="cluster", cov_kwds={"groups": "site"})

    def work(n_jobs):
        options = {"n_jobs": n_jobs, "progress": False}
        table = smd.sensitivity(res, k=[3], exclude="unsystematic", metrics="q0", **options)
        return table, res.bootstrap(3, seed=1, **options).replicates

    with joblib.parallel_config(backend=backend):
        ours, theirs = work(1), work(2)
    assert np.isfinite(ours[0].std_err).all()
    for one, other in zip(ours, theirs, strict=True):
        pd.testing.assert_frame_equal(one, other, rtol=1e-10)


@pytest.mark.parametrize("name", ["censored", "nested"])
def test_threads_do_not_change_a_fit(name, monkeypatch):
    whole = every_model.fitted(name)
    monkeypatch.setattr(integral, "_NODES_AT_ONCE", (100, 20_000))
    monkeypatch.setattr(modes, "_SEARCHES_AT_ONCE", (20, 5_000))
    one, two = (every_model.model(name).fit(n_jobs=n_jobs) for n_jobs in (1, 2))
    assert one.llf == two.llf
    pd.testing.assert_frame_equal(one.cov_params(), two.cov_params(), check_exact=True)
    np.testing.assert_allclose(two.params, whole.params, atol=1e-6)
