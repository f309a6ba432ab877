"""The hurdle at and near its limit, and the stop rule."""

import numpy as np
import pytest
from simulated import ALCOHOL, study
from support import shared_csv

import smdemand as smd

HURDLE = {"equation": "zhao", "zeros": "~ 1", "re": "zeros + q0 | id"}


def quitters(n, **truth):
    return study(2, n, prices=ALCOHOL, sd=(0.5, 0), breakpoint=(7.0, 0.6, 1e9), **truth)


def test_the_sharp_limit_takes_covariates():
    frame = shared_csv("data/apt_small.csv").assign(arm=lambda d: np.where(d.id < 100, "x", "y"))
    res = smd.demand("y ~ price", frame, **HURDLE | {"zeros": "~ arm"}).fit()
    assert res.converged
    assert res.bse[["log_breakpoint", "log_breakpoint_arm[T.y]"]].between(0.01, 1).all()
    assert "sharp-breakpoint" in str(res.summary())
    assert res.df_modelwc == len(res.params) + 1
    plain = smd.demand("y ~ price", frame, **HURDLE).fit()
    assert res.compare_lr_test(plain)[2] == 1


def test_a_survey_that_stops_at_zero_has_a_finite_slope():
    prices = [0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2, 3, 4, 5, 7.5, 10]
    wide = shared_csv("data/cpt_stop_rule_mock.csv")
    frame = smd.to_long(wide, id="ID", columns=list(wide.columns[1:]), prices=prices)
    res = smd.demand(
        "y ~ price", frame, **HURDLE | {"re": "zeros + q0 | ID", "stop_at_zero": True}
    ).fit()
    assert res.converged
    assert 0 < res.params["zeros_log_price"] < 20
    assert res.model.problem.stepping.limit


def test_one_reversal_in_a_thousand_people():
    frame = quitters(1000)
    limit = smd.demand("y ~ price", frame, **HURDLE).fit()
    zeros = frame.index[(frame.y == 0) & (frame.y.shift() == 0) & (frame.y.shift(2) > 0)]
    frame.loc[zeros[0], "y"] = 1.0
    res = smd.demand("y ~ price", frame, **HURDLE).fit()
    assert res.converged
    assert res.params["zeros_log_price"] > 15
    assert np.isfinite(res.bse).all()
    names = ["log_breakpoint", "sd_log_breakpoint"]
    np.testing.assert_allclose(res._comparable_params()[names], limit.params[names], atol=0.02)


def test_a_group_with_no_zeros_has_no_maximum():
    frame = study(1, 30, breakpoint=(9.0, 0.6, 3.0)).query("group == 'a' or y > 0")
    with pytest.raises(ValueError, match=r"no finite estimate of 'zeros_group\[T.b\]'"):
        smd.demand("y ~ price", frame, **HURDLE | {"zeros": "~ group"}).fit()


def test_zeros_at_the_highest_price_alone_have_no_slope():
    frame = shared_csv("data/ko2002_long.csv").query("drug in ['alf0003', 'fen0003', 'rem0001']")
    frame = frame.assign(y=frame.y.mask((frame.x == frame.x.max()) & (frame.drug == "rem0001"), 0))
    assert set(frame.x[frame.y == 0]) == {frame.x.max()}
    with pytest.raises(ValueError, match=r"'zeros_log_price': the zeros are confined.*censor="):
        smd.demand("y ~ x", frame, zeros="~ 1", re="monkey").fit()


def test_stop_at_zero_drops_and_counts_what_follows_the_first_zero():
    frame = study(4, 30, censor=0.5, sigma=0.6)
    late = (
        (frame.y == 0)
        .groupby(frame.id)
        .transform(lambda zero: zero.shift(fill_value=False).cummax())
    )
    args = {"re": "id", "censor": 0.5}
    res = smd.demand(
        "y ~ price", frame.sample(frac=1, random_state=0), stop_at_zero=True, **args
    ).fit()
    assert res.llf == pytest.approx(
        smd.demand("y ~ price", frame[~late], **args).fit().llf, abs=1e-6
    )
    assert f"{late.sum()} ({(frame.y[late] > 0).sum()} positive)" in str(res.summary())


def test_the_default_offset_is_a_hundredth_of_the_lowest_price():
    frame = study(1, 20, breakpoint=(9.0, 0.6, 3.0))
    default = smd.demand("y ~ price", frame, **HURDLE).fit()
    assert default.llf == smd.demand("y ~ price", frame, price_offset=0.005, **HURDLE).fit().llf


@pytest.mark.parametrize("re", ["zeros + q0 | id", "zeros + q0 | id/visit"])
def test_a_limit_that_the_design_cannot_hold_is_an_error(re):
    frame = study(1, 20, visits=2, breakpoint=(9, 0.6, 1e9))
    with pytest.raises(ValueError, match="one breakpoint of its own"):
        smd.demand("y ~ price", frame, zeros="~ visit", re=re).fit()


def test_a_series_of_zeros_beside_a_buying_one_leaves_the_limit_open():
    frame = study(1, 20, visits=2, breakpoint=(9, 0.6, 1e9))
    quit = (frame.visit == 1) & (frame.id < 5)
    args = {"zeros": "~ 1", "re": "zeros + q0 | id", "k": 2, "series": ["id", "visit"]}
    res = smd.demand("y ~ price", frame.assign(y=frame.y * ~quit), nonbuyers="~ 1", **args).fit()
    buyers = smd.demand("y ~ price", frame[~quit], **args).fit()
    assert res.converged
    assert "log_breakpoint" in res.params
    assert res.llf == pytest.approx(
        buyers.llf + 5 * np.log(5 / 40) + 35 * np.log(35 / 40), abs=0.01
    )


def test_each_visit_can_have_a_sharp_breakpoint_of_its_own():
    frame = study(1, 25, visits=2, sd=(0.5, 0))
    rng = np.random.default_rng(1)
    own = rng.normal(2, 0.5, 25)[frame.id] + rng.normal(0, 0.3, (25, 2))[frame.id, frame.visit]
    frame["y"] *= frame.price < np.exp(own - 0.5 * frame.visit)
    res = smd.demand(
        "y ~ price", frame, zeros="~ visit", re=["zeros + q0 | id", "zeros | id:visit"]
    ).fit()
    assert res.converged
    assert abs(res.params.log_breakpoint_visit + 0.5) < 3 * res.bse.log_breakpoint_visit < 0.5
