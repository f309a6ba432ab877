"""Bad input gets an error that names the cause, and odd input gets the clean answer."""

import numpy as np
import pandas as pd
import pytest
from demand_cases import CASES, assert_same_fit, data, fitted

import smdemand as smd

FRAME = data("nested").assign(age=lambda d: 20 + d.id, site=lambda d: d.id // 10)


def spoilt(column, value):
    frame = FRAME.astype({column: object if isinstance(value, str) else float})
    frame.loc[17, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "args", "message"),
    [
        (spoilt("y", -99), {}, "'y' is -99 at row 17"),
        (spoilt("y", np.inf), {}, "'y' is inf at row 17"),
        (spoilt("price", -1), {}, "'price' is -1 at row 17"),
        (spoilt("y", "7 or 8"), {}, "row 17 has '7 or 8'"),
        (spoilt("price", "free"), {}, "row 17 has 'free'"),
        (spoilt("age", "n/a"), {"q0": "~ age"}, "'age', which looks numeric .* 'n/a'"),
        (spoilt("age", "n/a"), {"q0": "~ center(age)"}, "'age', which looks numeric .* 'n/a'"),
        (spoilt("age", np.inf), {"q0": "~ age"}, "'age' in q0 is inf at row 17"),
        (FRAME, {"q0": "~ np.log(dose)"}, r"'np.log\(dose\)' in q0 is -inf"),
        (FRAME, {"q0": "~ Group"}, "q0 uses 'Group'.*Did you mean 'group'"),
        (FRAME, {"q0": "~ C(group, contr.treatment('z'))"}, "q0=.*z"),
        (FRAME, {"q0": "~ group +"}, "not a valid formula"),
        (FRAME, {"q0": "y ~ group"}, "nothing before"),
        (FRAME, {"q0": "~ group + (1 | id)"}, "q0="),
        (FRAME, {"q0": "~ age + id"}, "'id' is determined by 'Intercept', 'age'"),
        (
            FRAME.query("group == 'a' or site < 2"),
            {"alpha": "~ group * C(site)"},
            r"empty cell.*T\.2",
        ),
        (
            FRAME.assign(y=FRAME.y * (FRAME.group == "a")),
            {"q0": "~ group"},
            r"not zero.*group\[T.b\]",
        ),
        (FRAME, {"alpha": "~ 0 + age"}, "no intercept"),
        (FRAME, {"q0": "~ C(id)", "re": "id"}, "30 subjects for 30 coefficients"),
        (FRAME.query("price == 1"), {"k": 2}, "too few prices"),
        (FRAME.query("price in [1, 2]"), {}, "too few prices.*Fix k"),
        (FRAME.assign(y=0), {}, "Every value of 'y' is zero"),
        (FRAME, {"censor": 1e4}, "below censor=10000"),
        (FRAME.assign(y=np.nan), {}, "missing value, most often in 'y'"),
        (FRAME.head(0), {}, "data has 0 rows"),
        (FRAME, {"equation": "exponential"}, "censor=0.5.*zeros='~ 1'.*exponentiated"),
        (FRAME, {"equation": "linear", "censor": 0.5}, "log of price"),
        (FRAME, {"equation": "exponentiatd"}, "Did you mean 'exponentiated'"),
        (FRAME, {"equation": "zben", "k": 2}, "has no k"),
        (FRAME, {"equation": "exponentiated", "zeros": "~ 1"}, "log-scale equation"),
        (FRAME.query("y > 0"), {"zeros": "~ 1"}, "has no zeros"),
        (FRAME, {"k": -1}, "k must be .* above 0"),
        (FRAME, {"k": "free"}, "k='free' is not known"),
        (FRAME, {"censor": 0}, "censor must be"),
        (FRAME, {"censor": 2, "cap": 1}, "must be above censor"),
        (FRAME, {"price_offset": 0.1}, "for the hurdle"),
        (FRAME, {"alpha_link": "logit"}, "alpha_link='logit'"),
        (FRAME, {"re": "ID"}, "re uses 'ID'.*Did you mean 'id'"),
        (FRAME, {"re": "Q0 | id"}, "has the term 'Q0'"),
        (FRAME, {"re": "zeros + q0 | id"}, "needs zeros="),
        (FRAME, {"re": "q0 |"}, "not understood"),
        (FRAME, {"re": ["id", "visit"]}, "crossed, not nested"),
        (FRAME, {"re": "id + visit"}, "crossed"),
        (FRAME, {"re": ["id", "q0 | id"]}, "collinear"),
        (FRAME.query("visit == 0"), {"re": "id/visit"}, "collinear"),
        (FRAME.query("id == 0"), {"re": "id"}, "single value"),
        (FRAME, {"stop_at_zero": True}, "series='id'"),
        (
            FRAME[["id", "price", "y"]],
            {"stop_at_zero": True, "re": "id"},
            "price 0 repeats where 'id' is 0",
        ),
        (pd.concat([FRAME, FRAME.y], axis=1), {}, "several columns called 'y'"),
    ],
)
def test_value_errors(frame, args, message):
    with pytest.raises(ValueError, match=message):
        smd.demand("y ~ price", frame, **args)


@pytest.mark.parametrize(
    ("formula", "frame", "args", "message"),
    [
        ("y ~ price", FRAME, {"censr": 0.5}, "censr"),
        ("y ~ price", FRAME, {"censor": "0.5"}, "censor must be a number"),
        ("y ~ price", FRAME, {"stop_at_zero": "yes"}, "True or False"),
        ("y ~ price", FRAME, {"zeros": True}, "zeros must be a formula"),
        ("y ~ price", FRAME, {"re": FRAME.id}, "re must be a name"),
        ("y ~ price", "data.csv", {}, "data must be a DataFrame"),
        (FRAME, "y ~ price", {}, "formula must be a formula"),
    ],
)
def test_type_errors(formula, frame, args, message):
    with pytest.raises(TypeError, match=message):
        smd.demand(formula, frame, **args)
    with pytest.raises(TypeError, match=message):
        smd.DemandModel.from_formula(formula, frame, **args)


@pytest.mark.parametrize("formula", ["y ~ price + age", "y ~ 1", "price", "y ~ price | id"])
def test_the_formula_has_one_term_on_each_side(formula):
    with pytest.raises(ValueError, match="formula="):
        smd.demand(formula, FRAME)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HAC"}, "cov_type='HAC'"),
        ({"cov_type": "cluster"}, "cov_kwds"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "sight"}}, "Did you mean 'site'"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "visit"}}, "varies within a subject"),
        ({"integration": "gauss"}, "integration='gauss'"),
        ({"start_params": [1, 2]}, "needs 7 values"),
    ],
)
def test_bad_options_of_fit(options, message):
    with pytest.raises(ValueError, match=message):
        smd.demand("y ~ price", FRAME, re="id").fit(**options)


def test_missing_values_are_dropped_once_and_counted():
    frame = FRAME.astype({"age": "Int64", "group": "string"}).set_axis([5] * len(FRAME))
    frame.iloc[3, frame.columns.get_loc("age")] = pd.NA
    frame.iloc[[3, 4], frame.columns.get_loc("group")] = pd.NA
    frame.iloc[[50, 51], frame.columns.get_loc("y")] = np.nan
    frame["unused"] = np.nan
    before = frame.copy()
    args = {"q0": "~ center(age)", "alpha": "~ group", "re": "id", "censor": 0.5}
    res = smd.demand("y ~ price", frame, **args).fit()
    assert_same_fit(res, smd.demand("y ~ price", FRAME.drop([3, 4, 50, 51]), **args).fit(), 1e-6)
    assert ("Left out, missing", "4") in res._facts()
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "dtypes",
    [
        {"group": pd.CategoricalDtype(["a", "b", "unused"]), "id": "category"},
        {"group": "string", "id": "string", "y": "Float64"},
        {"group": object, "id": float, "price": object, "y": str},
    ],
)
def test_column_types_do_not_matter(dtypes):
    res = smd.demand("y ~ price", data("censored").astype(dtypes), **CASES["censored"][1]).fit()
    assert_same_fit(res, fitted("censored"), 1e-4)


def test_editing_the_data_afterwards_changes_nothing():
    frame = data("censored").copy()
    model = smd.demand("y ~ price", frame, **CASES["censored"][1])
    frame.loc[:, ["y", "price"]] = 1.0
    assert_same_fit(model.fit(), fitted("censored"), 1e-9)


def test_column_names_may_have_spaces():
    frame = data("censored").rename(
        columns={"y": "no. drinks", "price": "price ($)", "id": "my id"}
    )
    args = CASES["censored"][1] | {"re": "`my id`"}
    assert_same_fit(
        smd.demand("`no. drinks` ~ `price ($)`", frame, **args).fit(), fitted("censored")
    )


def test_ragged_columns_are_named():
    with pytest.raises(ValueError, match=r"data must map .* {'y': 2, 'price': 3}"):
        smd.demand("y ~ price", {"y": [2, 1], "price": [0, 1, 2]})


def test_a_covariance_of_the_wrong_shape_is_named():
    res = fitted("nested")
    with pytest.raises(ValueError, match=r"cov_p has shape \(2, 2\)"):
        res.t_test("q0_Intercept = 0", cov_p=np.eye(2))
    with pytest.raises(ValueError, match=r"cov_p has shape \(2, 2\)"):
        res.cov_params(cov_p=np.eye(2))
