import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import smdemand as smd
from smdemand.numerics import parallel
from smdemand.studies.monte_carlo import performance

PARAMS = {"q0_Intercept": 2.3, "alpha_Intercept": -4.0, "k": 2, "sd_q0": 0.4, "sigma": 0.3}
STUDY = {"n": 20, "prices": [0, 0.5, 1, 2, 4, 8], "re": "q0 | id", "censor": 0.5}


def study(params=PARAMS, **options):
    return smd.monte_carlo(params, **STUDY | {"nrep": 6, "seed": 1, "n_jobs": 1} | options)


def test_measures_and_their_errors_match_normal_theory():
    # Means of 10 normal values, for which every measure has a known distribution.
    samples = np.random.default_rng(0).normal(2, 1, (300, 400, 10))
    estimate, error = samples.mean(axis=2), samples.std(axis=2, ddof=1) / np.sqrt(10)
    columns = {"estimate": estimate, "std_err": error}
    columns |= {"lower": estimate - 2.262 * error, "upper": estimate + 2.262 * error}
    replicates = pd.DataFrame({name: pd.DataFrame(v.T).stack() for name, v in columns.items()})
    table = performance(replicates, pd.Series(2.0, index=range(300)))
    expected = {"bias": 0, "rel_bias": 0, "emp_se": 0.1**0.5, "coverage": 0.95}
    expected |= {"mean_se": 0.9727 * 0.1**0.5, "se_ratio": 0.9727}
    for name, value in expected.items():
        assert table[name].mean() == pytest.approx(value, abs=0.006)
        assert table[f"{name}_mcse"].mean() == pytest.approx(table[name].std(), rel=0.12)


def test_the_right_model_is_unbiased_and_covers():
    # With k = 1 the curve's floor is seen. Where it is not, the ML estimate of k runs high.
    table = study(PARAMS | {"k": 1, "alpha_Intercept": -3}, n=40, nrep=80).table
    fixed = table.loc[["q0_Intercept", "alpha_Intercept", "k", "alpha_star_Intercept", "inverse_k"]]
    assert (fixed.bias.abs() < 3.5 * fixed.bias_mcse).all()
    assert ((fixed.se_ratio - 1).abs() < 3.5 * fixed.se_ratio_mcse).all()
    assert table.coverage.min() > 0.86


@pytest.mark.parametrize("stop_at_zero", [False, True])
def test_a_replicate_is_the_fit_that_a_user_would_get(stop_at_zero):
    fits, model = [], {"q0": "~ g", "stop_at_zero": stop_at_zero}

    def by_hand(data):
        fits.append(smd.demand("y ~ price", data, re="q0 | id", censor=0.5, **model).fit())
        return fits[-1]

    design = {"between": {"g": ["b", "a"]}} | model
    found = study(PARAMS | {"q0_g[T.a]": 0.2}, nrep=2, **design).replicates
    study(PARAMS | {"q0_g[T.a]": 0.2}, nrep=2, fit=by_hand, **design)
    for number, res in enumerate(fits):
        expected = pd.concat([res.params, res.bse, res.conf_int()], axis=1)
        np.testing.assert_allclose(found.loc[number].loc[res.params.index], expected, rtol=1e-9)
    star = fits[0].metrics().set_index("metric").loc["alpha_star"]
    estimate, error = found.loc[(0, "alpha_star_Intercept"), ["estimate", "std_err"]]
    assert np.exp(estimate) == pytest.approx(np.ravel(star.estimate)[0])
    assert error == pytest.approx(np.ravel(star.std_err / star.estimate)[0], rel=1e-4)


def test_pooling_understates_errors():
    table = study(PARAMS | {"sd_q0": 0.8}, nrep=60, fit={"re": None}).table
    assert table.se_ratio["q0_Intercept"] < 0.75
    assert "sd_q0" not in table.index


def test_alphas_are_not_mixed_across_the_k_limit():
    result = study(PARAMS | {"k": np.inf, "alpha_Intercept": -3}, nrep=16)
    assert 0 < result.share_at_limit < 1
    assert not {"k", "alpha_Intercept"} & set(result.table.index)
    assert result.table.true[["alpha_star_Intercept", "inverse_k"]].tolist() == [-3, 0]
    assert abs(result.table.bias["alpha_star_Intercept"]) < 0.1
    assert "at a limit" in repr(result)
    assert max(map(len, repr(result).splitlines())) <= 90
    assert {"rel_bias", "coverage"} <= set(repr(result).split())


def test_only_parameters_with_the_same_meaning_have_a_true_value():
    def true(**fit):
        return study(nrep=2, fit=fit, between={"g": ["a", "b"]}).table.true

    assert true(k=2)["alpha_Intercept"] == -4
    assert true(k=3).isna().to_dict() == dict.fromkeys(
        ["q0_Intercept", "sd_q0", "sigma"], False
    ) | {"alpha_Intercept": True}
    assert true(equation="zhao")[["alpha_Intercept", "k", "alpha_star_Intercept"]].isna().all()
    assert np.isnan(true(equation="exponentiated", censor=None)["sigma"])
    assert true(alpha="~ g")["alpha_g[T.b]"] == 0
    fixed = {name: value for name, value in PARAMS.items() if name != "k"}
    freed = study(fixed, k=2, nrep=2, fit={"k": "fit"}).table.true
    pd.testing.assert_series_equal(freed, true())


def test_failed_fits_are_counted_and_shown():
    def sometimes(data):
        if data.y[0] > 10:
            raise ValueError("Too much.")
        return smf.ols("y ~ 1", data[data.price == 0]).fit()

    result = study(nrep=30, fit=sometimes, truth={"Intercept": 11.3})
    assert 0 < result.n_failed == result.failures["Too much."] == 30 - result.table.n["Intercept"]
    assert f"{result.n_failed} failed: Too much." in repr(result)
    with pytest.raises(ValueError, match=r"None of the 6.*did not converge"):
        study(fit={"maxiter": 0})


def test_edit_changes_each_study_before_its_fit():
    doubled = study(edit=lambda data, rng: data.assign(y=2 * data.y), fit={"censor": 1})
    shift = doubled.table["mean"] - study().table["mean"]
    assert shift["q0_Intercept"] == pytest.approx(np.log(2), abs=1e-4)


def test_a_pilots_centre_and_k_hold_in_every_refit():
    data = smd.datasets.load("cigarettes").query("id <= 40")
    model = {"q0": "~ scale(np.log(cigs_per_day))", "re": "q0 | id", "censor": 0.5, "k": "range"}
    res = smd.demand("y ~ price", data, stop_at_zero=True, **model).fit()
    cigs_per_day = data.cigs_per_day  # the column must win over the caller's variable
    heavy = data[cigs_per_day > cigs_per_day.median()]
    table = smd.monte_carlo(res, heavy, n=60, nrep=12, seed=0, n_jobs=1).table
    pd.testing.assert_series_equal(table.true, res.params, check_names=False)
    assert (table.bias.abs() < 4 * table.bias_mcse).all()


def everything(**options):
    effect = {"params": {"alpha_g[T.b]": 0.1}, "between": {"g": ["a", "b"]}, "alpha": "~ g"}
    res = smd.demand("y ~ price", smd.simulate(PARAMS, seed=0, **STUDY), re="q0 | id", k=2).fit()
    return [
        study(**options).replicates,
        smd.power(PARAMS, nrep=6, seed=1, **STUDY, **effect, **options).table,
        res.bootstrap(4, seed=1, **options).replicates,
    ]


def test_the_numbers_do_not_depend_on_n_jobs(monkeypatch):
    serial = everything(n_jobs=1)
    for found, expected in zip(everything(n_jobs=2), serial, strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    # By default, a long job starts in this process and ends in workers.
    monkeypatch.setattr(parallel, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(parallel, "_TRIAL_SECONDS", 0)
    pd.testing.assert_frame_equal(study(n_jobs=None).replicates, serial[0], check_exact=True)


def test_a_dask_cluster_gives_the_same_numbers():
    distributed = pytest.importorskip("distributed")
    serial = everything(n_jobs=1)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        clustered = everything(n_jobs=None)
        ran = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(ran.values()) >= 3
    for found, expected in zip(clustered, serial, strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"nrep": 1}, ValueError, "nrep"),
        ({"nreps": 5}, TypeError, "nreps= is not an argument.*Did you mean 'nrep'"),
        ({"fit": "pooled"}, TypeError, "fit must be a dict"),
        ({"fit": {"cenzor": 1}}, TypeError, "Did you mean 'censor'"),
        ({"fit": lambda data: 3}, TypeError, "fit must return"),
        ({"edit": lambda data, rng: None}, TypeError, "edit must return"),
        ({"truth": {"kk": 1}}, ValueError, "Did you mean 'k'"),
        ({"sig_level": 5}, ValueError, "sig_level"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        study(**options)


def test_a_long_bootstrap_moves_to_every_core_by_default(monkeypatch):
    asked, real = [], joblib.Parallel
    monkeypatch.setattr(
        parallel, "Parallel", lambda n_jobs, **options: asked.append(n_jobs) or real(1, **options)
    )
    monkeypatch.setattr(parallel, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(parallel, "_WORTH_WORKERS", 0)
    res = smd.demand("y ~ price", smd.simulate(PARAMS, seed=1, **STUDY), censor=0.5, k=2).fit()
    spread, alone = res.bootstrap(4, seed=1), res.bootstrap(4, seed=1, n_jobs=1)
    assert asked == [-1, 1]
    pd.testing.assert_frame_equal(spread.replicates, alone.replicates)


def test_a_smaller_study_is_fitted_without_the_pilots_rare_level():
    data = smd.simulate(PARAMS, seed=1, **STUDY | {"n": 40})
    data = data.assign(g=np.where(data.id == 1, "rare", np.where(data.id % 2, "a", "b")))
    options = {"q0": "~ g + center(age)", "re": "q0 | id", "censor": 0.5, "k": 2}
    pilot = smd.demand("y ~ price", data.assign(age=data.id % 7), **options).fit()
    assert set(pilot.simulate(n=10, seed=1).g) == {"a", "b"}
    result = smd.monte_carlo(pilot, n=10, nrep=3, seed=1, n_jobs=1)
    assert result.n_failed == 0
    true = pilot.params.drop("q0_g[T.rare]")
    np.testing.assert_allclose(result.table.true[true.index], true)
