"""How often a fit's 95% intervals hold the truth: on real tables, and on few rows drawn from the model."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

import polya
from tests.benchmarks.harness import figure
from tests.simulations.coverage import TABLES, model_coverage, resampled_coverage
from tests.tables import REAL_TABLES

FEWEST_ROWS = 20
MERGED_TO = 5
TOTALS = {"totals 50": [50], "totals 15, 60 and 1,500": [15, 60, 1500]}
PROPORTIONS = ([0.3, 0.7], [0.1, 0.2, 0.3, 0.4], np.arange(1, 21) / 210)
RHOS = (0.02, 0.2)


def real_tables(fewest_rows=FEWEST_ROWS):
    """Each table that has rows enough, as an array of counts."""
    yield "rodents", polya.datasets.rodents().select_dtypes("number").to_numpy()
    if not (folder := os.environ.get("POLYA_REFERENCE_DATA")):
        return
    for name in REAL_TABLES:
        table = pd.read_csv(Path(folder) / f"{name}.csv")
        counts = json.loads((Path(folder) / f"{name}.json").read_text())["counts"]
        if len(table) < fewest_rows:
            continue
        if "columns" in counts:
            yield name, table[counts["columns"]].to_numpy()
        else:
            hits = table[counts["successes"]]
            misses = table[counts["failures"]] if "failures" in counts else table[counts["trials"]] - hits
            yield name, np.c_[hits, misses]
    yield "mouse", pd.read_csv(Path(folder) / "features/mouse.csv").iloc[:, 4:].to_numpy()


def merged(table, width=MERGED_TO):
    """The largest categories, and the rest as one."""
    order = np.argsort(-table.sum(axis=0), kind="stable")
    return np.c_[table[:, order[: width - 1]], table[:, order[width - 1 :]].sum(axis=1)]


def described(proportions, rho, alpha):
    return f"proportions {', '.join(f'{share:.1%}' for share in proportions)}; rho {rho:.1%}; alpha {alpha:.1%}"


def real_rows(tables=TABLES):
    for name, table in real_tables():
        forms = {name: table} | ({f"{name} merged to {MERGED_TO}": merged(table)} if table.shape[1] > MERGED_TO else {})
        for form, counts in forms.items():
            result = described(*resampled_coverage(counts, tables))
            yield figure(f"Coverage from 40 rows of {form}", result, "proportions 88%; rho 85%")


def model_rows(tables=TABLES, rows=5):
    for proportions in PROPORTIONS:
        for name, totals in TOTALS.items():
            for rho in RHOS:
                result = described(*model_coverage(proportions, rho, np.resize(totals, rows), tables))
                case = f"Coverage under the model, {rows} rows, K = {len(proportions)}, {name}, rho {rho}"
                yield figure(case, result, "proportions and rho 90 to 99%")


def group_coverage(table, rows=4, groups=300):
    """Of each proportion and of rho, in groups of `fit_by` that are resampled from a table."""
    whole, rng = polya.fit(table), np.random.default_rng(0)
    fits = polya.fit_by(table[rng.integers(len(table), size=groups * rows)], np.arange(groups * rows) // rows)
    truth = whole.tidy()["estimate"].to_numpy()
    ends = np.array([fit.tidy()[["conf_low", "conf_high"]] for fit in fits.values()])
    covered = ((ends[..., 0] <= truth) & (truth <= ends[..., 1])).mean(axis=0)
    return np.sort(covered[table.shape[1] : -2][np.argsort(-whole.proportions.to_numpy())[:3]])[0], covered[-1]


def rows():
    for size in (4, 40):
        shares = [group_coverage(table, size) for _, table in real_tables()]
        p, rho = (f"{min(values):.1%} to {max(values):.1%}" for values in zip(*shares, strict=True))
        yield figure(f"Groups of {size} real rows: the worst of the largest three proportions; rho", f"{p}; {rho}")
    yield from real_rows()
    yield from model_rows()
    for weights, rho in (([0.3, 0.7], 0.05), (1 / np.arange(1, 131) ** 1.5, 0.01)):
        proportions, totals = np.divide(weights, np.sum(weights)), np.resize([10, 25, 40, 60], 40)
        result = described(*model_coverage(proportions, rho, totals))
        case = f"Coverage under the model, 40 rows, K = {len(weights)}, totals 10 to 60, rho {rho}"
        yield figure(case, result, "proportions and rho 90 to 99%")
