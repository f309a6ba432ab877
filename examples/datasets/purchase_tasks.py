"""Simulate the bundled purchase tasks.

Run `python examples/datasets/purchase_tasks.py [FOLDER]`; the default is the package's own folder.
"""

import inspect
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import smdemand as smd

CIGARETTE_PRICES = [0, 0.01, 0.05, 0.13, 0.25, 0.5, 1, 2, 3, 4, 5, 6, 11]
DRINK_PRICES = [0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9, 10, 15, 20]
# Differences from cocaine in lg Q0 and lg alpha, from Kaplan et al.'s fit.
DRUGS = {
    "Ethanol": (-0.817, 0.372),
    "Food": (-0.024, 0.091),
    "Ketamine": (0.012, 0.219),
    "Methohexital": (-0.206, 0.303),
    "Remifentanil": (-0.059, -0.061),
    "Saline": (-0.690, 0.888),
}
# ln Qalone, I and the log-odds of never buying.
PRODUCTS = {
    "Coffee": (1.2, 0.3, -1.0),
    "E-cigarettes": (1.9, -0.8, -1.2),
    "Gum": (0.8, 0.0, 0.0),
    "Snus": (1.0, -0.4, 0.4),
}


def smokers():
    """A small simulated cigarette task: 120 smokers at 10 prices. No row is a real person's.

    id      the person
    gender  Female or Male, 60 of each
    price   dollars a cigarette
    y       cigarettes a day, in whole numbers; every price is answered

    Drawn from the model that the quick start fits: equation="exponential", k=2.5, rounding=1,
    q0="~ gender", alpha="~ gender", re="id". Women have ln Q0 2.6 and ln alpha -4.5, and men
    differ by 0.3 and -0.4. The SDs of ln Q0 and ln alpha are 0.45 and 0.55, their correlation is
    -0.4, and sigma is 0.2.
    """
    params = {"q0_Intercept": 2.6, "q0_gender[T.Male]": 0.3, "sigma": 0.2}
    params |= {"alpha_Intercept": -4.5, "alpha_gender[T.Male]": -0.4}
    params |= {"sd_q0": 0.45, "sd_alpha": 0.55, "corr_q0_alpha": -0.4}
    return smd.simulate(
        params,
        n=120,
        prices=[0, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10],
        between={"gender": ["Female", "Male"]},
        q0="~ gender",
        alpha="~ gender",
        re="id",
        k=2.5,
        rounding=1,
        whole=True,
        seed=2008,
    )


def cigarettes():
    """A simulated cigarette purchase task: 651 smokers at 13 prices. No row is a real person's.

    id            the person
    gender        Female (376) or Male (275)
    cigs_per_day  cigarettes smoked on a smoking day
    dependence    high or low nicotine dependence
    price         dollars a cigarette
    y             cigarettes a day, in whole numbers; 0 from a person's first zero onward

    Drawn from Model 2 of Liao et al. (2013), "Analysis of cigarette purchase task instrument data
    with a left-censored mixed effects model": equation="zhao", alpha_link="identity", censor=0.5,
    with ln Q0 2.59 for women and 2.52 for men, alpha 0.19 and 0.23, and k 7.35. The paper prints no
    variances, so these are chosen: sd_q0 0.6, sd_alpha 0.07, their correlation -0.1, sigma 0.18.
    As in the paper, people whose consumption rises with price, or is zero when free, are left out.
    cigs_per_day and dependence are noisy functions of each person's true Q0 and alpha.
    """
    params = {
        "q0_Intercept": 2.59,
        "q0_gender[T.Male]": -0.07,
        "alpha_Intercept": 0.19,
        "alpha_gender[T.Male]": 0.04,
        "k": 7.35,
        "sd_q0": 0.6,
        "sd_alpha": 0.07,
        "corr_q0_alpha": -0.1,
        "sigma": 0.18,
    }
    data = smd.simulate(
        params,
        n=800,
        prices=CIGARETTE_PRICES,
        between={"gender": ["Female", "Male"]},
        q0="~ gender",
        alpha="~ gender",
        re="id",
        equation="zhao",
        alpha_link="identity",
        censor=0.5,
        stop_at_zero=True,
        after_zero="zero",
        whole=True,
        details=True,
        seed=2013,
    )
    rng = np.random.default_rng(2013)
    people = data[(data.price == 0) & (data.y > 0) & (data.true_alpha > 0)]
    quotas = {"Female": 376, "Male": 275}
    people = pd.concat(people[people.gender == g].head(n) for g, n in quotas.items())
    people = people.iloc[rng.permutation(len(people))]
    level = (np.log(people.true_q0) - 2.56) / 0.6
    persistence = (0.21 - people.true_alpha) / 0.07
    habit = 0.65 * level + 0.1 * persistence
    people = people.assign(
        number=np.arange(1, len(people) + 1),
        cigs_per_day=np.exp(2.26 + 0.63 * (habit + rng.normal(0, 0.75, len(people)))),
        dependence=np.where(habit + rng.normal(0, 0.95, len(people)) > 0, "high", "low"),
    )
    people["cigs_per_day"] = people.cigs_per_day.round().clip(lower=1).astype(int)
    data = people[["id", "number", "cigs_per_day", "dependence"]].merge(data, on="id")
    columns = ["id", "gender", "cigs_per_day", "dependence", "price", "y"]
    return data.assign(id=data.number)[columns]


def alcohol(seed=2018):
    """A simulated alcohol purchase task: 300 people at 17 prices. No row is a real person's.

    id     the person
    group  light or heavy drinker, 150 of each; heavy is first in the alphabet, so the reference
    age    years
    price  dollars a drink, as in Kaplan and Reed (2018)
    y      drinks, in whole numbers; every price is answered

    Drawn from a hurdle model: equation="exponential", k=2, zeros="~ group",
    q0="~ group + I(age - 35)", alpha="~ group", re="id". Heavy drinkers have ln Q0 2.1 at age 35,
    ln alpha -5.4 and log-odds of a zero of -13 + 5 ln(price + 0.0025). Light drinkers differ by
    -0.45, 0.5 and 1.5, and ln Q0 falls by 0.012 a year. The SDs are 3.5 (zeros), 0.5 (q0) and
    0.55 (alpha), with correlations -0.2 (zeros, q0), 0.45 (zeros, alpha) and -0.5 (q0, alpha);
    sigma is 0.14. Someone who buys has at least one drink.
    """
    rng = np.random.default_rng(seed)
    people = pd.DataFrame({"id": range(1, 301), "group": ["heavy", "light"] * 150})
    people["age"] = (21 + rng.gamma(2, 7, len(people))).round().astype(int).clip(max=75)
    params = {
        "zeros_Intercept": -13,
        "zeros_group[T.light]": 1.5,
        "zeros_log_price": 5,
        "q0_Intercept": 2.1,
        "q0_group[T.light]": -0.45,
        "q0_I(age - 35)": -0.012,
        "alpha_Intercept": -5.4,
        "alpha_group[T.light]": 0.5,
        "sd_zeros": 3.5,
        "sd_q0": 0.5,
        "sd_alpha": 0.55,
        "corr_zeros_q0": -0.2,
        "corr_zeros_alpha": 0.45,
        "corr_q0_alpha": -0.5,
        "sigma": 0.14,
    }
    return smd.simulate(
        params,
        people,
        prices=DRINK_PRICES,
        zeros="~ group",
        q0="~ group + I(age - 35)",
        alpha="~ group",
        re="id",
        k=2,
        whole=True,
        seed=seed,
    )


def monkeys():
    """Simulated self-administration: 10 monkeys, 7 reinforcers, 6 ratios. No row is real.

    Monkey   the animal
    Drug     Cocaine, Ethanol, Food, Ketamine, Methohexital, Remifentanil or Saline
    FR       the fixed ratio: responses for one reinforcer
    Consump  reinforcers earned, to the nearest half

    Drawn from the estimates that Kaplan et al. (2021), "Applying mixed-effects modeling to
    behavioral economic demand", obtained from the data of Koffarnus, Hall and Winger (2012):
    equation="exponentiated", k=2.340616, q0="~ Drug", alpha="~ Drug", sigma 8.173, and for cocaine
    lg Q0 2.2227 and lg alpha -4.8377. The random effects, re="Monkey/Drug", are chosen: the SDs of
    ln Q0 and ln alpha are 0.25 and 0.3 between monkeys, and 0.3 and 0.35 between a monkey's drugs,
    all uncorrelated. A draw below zero is recorded as 0.
    """
    ln10 = np.log(10)
    params = {"q0_Intercept": 2.2227 * ln10, "alpha_Intercept": -4.8377 * ln10, "sigma": 8.173}
    for drug, (q0, alpha) in DRUGS.items():
        params |= {f"q0_Drug[T.{drug}]": q0 * ln10, f"alpha_Drug[T.{drug}]": alpha * ln10}
    params |= {"sd_q0": 0.25, "sd_alpha": 0.3, "sd_q0_Drug": 0.3, "sd_alpha_Drug": 0.35}
    data = smd.simulate(
        params,
        pd.DataFrame({"Monkey": [f"M{number:02}" for number in range(1, 11)]}),
        formula="Consump ~ FR",
        within={"Drug": ["Cocaine", *DRUGS]},
        prices=[10, 32, 100, 320, 562, 1000],
        q0="~ Drug",
        alpha="~ Drug",
        re="q0 + alpha || Monkey/Drug",
        k=2.340616,
        seed=2012,
    )
    return data.assign(FR=data.FR.astype(int), Consump=(2 * data.Consump).round() / 2)


def visits():
    """A simulated trial: 60 smokers, 3 visits, 10 prices. No row is a real person's.

    id         the person
    treatment  control or treated, 30 of each
    visit      baseline, week4 or week8
    week       0, 4 or 8
    price      dollars a cigarette
    y          cigarettes a day, in whole numbers; every price is answered

    Drawn from a censored model: equation="exponential", k=2.5, censor=0.5, re="id/visit", with
    q0 and alpha both "~ treatment * week". The arms start alike, at ln Q0 2.7 and ln alpha -4.6.
    Each week ln Q0 changes by -0.005 and ln alpha by 0.005 in the control arm, and by a further
    -0.035 and 0.06 in the treated arm. The SDs of ln Q0 and ln alpha are 0.45 and 0.6 between
    people (correlation -0.4), and 0.15 and 0.25 between visits (-0.2); sigma is 0.18.
    """
    params = {"sd_q0": 0.45, "sd_alpha": 0.6, "corr_q0_alpha": -0.4, "sigma": 0.18}
    params |= {"sd_q0_visit": 0.15, "sd_alpha_visit": 0.25, "corr_q0_alpha_visit": -0.2}
    terms = ["Intercept", "treatment[T.treated]", "week", "treatment[T.treated]:week"]
    for part, values in {"q0": [2.7, 0, -0.005, -0.035], "alpha": [-4.6, 0, 0.005, 0.06]}.items():
        params |= {f"{part}_{term}": value for term, value in zip(terms, values, strict=True)}
    people = pd.DataFrame({"id": range(1, 61), "treatment": ["control", "treated"] * 30})
    times = pd.DataFrame({"visit": ["baseline", "week4", "week8"], "week": [0, 4, 8]})
    return smd.simulate(
        params,
        people.merge(times, how="cross"),
        prices=[0, 0.1, 0.25, 0.5, 1, 1.5, 2, 3, 5, 8],
        q0="~ treatment * week",
        alpha="~ treatment * week",
        re="id/visit",
        k=2.5,
        censor=0.5,
        whole=True,
        seed=8,
    )


def marketplace():
    """A simulated tobacco marketplace: 80 smokers, 5 products, 6 prices. No row is a real person's.

    id      the person
    price   dollars a pack of cigarettes; the other products' prices stay as they are
    y       units bought for the week, in whole numbers
    target  own for the cigarettes, whose price it is, and alt for the other products
    group   the product: Cigarettes, Coffee, E-cigarettes, Gum or Snus

    Cigarettes are drawn from a demand model: equation="exponential", k=2, rounding=1, re="id",
    with ln Q0 2.1 and ln alpha -6.2, their SDs 0.45 and 0.55 (correlation -0.4), and sigma 0.25.
    The others are drawn from a cross-price model: equation="exponential", rounding=1,
    re="qalone | id/group", with ln beta -2.5, SDs of ln Qalone 0.3 between people and 0.5 between
    a person's products, and sigma 0.3. E-cigarettes and snus are substitutes, coffee is a
    complement, and gum is neither:

                  ln Qalone     I  log-odds of never buying
    Coffee              1.2   0.3                      -1.0
    E-cigarettes        1.9  -0.8                      -1.2
    Gum                 0.8   0.0                       0.0
    Snus                1.0  -0.4                       0.4
    """
    design = {"n": 80, "prices": [2, 4, 8, 16, 32, 64], "rounding": 1, "whole": True}
    params = {"q0_Intercept": 2.1, "alpha_Intercept": -6.2, "sigma": 0.25}
    params |= {"sd_q0": 0.45, "sd_alpha": 0.55, "corr_q0_alpha": -0.4}
    own = smd.simulate(params, re="id", k=2, seed=2015, **design)
    params = {"beta_Intercept": -2.5, "sd_qalone": 0.3, "sd_qalone_group": 0.5, "sigma": 0.3}
    parts = ("qalone", "interaction", "nonbuyers")
    for product, values in PRODUCTS.items():
        params |= {f"{part}_group[{product}]": v for part, v in zip(parts, values, strict=True)}
    others = smd.simulate(
        params,
        within={"group": list(PRODUCTS)},
        re="qalone | id/group",
        seed=2016,
        **dict.fromkeys(parts, "~ 0 + group"),
        **design,
    )
    data = pd.concat([own.assign(target="own", group="Cigarettes"), others.assign(target="alt")])
    data = data.astype({"price": int, "group": str}).sort_values("id", kind="stable")
    return data[["id", "price", "y", "target", "group"]]


def write(folder):
    """Save each data set, with its function's docstring as the description."""
    for make in (smokers, cigarettes, alcohol, monkeys, visits, marketplace):
        path = Path(folder) / make.__name__
        compression = {"method": "gzip", "mtime": 0}
        make().to_csv(f"{path}.csv.gz", index=False, compression=compression, lineterminator="\n")
        path.with_suffix(".txt").write_text(inspect.getdoc(make) + "\n")


if __name__ == "__main__":
    write(sys.argv[1] if len(sys.argv) > 1 else Path(smd.datasets.__file__).parent / "data")
