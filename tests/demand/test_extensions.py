"""A curve or a family from outside the package gets every derived quantity right."""

import math

import numpy as np
import pandas as pd
import pytest
from every_model import EXTENDED, PRICES, fitted, simulated, truth
from extensions import Logistic, hyperbolic
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import smdemand as smd
from smdemand.numerics import jets


def typical_curve(res):
    q0, alpha = np.exp(res.params[["q0_Intercept", "alpha_Intercept"]])
    return lambda price: hyperbolic(price, q0, alpha, res.params["s"])


def test_measures_are_those_of_a_numerical_search():
    res = fitted("own_function")
    curve, found = typical_curve(res), res.metrics().set_index("metric").estimate
    best = optimize.minimize_scalar(
        lambda price: -price * curve(price), bounds=(0.1, 100), options={"xatol": 1e-10}
    )
    assert_allclose(found[["pmax", "omax"]], [best.x, -best.fun], rtol=1e-6)
    assert_allclose(curve(found["breakpoint"]), 0.5)
    price = np.array([0.5, 3, 20])
    slope = np.log(curve(price * 1.00001) / curve(price / 1.00001)) / (2 * np.log(1.00001))
    assert_allclose(res.predict(price, level="typical", which="elasticity"), slope, rtol=1e-7)


def test_fit_each_is_curve_fit():
    frame = simulated("own_function", 12)
    table = smd.fit_each("y ~ price", frame, by="id", equation=hyperbolic).table
    assert (table.status == "converged").sum() >= 8
    for label, row in table[table.status == "converged"].iterrows():
        own = frame[frame.id == label]
        values, cov = optimize.curve_fit(
            hyperbolic,
            own.price,
            own.y,
            [own.y.max(), 0.01, 2],
            method="trf",
            jac="cs",  # Differences are too rough to find the bottom of a flat valley.
            x_scale="jac",
            **dict.fromkeys(["xtol", "ftol", "gtol"], 1e-14),
            maxfev=9999,
        )
        assert_allclose(row[["q0", "alpha", "s"]].astype(float), values, rtol=1e-6)
        errors = row[["q0_se", "alpha_se", "s_se"]].astype(float)
        assert_allclose(errors, np.sqrt(np.diag(cov)), rtol=1e-3)


def test_a_function_may_be_annotated_with_types_that_were_never_imported():
    def annotated(price: Prices, q0, alpha, s):  # noqa: F821
        return hyperbolic(price, q0, alpha, s)

    frame = simulated("own_function", 12)
    one, other = (smd.demand("y ~ price", frame, equation=f).fit() for f in (annotated, hyperbolic))
    assert_allclose(one.llf, other.llf)


def test_a_function_gives_the_fit_of_the_equation_that_it_spells_out():
    frame = simulated("own_family", 40)

    def spelt_out(price, q0, alpha):
        return q0 * 10 ** (2 * np.expm1(-alpha * q0 * price))

    own = smd.demand("y ~ price", frame, re="id", censor=0.5, equation=spelt_out).fit()
    known = smd.demand("y ~ price", frame, re="id", censor=0.5, k=2).fit()
    assert own.llf == pytest.approx(known.llf, abs=2e-3)
    assert_allclose(own.bse, known.bse, rtol=5e-3)
    for level in ("typical", "population"):
        ours, theirs = (fit.metrics(level=level, metrics=["pmax", "omax"]) for fit in (own, known))
        assert_allclose(ours[["estimate", "std_err"]], theirs[["estimate", "std_err"]], rtol=5e-3)


@pytest.mark.parametrize("name", EXTENDED)
def test_recovery_and_every_tool(name):
    res = smd.demand("y ~ price", simulated(name, 200, seed=2), **EXTENDED[name]).fit()
    assert ((res.params - pd.Series(truth(name))) / res.bse).abs().max() < 3.5
    assert stats.kstest(res.quantile_residuals(), "norm").pvalue > 0.001
    assert all(finding.severity != "problem" for finding in res.check())
    for kind in ("demand", "elasticity", "subjects", "shrinkage", "qq"):
        figure = res.plot(kind)
        assert figure.axes
        pyplot.close(figure)


def test_the_methods_paragraph_describes_what_was_fitted():
    text = fitted("own_function").methods()
    assert "Q = Q₀ / (1 + α * Q₀ * P) ** s" in text  # noqa: RUF001
    assert "equation=hyperbolic" in text
    assert "Hursh" not in text
    assert "logistic errors on ln Q" in fitted("own_family").methods()


def test_logistic_errors_against_scipy():
    frame = simulated("own_family", 30)
    res = smd.demand("y ~ price", frame, k=2, censor=0.5, errors=Logistic).fit()
    mu = np.log(res.predict(frame, which="curve").to_numpy())
    errors, bought = stats.logistic(mu, res.params["sigma"]), frame.y.to_numpy() > 0
    log_y = np.log(frame.y.clip(lower=0.5).to_numpy())
    expected = np.where(bought, errors.logpdf(log_y) - log_y, errors.logcdf(log_y))
    assert res.llf == pytest.approx(expected.sum())
    for price, centre in zip(PRICES, mu, strict=False):
        mean = integrate.quad(
            lambda v, centre=centre: np.exp(v) * stats.logistic.pdf(v, centre, res.params["sigma"]),
            np.log(0.5),
            60,
        )[0]
        assert res.predict([price]).item() == pytest.approx(mean, rel=1e-6)


def test_a_lambda_is_saved_compared_and_sent_to_workers(tmp_path):
    frame = simulated("own_function", 20)
    res = smd.demand("y ~ price", frame, equation=lambda p, q, a: q / (1 + a * p)).fit()
    res.save(tmp_path / "fit.json")
    assert_allclose(smd.load(tmp_path / "fit.json").predict([3.0]), res.predict([3.0]))
    assert smd.compare(res, smd.demand("y ~ price", frame).fit()).aic.notna().all()
    one, two = (res.bootstrap(4, seed=0, n_jobs=n, progress=False).replicates for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p, q, a: q * math.exp(-a * p), "cannot be differentiated.*math module"),
        (lambda p, q, a: q if p < a else 0.1, "cannot be differentiated.*branches"),
        (lambda p, q, a: np.floor(q / (1 + a * p)), "cannot be differentiated.*floor"),
        (lambda p, q, a: q - a * p, "must be finite and above 0"),
        (lambda p, q, a: q * p**-a, "gives inf at price 0"),
        (lambda p, q: q / (1 + p), r"must take \(price, q0, alpha\)"),
        (lambda p, q, a: q / (1 + p), "does not use 'alpha'"),
        (lambda p, q, a, s=-1: q / (1 + a * p) ** s, "default of s"),
    ],
)
def test_a_function_that_cannot_serve_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        smd.demand("y ~ price", simulated("own_function", 10), censor=0.5, equation=function).fit()


@pytest.mark.parametrize("name", jets.UFUNCS)
def test_each_ufunc_has_the_right_derivatives(name):
    ufunc = getattr(np, name, None) or getattr(special, name)
    point = np.array([[0.3, 1.7, 2.4], [1.1, 0.6, 2.9]])[: ufunc.nin]
    found = jets.lift(ufunc(*(jets.variable(row, i) for i, row in enumerate(point))))
    assert_allclose(found.value, ufunc(*point), rtol=1e-9)
    steps = 1e-4 * np.eye(ufunc.nin)[:, :, None]

    def at(shift):
        return 1.0 * ufunc(*(point + shift))

    for i, a in enumerate(steps):
        assert_allclose(found.grad.get(i, 0.0), (at(a) - at(-a)) / 2e-4, rtol=1e-6, atol=1e-7)
        for j, b in list(enumerate(steps))[i:]:
            second = (at(a + b) - at(a - b) - at(b - a) + at(-a - b)) / 4e-8
            assert_allclose(found.hess.get((i, j), 0.0), second, rtol=1e-4, atol=1e-5)
