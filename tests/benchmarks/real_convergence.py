"""Fit random models to random subsets of real people, and try to beat each fit.

python tests/benchmarks/real_convergence.py [FIRST_SEED LAST_SEED [N_JOBS [CSV]]]

Seeds below 2,600 were used in tuning. Times are processor seconds on one core. A restart and a
nested model challenge each fit that took under a second, and every fifth of the others.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

sys.path.insert(0, str(Path(__file__).parents[1]))
from real_studies import rival_gains, study

from smdemand.mixed.search import NO_FINITE_MAXIMUM


def run(seed):
    about, model = study(seed)
    warnings.simplefilter("ignore")
    started, res, message = time.process_time(), None, ""
    try:
        res = model().fit(n_jobs=1, progress=False)
        message = "" if res.converged else res.estimate.notes[-1].partition("errors. ")[2]
        outcome = "no maximum" if NO_FINITE_MAXIMUM in message else "unconverged"
        outcome = "converged" if res.converged else outcome
    except Exception as error:
        outcome, message = "refused" if type(error) is ValueError else "crashed", str(error)
    row = {"seed": seed, **about, "outcome": outcome, "seconds": time.process_time() - started}
    challenged = outcome == "converged" and (row["seconds"] < 1 or seed % 5 == 0)
    gains = rival_gains(model, res, seed) if challenged else {}
    return row | {"restart": np.nan, "nested": np.nan, **gains, "message": message[:80]}


def report(runs):
    runs = runs.assign(
        converged=runs.outcome == "converged",
        quick=runs.seconds < 3,
        slow=runs.seconds > 15,
        challenged=runs[["restart", "nested"]].notna().any(axis=1),
        beaten=runs[["restart", "nested"]].max(axis=1) > 0.05,
    )
    sums = dict.fromkeys(["converged", "quick", "slow", "challenged", "beaten"], "sum")
    sums = {"seed": "count", **sums, "seconds": ["median", "max"]}
    print(pd.concat([runs, runs.assign(form="all")]).groupby("form").agg(sums).round(2))
    print(runs.outcome.value_counts())
    print(
        runs[~runs.converged | runs.slow | runs.beaten]
        .iloc[:, :-5]
        .drop(columns="args")
        .to_string()
    )


if __name__ == "__main__":
    first, last, n_jobs = [*map(int, sys.argv[1:4]), *[2600, 3100, -1][len(sys.argv[1:4]) :]]
    rows = []
    for row in Parallel(n_jobs, return_as="generator")(map(delayed(run), range(first, last))):
        rows.append(row)
        for path in sys.argv[4:]:
            pd.DataFrame(rows).to_csv(path, index=False)
    report(pd.DataFrame(rows))
