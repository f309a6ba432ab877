"""Sharp breakpoints under nested effects, against the normal distribution's own formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from simulated import study

import smdemand as smd
from smdemand.integration import rules

PARAMS = pd.Series(
    {
        "log_breakpoint": 2.0,
        "q0_Intercept": 2.3,
        "alpha_Intercept": -2.0,
        "sd_log_breakpoint": 0.9,
        "sd_q0": 0.5,
        "corr_log_breakpoint_q0": 0.4,
        "sd_log_breakpoint_visit": 0.3,
        "sd_q0_visit": 0.2,
        "corr_log_breakpoint_q0_visit": 0.0,
        "sigma": 0.3,
    }
)
MODEL = {"equation": "zhao", "k": 2, "zeros": "~ 1", "price_offset": 0.01, "nonbuyers": False}


def people(n):
    """Each stops at the same price on both visits."""
    return study(1, n, visits=2, sd=(0.5, 0), visit_sd=(0.2, 0), breakpoint=(9, 0.9, 1e9))


def loglike(rows, params):
    """The amounts' normal density, times the chance of both breakpoints given the amounts."""
    p, bought = params, rows[rows.y > 0]

    def covariance(one, other, term):
        return term("") + term("_visit") * np.equal.outer(one, other)

    def crossed(s):
        return p["sd_q0" + s] * p["sd_log_breakpoint" + s] * p["corr_log_breakpoint_q0" + s]

    visits, own = np.array([0, 1]), bought.visit.to_numpy()
    amounts = covariance(own, own, lambda s: p["sd_q0" + s] ** 2) + p.sigma**2 * np.eye(len(own))
    fall = 2 * np.expm1(-np.exp(p.alpha_Intercept) * bought.price)
    errors = (np.log(bought.y) - p.q0_Intercept - fall).to_numpy()
    cross = covariance(visits, own, crossed)
    slopes = cross @ np.linalg.inv(amounts)
    mean = p.log_breakpoint + slopes @ errors
    cov = covariance(visits, visits, lambda s: p["sd_log_breakpoint" + s] ** 2) - slopes @ cross.T
    log_price, first = np.log(rows.price + 0.01), stats.norm(mean[0], np.sqrt(cov[0, 0]))
    low, high = log_price[rows.y > 0].max(), min(log_price[rows.y == 0], default=20.0)
    spread = np.sqrt(max(cov[1, 1] - cov[0, 1] ** 2 / cov[0, 0], 1e-20))
    x = np.linspace(low + 1e-8, min(high, low + 8) - 1e-8, 8001)
    second = stats.norm(mean[1] + cov[0, 1] / cov[0, 0] * (x - mean[0]), spread)
    chance = integrate.simpson(first.pdf(x) * (second.cdf(high) - second.cdf(low)), x=x)
    density = stats.multivariate_normal.logpdf(errors, cov=amounts) - np.log(bought.y).sum()
    return density + np.log(chance)


def reference(frame, params):
    return np.array([loglike(rows, params) for _, rows in frame.groupby("id")])


@pytest.mark.parametrize(("sd", "corr"), [(0.3, 0.0), (0.05, 0.5), (0.15, 0.99), (0.0, 0.0)])
def test_the_likelihood_and_its_derivatives_are_those_of_the_normal_distribution(sd, corr):
    frame, params = people(6), PARAMS.copy()
    params[["sd_log_breakpoint_visit", "corr_log_breakpoint_q0_visit"]] = sd, corr
    model = smd.demand("y ~ price", frame, re="zeros + q0 | id/visit", **MODEL)
    np.testing.assert_allclose(model.loglikeobs(params), reference(frame, params), atol=1e-4)
    step = 0.002 * params.to_numpy() * np.random.default_rng(0).normal(size=len(params))
    below, here, above = (reference(frame, params + side * step) for side in (-1, 0, 1))
    slope = (above - below) / 2
    assert model.score_obs(params) @ step == pytest.approx(slope, abs=0.005 * np.abs(slope).max())
    assert step @ model.hessian(params) @ step == pytest.approx(
        (above + below - 2 * here).sum(), rel=0.02
    )


def test_visits_that_share_a_breakpoint_are_a_converged_boundary():
    frame = people(15)
    res = smd.demand("y ~ price", frame, re="zeros + q0 | id/visit", **MODEL).fit()
    assert res.converged
    assert res.params["sd_log_breakpoint_visit"] == 0
    assert res.llf == pytest.approx(reference(frame, res.params).sum(), abs=0.002)
    plain = smd.demand("y ~ price", frame, re=["zeros + q0 | id", "q0 | id:visit"], **MODEL).fit()
    assert plain.llf == pytest.approx(res.llf, abs=0.002)
    np.testing.assert_allclose(res.bse[plain.params.index], plain.bse, rtol=0.01)
    assert res.model.fit(res.params).llf == pytest.approx(res.llf, abs=0.002)
    assert res.profile_interval("log_breakpoint").to_numpy() == pytest.approx(
        plain.profile_interval("log_breakpoint").to_numpy(), abs=0.01
    )


@pytest.mark.parametrize(("low", "high"), [(-np.inf, 0.3), (1.0, 1.001), (7.0, np.inf), (-2, 9)])
def test_three_nodes_give_a_truncated_normals_moments(low, high):
    nodes, log_weights = rules.truncated_normal(3, np.array([low]), np.array([high]))
    for power in range(6):
        ends = max(low, -40), min(high, 40)
        moment = integrate.quad(lambda z, k=power: z**k * stats.norm.pdf(z), *ends, epsabs=0)[0]
        assert (np.exp(log_weights) * nodes**power).sum() == pytest.approx(moment, rel=1e-6, abs=0)
