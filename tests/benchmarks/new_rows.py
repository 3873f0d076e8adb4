"""The coverage of a new row's interval, and the power that a planned study really has."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import beta

import polya
from tests.benchmarks.harness import figure
from tests.simulations.power import HEAVY, simulated
from tests.tables import reference_table

TOTALS = (10, 40), (30, 300), (1000, 5000)
REAL = {
    "lirat": {"successes": "R", "trials": "N"},
    "orob2": {"successes": "y", "trials": "n"},
    "cbpp": {"successes": "incidence", "trials": "size"},
}
# Two rates, the totals, rho, the margin and the allocation.
PLANS = {
    "Few rows": (0.3, 0.5, [8, 30, 100], 0.05, 0, 1),
    "Few rows, 1 to 3": (0.1, 0.25, [40], 0.1, 0, 3),
    "Many rows": (0.1, 0.12, [5, 20, 60], 0.1, 0, 1),
    "Many rows, 1 to 4": (0.05, 0.08, [1, 3, 10], 0.1, 0, 4),
    "Many rows, 4 to 1": (0.05, 0.08, [1, 3, 10], 0.1, 0, 0.25),
    "Rare events": (0.002, 0.01, [5], 0.02, 0, 1),
    "Heavy-tailed totals, rho 0.002": (0.1, 0.115, HEAVY, 0.002, 0, 1),
    "One row in 20 has a total of 1,000 and the rest of 1, rho 0.002": (0.1, 0.115, [1] * 19 + [1000], 0.002, 0, 1),
    "One row in 100 has a total of 10,000, rho 0.001": (0.3, 0.405, [1] * 99 + [10_000], 0.001, 0, 1),
    "Non-inferiority, few rows": (0.8, 0.8, [20], 0.05, 0.1, 1),
    "Non-inferiority, many rows, 1 to 2": (0.9, 0.9, [1, 2, 5], 0.2, 0.04, 2),
    "Non-inferiority of a better arm, 3 to 1": (0.3, 0.36, [4], 0.1, 0.01, 1 / 3),
}


def study_coverage(p, rho, totals, tables, regress=False):
    """The chance, by SciPy's beta law, that a sixth study's proportion is in the interval from five."""
    rng = np.random.default_rng(0)
    shapes = np.array([p, 1 - p]) * (1 / rho - 1)
    ends = []
    for n in rng.integers(*totals, (tables, 5)):
        table = pd.DataFrame({"y": rng.binomial(n, rng.beta(*shapes, 5)), "n": n})
        if regress:
            interval = polya.regress(table, "~ 1", successes="y", trials="n").predict_interval(table[:1], "row")
        else:
            interval = polya.fit(table, successes="y", trials="n").predict_interval()
        ends.append([np.ravel(end)[0] for end in interval])
    return np.diff(beta.cdf(ends, *shapes)).mean()


def held_out_coverage(counts, fitted_rows, tables=200):
    """Of one more row's shares of the three largest categories, or the first of two."""
    rng = np.random.default_rng(0)
    largest = np.argsort(-counts.sum(axis=0))[: 3 if counts.shape[1] > 2 else 1]
    held = []
    for _ in range(tables):
        new, *rows = counts[rng.choice(len(counts), fitted_rows + 1, replace=False)]
        low, high = np.array(polya.fit(np.array(rows)).predict_interval(new.sum()))
        held.append((low <= new / new.sum()) & (new / new.sum() <= high))
    return np.mean(held, axis=0)[largest].mean()


def real_counts():
    for name, columns in REAL.items():
        table = reference_table(name)
        successes = table[columns["successes"]]
        yield name, np.column_stack([successes, table[columns["trials"]] - successes])
    batters = reference_table("lahman_career")
    yield "lahman_career", np.column_stack([batters["H"], batters["AB"] - batters["H"]])
    for name in ("pollen", "haber", "twins"):
        yield name, reference_table(name).select_dtypes("number").to_numpy()
    twins = reference_table("twins").select_dtypes("number")
    largest = twins[twins.sum().idxmax()]
    yield "twins, its largest genus against the rest", np.column_stack([largest, twins.sum(axis=1) - largest])


def plans():
    for name, plan in PLANS.items():
        first, second, n, rho, margin, allocation = plan
        nobs = polya.sample_size(first, second, n=n, rho=rho, margin=margin, allocation=allocation)
        yield figure(
            f"{name}: {nobs:,} rows", f"{simulated(first, second, nobs, n, rho, margin, allocation):.1%}", "77 to 83%"
        )


def intervals():
    for p, rho in product((0.02, 0.1, 0.5), (0.005, 0.02, 0.1, 0.3)):
        found = ", ".join(f"{study_coverage(p, rho, totals, 200):.0%}" for totals in TOTALS)
        yield figure(f"Five studies, p {p}, rho {rho}", found, "92 to 98%")
    for p in (0.02, 0.1, 0.5):
        found = ", ".join(f"{study_coverage(p, rho, TOTALS[1], 200, True):.0%}" for rho in (0.02, 0.1))
        yield figure(f"`regress`, p {p}, totals of 30 to 300: rho 0.02 and 0.1", found, "92 to 98%")


def real_tables():
    for name, counts in real_counts() if reference_table("cbpp") is not None else ():
        found = (held_out_coverage(counts, rows) for rows in (5, min(len(counts) - 1, 50)))
        yield figure(f"{name}, from 5 rows and from up to 50", ", ".join(map("{:.0%}".format, found)), "92 to 98%")


def rows():
    yield from intervals()
    yield from real_tables()
    yield from plans()
