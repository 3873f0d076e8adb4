"""Tables that many tests use."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import polya

SMALL = [(9, 0, 3), (2, 7, 1), (0, 4, 12), (5, 5, 0), (14, 1, 6), (1, 0, 2)]
SMALL_ALPHA = [0.8858900316, 0.5685460088, 0.7774277925]
SMALL_LOGLIK = -25.2623421205
TWO_PEAKS = [(3000, 7000), (3010, 6990), (9, 1), (0, 10), (8, 2), (1, 9), (10, 0), (0, 10), (7, 3), (1, 9)]
SAXONY = {"successes": "boys", "trials": 12, "weights": "families"}
BY_STATUS = {
    "interior": SMALL,
    "multinomial": [(2, 3, 5)] * 4,
    "all-or-none": [(8, 0, 0), (0, 5, 0), (0, 11, 0), (0, 0, 6), (0, 9, 0)],
    "unidentified": [(1, 0, 0), (0, 1, 0), (0, 1, 0), (0, 0, 1)],
}
REAL_TABLES = "bci cbpp goodbooks haber lahman_career lirat mite orob2 pollen spider twins us_D3S1358".split()  # noqa: SIM905


def small():
    return pd.DataFrame(SMALL, columns=["pine", "fir", "oak"])


def known(table):
    """A fit that takes the table's own estimates as given."""
    fit = polya.fit(table)
    return polya.fit(table, proportions=fit.proportions, rho=fit.rho)


def draw(rng, alpha, totals):
    rng = np.random.default_rng(rng)
    return rng.multinomial(totals, rng.dirichlet(alpha, len(totals)))


def reference_folder():
    if not os.environ.get("POLYA_REFERENCE_DATA"):
        pytest.skip("POLYA_REFERENCE_DATA is not set")
    return Path(os.environ["POLYA_REFERENCE_DATA"])


def real_table(name):
    """The table and its reference fits."""
    folder = reference_folder()
    return pd.read_csv(folder / f"{name}.csv", keep_default_na=False), json.loads((folder / f"{name}.json").read_text())


@st.composite
def count_tables(draw, most_rows=8, most_categories=4):
    """Small tables at every boundary, with totals of any size."""
    width = draw(st.integers(2, most_categories))
    count = st.integers(0, draw(st.sampled_from([1, 3, 30, 5000]))) | st.just(0)
    rows = st.lists(st.lists(count, min_size=width, max_size=width), min_size=1, max_size=most_rows)
    return np.array(draw(rows.filter(np.any)))


def reference_table(name):
    """A real table from the folder POLYA_REFERENCE_DATA, or None."""
    folder = os.environ.get("POLYA_REFERENCE_DATA")
    return pd.read_csv(Path(folder) / f"{name}.csv") if folder else None
