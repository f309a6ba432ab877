"""The variation that each term is judged against, on real data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulated import study
from statsmodels.multivariate.manova import MANOVA
from support import shared_csv

import smdemand as smd

LABEL = {"q0": "~ label", "alpha": "~ label"}


def text_of(res):
    return " ".join(str(res.summary()).split())


def clustered(res):
    return list(res.params.index[res.inference.clustered])


@cache
def two_delays():
    return shared_csv("data/delay.csv").query("id <= 40 and delay in [24, 8760]")


def swapped(seed):
    frame = two_delays()
    coin = np.random.default_rng(seed).random(41) < 0.5
    return frame.assign(label=np.where((frame.delay == 24) ^ coin[frame.id], "a", "b"))


def test_labels_swapped_within_people_are_not_found():
    """tests/benchmarks/relabelling.py measures the rate. The plain errors are far too small."""
    args = {"re": "id", "censor": 0.5, "k": 3}
    restricted = smd.demand("y ~ price", two_delays(), **args).fit()
    names, p, plain = ["q0_label[T.b]", "alpha_label[T.b]"], [], []
    for seed in range(5):
        res = smd.demand("y ~ price", swapped(seed), **LABEL, **args).fit()
        p.append([*res.pvalues[names], res.compare_lr_test(restricted)[1]])
        plain.append(
            res.params[names] / np.sqrt(np.diag(res.normalized_cov_params.loc[names, names]))
        )
        assert_allclose(res.contrast("label", metrics=["q0", "alpha"]).pvalue, p[-1][:2], rtol=1e-3)
        terms = res.wald_test_terms().table.pvalue
        assert_allclose(terms[["q0_label", "alpha_label"]], p[-1][:2])
    assert (np.abs(plain) > 2).sum() >= 4 and (np.array(p) > 0.05).sum() >= 14
    assert "q0_label, alpha_label" in text_of(res) and "clustered by subject" in text_of(res)


def test_a_model_without_the_condition_has_the_same_series():
    frame = swapped(0).assign(buys=lambda d: d.y > 0, row=range(len(two_delays())))
    frame = frame[["buys", "row", "id", "price", "y", "label"]]
    model = smd.demand("y ~ price", frame, re="id", censor=0.5, k=3)
    assert model.problem.series_columns == ["id", "label"]
    merged = smd.demand(
        "y ~ price", frame.drop(columns="label"), re="id", censor=0.5, nonbuyers="~ 1", k=3
    )
    assert merged.problem.series_columns == ["id"]
    with pytest.raises(ValueError, match="it has 40 series and this one has 80"):
        model.respecified(**LABEL).fit().compare_lr_test(merged.fit())


def test_three_monkeys_by_nine_drugs_give_sixteen_degrees_of_freedom():
    frame = shared_csv("data/ko2002_long.csv")
    res = smd.demand("y ~ x", frame, q0="~ drug", alpha="~ drug", re="monkey/drug").fit()
    row = res.wald_test_terms().table.loc["alpha_drug"]
    assert (row.df_constraint, row.df_denom) == (8, 16) and row.pvalue < 0.01
    assert (res.contrast("drug", metrics="alpha").df == 16).all()
    robust = res.get_robustcov_results("HC0").wald_test_terms().table.loc["q0_drug"]
    assert np.isnan([robust.statistic, robust.pvalue]).all() and "too few subjects" in robust.reason
    assert "HC0" not in str(res.check())


@pytest.mark.parametrize("groups", [2, 3])
def test_a_ratio_test_across_parts_is_the_manova_of_curves_that_are_known_exactly(groups):
    rng = np.random.default_rng(groups)
    people = pd.DataFrame({"id": range(12), "label": np.arange(12) % groups}).astype({"label": str})
    people[["level", "rate"]] = rng.normal([2, -3.5], 0.4, (12, 2))
    people.loc[people.label == "1", ["level", "rate"]] += 0.4
    frame = people.merge(pd.DataFrame({"price": [0, 0.5, 1, 2, 4, 8]}), how="cross")
    log_y = frame.level + np.log(10) * np.expm1(-np.exp(frame.level + frame.rate) * frame.price)
    frame["y"] = np.exp(log_y + rng.normal(0, 1e-3, len(frame)))
    args = {"re": "id", "equation": "exponential", "k": 1}
    full, restricted = (smd.demand("y ~ price", frame, **args, **own).fit() for own in (LABEL, {}))
    manova = MANOVA.from_formula("level + rate ~ label", people).mv_test()["label"]["stat"]
    wilks = manova.loc["Wilks' lambda", "Pr > F"]
    assert_allclose(full.compare_lr_test(restricted)[1], wilks, rtol=0.02)


def test_a_group_in_a_part_with_no_random_effect_is_judged_against_the_people():
    frame = study(5, 40, censor=0.5)
    args = {"alpha": "~ group", "k": 2, "censor": 0.5}
    partial, full = (
        smd.demand("y ~ price", frame, re=re, **args).fit() for re in ("q0 | id", "id")
    )
    name = "alpha_group[T.b]"
    assert clustered(partial) == ["alpha_Intercept", name] and not clustered(full)
    assert np.sqrt(partial.normalized_cov_params.loc[name, name]) < 0.4 * full.bse[name]
    assert 0.7 < partial.bse[name] / full.bse[name] < 1.6
    assert "small_errors" not in partial.check()
