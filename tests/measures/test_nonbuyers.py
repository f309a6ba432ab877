"""People who never buy: the likelihood, the answers on real data, and what refits keep."""

from functools import cache

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from simulated import study, with_nonbuyers
from support import reference, shared_csv

import smdemand as smd

QUIET = {"n_jobs": 1, "progress": False}


@cache
def two_groups():
    """Nobody in the first group is a non-buyer, so that chance is on its boundary."""
    frame = study(1, 16, censor=0.5)
    frame = frame.assign(
        y=frame.y.mask(frame.id.isin(frame.id[frame.group == "b"].unique()[:4]), 0)
    )
    return smd.demand("y ~ price", frame, q0="~ group", k=2, re="q0 | id", censor=0.5).fit()


@pytest.mark.parametrize("args", [{"k": 2}, {"k": 2, "censor": 0.5}], ids=["density", "censored"])
def test_the_likelihood_is_the_mixture_of_the_integral(args):
    frame = with_nonbuyers(study(2, 20, censor=0.5), 0.25)
    res = smd.demand("y ~ price", frame, re="id", nonbuyers="~ 1", **args).fit()
    # A low Q0 gives the curve a real chance of a series of zeros.
    params = res.params.copy()
    params[["q0_Intercept", "sd_q0"]] = [1.0, 1.0]
    curve = dense.loglikeobs(frame, params, args, ["q0", "alpha"], 0.05)
    never, all_zero = special.expit(params.nonbuyers_Intercept), frame.groupby("id").y.max() == 0
    of_zeros = np.log(never + (1 - never) * np.exp(curve) * ("censor" in args))
    expected = np.where(all_zero, of_zeros, np.log1p(-never) + curve)
    assert all_zero.sum() >= 3
    assert_allclose(res.model.loglikeobs(params), expected, atol=3e-4)


def test_each_visit_of_a_person_may_be_a_series_of_zeros():
    frame = study(3, 12, censor=0.5, visits=2, visit_sd=(0.3, 0))
    frame = frame.assign(y=frame.y.mask((frame.id < 4) & (frame.visit >= frame.id % 2), 0))
    args = {"k": 2, "censor": 0.5}
    res = smd.demand("y ~ price", frame, re="q0 | id/visit", **args).fit()
    far, (nodes, weights) = res.params.copy(), dense.grid(1, 0.04)
    far[["q0_Intercept", "sd_q0", "sd_q0_visit"]] = [0.5, 0.8, 0.5]
    for params, tolerance in ((res.params, 3e-4), (far, 0.003)):
        never, found = special.expit(params.nonbuyers_Intercept), res.model.loglikeobs(params)
        effects = {"q0": params.sd_q0 * nodes.T + params.sd_q0_visit * nodes}
        for person in (0, 1, 5):
            total = weights
            for _, rows in frame[frame.id == person].groupby("visit"):
                curve = np.exp(dense.rows_loglike(rows, params, args, effects) + weights).sum(
                    axis=1
                )
                total = total + np.log(never * (not rows.y.any()) + (1 - never) * curve + 1e-300)
            assert found[person] == pytest.approx(special.logsumexp(total), abs=tolerance)


@pytest.mark.parametrize("args", [{}, {"censor": 0.5}], ids=["default", "censored"])
def test_at_the_longest_delay_buyers_still_take_a_pack(args):
    frame = shared_csv("data/delay.csv").query("delay == delay.max()")
    res = smd.demand("y ~ price", frame, re="id", **args).fit()
    typical = res.metrics().set_index("metric")
    # The typical Q0 is a geometric mean. The buyers' arithmetic mean is 19.8.
    cheapest = frame.y[frame.price == 0.01]
    assert typical.estimate.q0 == pytest.approx(stats.gmean(cheapest[cheapest > 0]), rel=0.12)
    assert typical.lower.q0 < 20 < typical.upper.q0 and typical.note.q0 == "among buyers"
    assert typical.estimate.nonbuyers == pytest.approx(49 / 85, abs=0.005)
    everyone = res.forecast(0.01).set_index("metric").estimate
    assert everyone["mean"] == pytest.approx(8.2, abs=0.05)
    free = res.metrics(level="population", metrics="q0").iloc[0]
    assert free.lower < 8.2 < free.estimate < 11 and free.extrapolated
    assert "49 of 85 series are all zeros" in " ".join(str(res.summary()).split())


def test_a_hurdle_that_explains_the_nonbuyers_itself_does_not_claim_to_describe_buyers():
    frame = shared_csv("data/delay.csv").query("delay == delay.max()")
    res = smd.demand(
        "y ~ price", frame.assign(odd=frame.id % 2), re="id", zeros="~ 1", q0="~ odd"
    ).fit()
    typical = res.metrics(metrics=["q0", "nonbuyers"]).set_index("metric")
    assert typical.extrapolated.tolist() == [True, False]
    assert "none of the prices" in typical.note.q0
    assert res.forecast(0.01).set_index("metric").estimate["mean"] == pytest.approx(8.2, abs=0.05)


def test_the_whole_delay_study_reaches_the_reference():
    case = reference("demand_extended")["delay_nonbuyers"]
    res = smd.demand("y ~ price", shared_csv("data/delay.csv"), **case["args"]).fit()
    assert res.converged and res.llf > case["llf"] - 0.1 and res.integration_error < 0.1
    assert res.metrics("delay", metrics="q0").estimate.between(16, 24).all()
    everyone = res.forecast(0.01, by="delay").query("metric == 'mean'").estimate
    assert everyone.iloc[-1] == pytest.approx(8.2, abs=0.05)


@pytest.mark.parametrize("first", ["a", "b"])
def test_a_chance_on_its_boundary_is_tested_against_the_common_chance(first):
    frame = two_groups().model.offered.table
    frame["group"] = pd.Categorical(frame.group).reorder_categories(sorted("ab", key=first.__ne__))
    res = smd.demand("y ~ price", frame, q0="~ group", k=2, re="q0 | id", censor=0.5).fit()
    row = res.wald_test_terms().table.loc["nonbuyers_group"]
    counts = pd.crosstab(*frame.groupby("id").agg({"group": "first", "y": "any"}).to_numpy().T)
    by_hand = stats.chi2_contingency(counts, correction=False, lambda_="log-likelihood")
    assert row.statistic == pytest.approx(by_hand.statistic, abs=0.01)
    assert by_hand.pvalue < row.pvalue < 0.1 and "likelihood-ratio" in row.reason


def test_power_uses_that_test_too():
    res, seen = two_groups(), []

    def own(fit):
        seen.append(fit.estimate.at_bound.any())
        return fit.wald_test_terms().table.pvalue["nonbuyers_group"]

    table = smd.power(res, test=["nonbuyers_group", own], nrep=4, seed=1, **QUIET).table
    assert any(seen) and not table.n_failed.any()
    assert table.power[0] == table.power[1] > 0


@pytest.mark.parametrize("has_part", [True, False])
def test_refits_keep_the_choice_that_was_made_for_the_original(has_part):
    # One series of zeros in 19 is above 5%, and one in 21 is below. Refits fall on both sides.
    frame = study(4, 19 if has_part else 21, censor=0.5)
    frame = frame.assign(y=frame.y.mask(frame.id == 0, 0))
    res = smd.demand("y ~ price", frame, k=2, re="q0 | id", censor=0.5).fit()
    names = list(res.params.index)
    assert ("nonbuyers_Intercept" in names) == has_part
    assert list(res.bootstrap(4, seed=0, **QUIET).replicates) == names
    assert list(smd.monte_carlo(res, nrep=3, seed=0, **QUIET).table.index) == names
    left_out = [0] if has_part else [1, 2, 3]
    refit = smd.sensitivity(res, exclude=left_out, metrics="q0", progress=False).iloc[-1]
    assert refit.converged and refit.note == "among buyers" * has_part


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_difference_between_two_chances_of_zero_has_no_variance():
    frame = two_groups().model.offered.table
    frame["group"] = frame.group.mask(frame.id % 4 == 0, "c")
    res = smd.demand("y ~ price", frame, q0="~ group", k=2, re="q0 | id", censor=0.5).fit()
    assert res.cov_params().loc["nonbuyers_group[T.c]"].eq(0).all()
    assert res.bse.filter(like="q0_").gt(0).all()


def test_people_who_buy_at_both_visits_or_neither_leave_the_models_own_error():
    frame = with_nonbuyers(study(8, 12, raw_errors=True, visits=2), 0.25)
    res = smd.demand("y ~ price", frame, q0="~ visit", k=2, re="q0 | id").fit()
    assert res.bse.nonbuyers_visit == pytest.approx(np.sqrt(2 * (1 / 3 + 1 / 9)), rel=1e-3)
    assert res.wald_test_terms().table.pvalue.nonbuyers_visit == pytest.approx(1, abs=1e-3)
