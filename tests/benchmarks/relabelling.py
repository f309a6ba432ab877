"""False positives of the default tests on real answers whose labels are assigned at random.

Usage: python tests/benchmarks/relabelling.py [--count 500] [--first 0] [--seconds 60]
                                              [--log FILE] [pattern ...]

A cell is a design, a random-effects structure, a number of people and a model, as in
"within id 15 hurdle". Patterns such as "within * 15 *" choose cells. With --log, each relabelling
is appended to that file, and those already in it are not run again.

Each test must have 3.5% to 6.5% false positives pooled and at most 9% in any cell, and under 5% of
the tests may be NaN. A fit that fails, or passes --seconds of CPU time, has NaN in every test.
"""

import argparse
import fnmatch
import itertools
import json
import signal
import sys
import warnings
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

import smdemand as smd

sys.path.insert(0, str(Path(__file__).parents[1]))
from real_studies import CELLS, MODELS, PER_SAMPLE, relabelled, sample

METRICS = ["q0", "alpha", "pmax", "omax"]
TESTS = ["summary", "wald_test_terms", "contrast", "population contrast", "compare_lr_test"]


def fit(cell, frame, terms, seconds):
    """The fit, or why there is none."""

    def stop(*_):
        raise TimeoutError

    _, re, _, model = cell.split()
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        built = smd.demand("y ~ price", frame, q0=terms, alpha=terms, re=re, **MODELS[model])
        found = built.fit(n_jobs=1, progress=False)
    except TimeoutError:
        return "too slow"
    except ValueError as error:
        return f"refused: {error}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return found if found.converged else "not converged"


@lru_cache(len(CELLS))
def unlabelled_fit(cell, number, seconds):
    return fit(cell, sample(cell, number), "~ 1", seconds)


def p_values(full, restricted):
    """For each kind of test, the p-value of everything that it says of the label."""
    terms = full.wald_test_terms().table["pvalue"].filter(like="label")
    # The summary prints no test for a chance on its boundary.
    estimated = full.pvalues[~full.estimate.at_bound]
    shares = ["nonbuyers"] * ("nonbuyers_label" in terms)
    found = {"summary": estimated.filter(like="label"), "wald_test_terms": terms}
    for test, options in {
        "contrast": {"metrics": METRICS + shares},
        "population contrast": {"metrics": "q0", "level": "population"},
    }.items():
        found[test] = full.contrast("label", **options).set_index("metric")["pvalue"]
    try:
        p = np.nan if isinstance(restricted, str) else full.compare_lr_test(restricted)[1]
    except ValueError:  # The full fit ended at a lower maximum.
        p = np.nan
    return {test: dict(each) for test, each in found.items()} | {"compare_lr_test": {"label": p}}


def relabelling(cell, seed, seconds):
    with warnings.catch_warnings(action="ignore"):
        full = fit(cell, relabelled(cell, seed), "~ label", seconds)
        if isinstance(full, str):
            return {"cell": cell, "seed": seed, "failed": full}
        restricted = unlabelled_fit(cell, seed // PER_SAMPLE, seconds)
        return {"cell": cell, "seed": seed, "p": p_values(full, restricted)}


def tests_of(records):
    """A row for each test. A failed fit has as many as a usual one, all NaN."""
    failed = {
        test: dict.fromkeys(range(size), np.nan)
        for test, size in zip(TESTS, [2, 2, 4, 1, 1], strict=True)
    }
    rows = [
        (record["cell"], record["seed"], test, term, p)
        for record in records
        for test, found in record.get("p", failed).items()
        for term, p in found.items()
    ]
    return pd.DataFrame(rows, columns=["cell", "seed", "test", "term", "p"])


def report(records):
    """Print the percentages, and say whether they meet the target."""
    tests = tests_of(records)
    tests["false"] = 100.0 * (tests.p < 0.05).where(tests.p.notna()).astype(float)
    tests = pd.concat([tests, tests.assign(cell="pooled")])
    table = tests.pivot_table("false", "cell", "test")[TESTS]
    missing = 100 * tests.p.isna().groupby([tests.cell, tests.test]).mean().unstack()[TESTS]
    runs = pd.DataFrame(records).reindex(columns=["cell", "failed"])
    runs = pd.concat([runs, runs.assign(cell="pooled")]).groupby("cell")["failed"]
    table = table.assign(NaN=missing.mean(axis=1), runs=runs.size(), failed=runs.count())
    print(
        table.loc[[cell for cell in [*CELLS, "pooled"] if cell in table.index]].round(1).to_string()
    )
    print("NaN, pooled:", missing.loc["pooled"].round(1).to_dict())
    calibrated = table.loc["pooled", TESTS].between(3.5, 6.5).all()
    return calibrated and table[TESTS].max(axis=None) <= 9 and missing.loc["pooled"].max() < 5


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--log", type=Path)
    args = parser.parse_args()
    cells = [cell for cell in CELLS if any(fnmatch.fnmatch(cell, p) for p in args.patterns)]
    lines = args.log.read_text().splitlines() if args.log and args.log.exists() else []
    done = {(record["seed"], record["cell"]): record for record in map(json.loads, lines)}
    wanted = list(itertools.product(range(args.first, args.first + args.count), cells))
    for seed, cell in wanted:
        if (seed, cell) not in done:
            done[seed, cell] = relabelling(cell, seed, args.seconds)
            if args.log:
                with args.log.open("a") as log:
                    print(json.dumps(done[seed, cell]), file=log)
    sys.exit(0 if report([done[key] for key in wanted]) else "Outside the target.")


if __name__ == "__main__":
    main()
