"""A quick sample of the convergence run on real data, and the limit on a fit's work."""

import numpy as np
import pandas as pd
import pytest
from real_studies import relabelled, rival_gains, study
from simulated import restart
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import smdemand as smd
from smdemand.mixed import model as mixed_model
from smdemand.numerics import work


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [3, 5, 9, 10, 13, 17, 23, 29, 51, 58, 1856])
def test_real_people_converge_to_the_best_maximum(seed):
    model = study(seed)[1]
    res = model().fit()
    assert res.converged
    gains = rival_gains(model, res, seed)
    assert gains["restart"] < 0.05
    assert gains["nested"] < 0.05


def test_a_nonbuyer_tied_for_youngest_leaves_age_out_of_that_part():
    res = study(1300)[1]().fit()
    assert res.converged
    assert list(res.params.filter(like="nonbuyers").index) == ["nonbuyers_Intercept"]


def test_a_fit_stops_at_its_limit_of_work_and_says_so(monkeypatch):
    model = study(7)[1]
    with monkeypatch.context() as patch:
        patch.setattr(mixed_model, "_LEAST_WORK", 2e4)
        patch.setattr(mixed_model, "_WORK_PER_ROW", 0)
        with pytest.warns(ConvergenceWarning, match="used all the work .*start_params"):
            res = model().fit()
    assert not res.converged
    assert np.isnan(res.integration_error)
    assert model().fit(res.params).llf == pytest.approx(model().fit().llf, abs=0.01)


@pytest.mark.parametrize("progress", [True, False])
def test_a_long_fit_shows_its_progress(progress, monkeypatch, capsys):
    monkeypatch.setattr(work, "_QUIET_SECONDS", 0.0)
    study(7)[1]().fit(progress=progress)
    assert ("of the work allowed" in capsys.readouterr().err) == progress


@pytest.mark.parametrize("seed", [1025, 1027])
def test_the_curve_may_explain_a_few_series_of_zeros_better_than_nonbuyers_do(seed):
    args = {"q0": "~ label", "alpha": "~ label", "re": "id", "censor": 0.5}
    frame = relabelled("between id 15 censored", seed)
    res = smd.demand("y ~ price", frame, **args).fit()
    assert res.llf > smd.demand("y ~ price", frame, nonbuyers=False, **args).fit().llf - 0.005


@pytest.mark.slow
@pytest.mark.parametrize(
    "cell", ["between id/condition 15 hurdle", "within id/condition 15 hurdle"]
)
def test_a_nested_hurdle_on_a_few_real_people_converges(cell):
    args = {"q0": "~ label", "alpha": "~ label", "re": "id/condition", "zeros": "~ 1"}
    res = smd.demand("y ~ price", relabelled(cell, 0), **args).fit()
    assert res.converged
    assert res.integration_error < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("seed", [11, 18])
def test_people_who_never_buy_do_not_stop_a_nested_censored_fit(seed):
    args = {"q0": "~ label", "alpha": "~ label", "re": "id/condition", "censor": 0.5}
    frame = relabelled("between id/condition 40 censored", seed)
    assert smd.demand("y ~ price", frame, **args).fit().converged


@pytest.mark.parametrize("re", ["id", "id/condition"])
def test_one_person_with_only_zeros_stands_for_those_who_are_alike(re, monkeypatch):
    frame = relabelled("between id/condition 15 censored", 0)
    never = frame[frame.id == frame.id.iloc[0]].assign(y=0.0)
    others = [never.assign(id=-i, label="ab"[i % 2]) for i in range(1, 5)]
    others += [never.assign(id=-5).iloc[1:], never.assign(id=-6, price=2 * never.price)]
    frame = pd.concat([frame, *others], ignore_index=True)
    args = {"q0": "~ label", "re": re, "censor": 0.5, "k": 2}
    model = smd.demand("y ~ price", frame, **args)
    assert model.problem._twins[:6].tolist() == [0, 1, 2, 3, 2, 3]
    layout = model.problem.layout()
    theta = model.problem.starts.theta(layout)
    shared = model.problem.likelihood(layout)(theta)
    monkeypatch.setattr(model.problem, "_twins", None)
    each = model.problem.likelihood(layout)(theta)
    np.testing.assert_allclose(shared.values, each.values, rtol=1e-9)
    for one, other in zip(shared.derivatives(), each.derivatives(), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-7, atol=1e-9)


def test_a_step_in_one_products_answers_is_named_as_the_reason():
    with pytest.warns(ConvergenceWarning, match="no single maximum at finite values.* a step"):
        assert not study(1413)[1]().fit().converged


def test_a_restart_that_climbs_faster_than_predicted_is_not_abandoned():
    model = study(2473)[1]
    res = model().fit()
    assert res.llf > restart(model(), res, 2473).llf - 0.005


def test_a_correlation_near_one_does_not_leave_the_search_circling():
    assert study(1535)[1]().fit().converged
