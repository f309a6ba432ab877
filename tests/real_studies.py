"""Random subsets of real people, with a random model or with labels assigned at random."""

import itertools
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
import pandas as pd
from simulated import restart
from support import shared_csv

import smdemand as smd

SOURCES = {"apt": 0.3, "delay": 0.35, "monkey": 0.12, "ko2002_long": 0.08, "marketplace": 0.15}
COLUMNS = {"Monkey": "id", "monkey": "id", "FR": "price", "x": "price", "Consump": "y"}
COLUMNS |= dict.fromkeys(["delay", "Drug", "drug", "group"], "condition")
FAMILIES = {
    "plain": ({}, 0.3),
    "censored": ({"censor": 0.5}, 0.25),
    "hurdle": ({"zeros": "~ 1"}, 0.18),
    "two kinds": ({"zeros": "~ 1", "censor": 0.5}, 0.07),
    "rounded": ({"rounding": 1}, 0.15),
    "rounded hurdle": ({"rounding": 1, "zeros": "~ 1"}, 0.05),
}
ON_LOG_SCALE = ["exponential", "exponential", "simplified", "zhao", "weibull", "linear"]
WITH_ZEROS = ["exponentiated", "exponentiated", "simplified", "zben", "ihs", "weibull"]

# The cells of the relabelling run
MODELS = {"default": {}, "censored": {"censor": 0.5}, "hurdle": {"zeros": "~ 1"}}
CELLS = [
    " ".join(cell)
    for cell in itertools.product(
        ["between", "within"], ["id", "id/condition"], ["15", "40"], MODELS
    )
]
PER_SAMPLE = 4  # Relabellings of one sample of people, which share the fit without labels.


@cache
def source(name):
    frame = shared_csv(f"data/{name}.csv").rename(columns=COLUMNS).dropna(subset="y")
    return frame[frame.gender.isin(["Male", "Female"])] if name == "apt" else frame


def pick(rng, options, p=None):
    return options[rng.choice(len(options), p=p)]


def subset(rng, name):
    frame = source(name)
    people = frame.id.unique()
    size = min(int(np.exp(rng.uniform(np.log(8), np.log(81)))), len(people))
    frame = frame[frame.id.isin(rng.choice(people, size, replace=False))]
    if "condition" in frame:
        levels = frame.condition.unique()
        count = pick(rng, [2, 3, 4, len(levels)], [0.45, 0.25, 0.15, 0.15])
        frame = frame[frame.condition.isin(rng.choice(levels, min(count, len(levels)), False))]
        rank = frame.condition.rank(method="dense") - 1
        frame = frame.assign(dose=rank / rank.max(), condition="c" + frame.condition.astype(str))
    return frame


def random_effects(rng, frame, level, rate):
    forms = {
        "subject": "id",
        "one effect": f"{pick(rng, [level, rate])} | id",
        "uncorrelated": f"{level} + {rate} || id",
        "pooled": None,
        "nested": "id/condition",
        "by condition": ["id", f"{level}:condition + {rate}:condition || id"],
        "one slope": f"{level} + {rate} + {rate}:dose | id",
        "two slopes": f"{level} + {rate} + {level}:dose + {rate}:dose | id",
    }
    weights = np.array([6, 1.2, 1.2, 0.6, 5, 1, 2, 1])[: 8 if "condition" in frame else 4]
    if frame.id.nunique() < 8:
        weights[6:] = 0
    form = pick(rng, list(forms)[: len(weights)], weights / weights.sum())
    return form, forms[form]


def study(seed):
    """A description, and a function that builds the model with some arguments changed."""
    rng = np.random.default_rng([seed, 12])
    name = pick(rng, list(SOURCES), list(SOURCES.values()))
    frame = subset(rng, name)
    family = pick(rng, list(FAMILIES), [share for _, share in FAMILIES.values()])
    if "zeros" in FAMILIES[family][0] and frame.y.all():
        family = "censored"
    args = dict(FAMILIES[family][0])
    if "rounding" in args:
        frame = frame.assign(y=frame.y.round())
    if name == "marketplace":
        function, parts = smd.cross_price, ["qalone", "interaction", "beta"]
        equations = (
            ["exponentiated", "additive", "linear"] if family == "plain" else ["exponential"]
        )
        args["equation"] = pick(rng, equations)
        parts = ["intercept", "slope"] if args["equation"] == "linear" else parts
        varied = parts[: rng.integers(1, 3)]
    else:
        function, parts = smd.demand, ["q0", "alpha"]
        equations = {"plain": WITH_ZEROS, "rounded": ON_LOG_SCALE + WITH_ZEROS[1:]}
        args["equation"] = pick(rng, equations.get(family, ON_LOG_SCALE))
        if args["equation"] in ("exponential", "exponentiated"):
            args["k"] = pick(rng, ["fit", "fit", "range", 2.0])
        frame = frame[frame.price > 0] if args["equation"] == "linear" else frame
        varied = parts
    terms = ["condition", "condition", "dose"] if "condition" in frame else ["1", "gender", "age"]
    term = pick(rng, terms)
    args |= dict.fromkeys(varied, f"~ {term}")
    form, args["re"] = random_effects(rng, frame, *parts[:2])
    if rng.random() < 0.15:
        args["cap"] = float(max(np.ceil(frame.y.quantile(0.95)), 3))
    if rng.random() < 0.15:
        args["sigma"] = f"~ {pick(rng, ['np.log1p(price)', term])}"

    def model(**changes):
        return function("y ~ price", frame, **args | changes)

    about = {"data": name, "family": family, "form": form, "people": frame.id.nunique()}
    return about | {"rows": len(frame), "args": args}, model


def simpler(args):
    """Changes to the arguments that give a model nested in this one."""
    if args.get("k") == "fit":
        return {"k": 2.0}
    if args["equation"] == "weibull" and {"censor", "zeros", "rounding"} & set(args):
        return {"equation": "simplified"}
    parts = ("alpha", "interaction", "slope", "qalone", "intercept")
    return {next(part for part in parts if part in args): "~ 1"}


def rival_gains(model, res, seed):
    """How far a restart, and a model nested in this one, rise above a fit."""
    about = study(seed)[0]
    rivals = {
        "restart": lambda: restart(model(), res, seed),
        "nested": lambda: model(**simpler(about["args"])).fit(progress=False),
    }
    gains = {}
    for name, rival in rivals.items():
        with suppress(ValueError):
            other = rival()
            gains[name] = other.llf - res.llf - other.integration_error
    return gains


@lru_cache(len(CELLS))
def sample(cell, number):
    """People at two delays; or, for half the samples with one series each, the alcohol task."""
    design, re, size, _ = cell.split()
    rng = np.random.default_rng([number, CELLS.index(cell)])
    if (design, re) == ("between", "id") and number % 2:
        frame = shared_csv("data/apt.csv").dropna(subset="y")
    else:
        frame = source("delay")
        frame = frame[frame.condition.isin(rng.choice(frame.condition.unique(), 2, replace=False))]
    return frame[frame.id.isin(rng.choice(frame.id.unique(), int(size), replace=False))]


def relabelled(cell, seed):
    """Half of the people in each group; or each person's two delays, swapped or not by a coin."""
    frame = sample(cell, seed // PER_SAMPLE)
    rng = np.random.default_rng([seed, CELLS.index(cell), 1])
    person, people = pd.factorize(frame.id)
    if cell.startswith("between"):
        second = rng.permutation(len(people))[person] % 2 == 1
    else:
        swapped = rng.random(len(people))[person] < 0.5
        second = (frame.condition == frame.condition.max()) ^ swapped
    return frame.assign(label=np.where(second, "b", "a"))
