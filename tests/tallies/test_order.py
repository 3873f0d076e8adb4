"""Neither the order of the rows or columns nor the names of groups decide a robust error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import polya
from polya._tallies import row_sample

ROWS = 100_000


def pairs(rng, totals, p, rho=0.0):
    successes = rng.binomial(totals, rng.beta(p / rho, (1 - p) / rho, len(totals)) if rho else p)
    return np.c_[successes, totals - successes]


def uneven(rng, sigma):
    return rng.lognormal(4, sigma, ROWS).astype(int) + 1


def logistic_normal(rng):
    odds = np.exp(rng.normal(size=(ROWS, 4)) * [0.1, 0.3, 1, 2])
    return rng.multinomial(uneven(rng, 1), odds / odds.sum(axis=1, keepdims=True))


def words(rng):
    zipf = 1 / np.arange(5, 3005)
    size = 5 * ROWS
    counts = rng.geometric(0.5, size) * np.where(rng.random(size) < 1e-4, 200, 1)
    return sparse.csr_array((counts, (rng.integers(ROWS, size=size), rng.choice(3000, size, p=zipf / zipf.sum()))))


# The odd rows come last.
TABLES = {
    "ten outliers": lambda rng: np.r_[pairs(rng, np.full(200_000, 200), 0.001), [[200, 0]] * 10],
    "many outliers": lambda rng: np.r_[pairs(rng, np.full(ROWS, 200), 0.001), pairs(rng, np.full(500, 200), 0.5, 1)],
    "outliers at small totals": lambda rng: np.r_[pairs(rng, uneven(rng, 2), 0.01, 0.002), [[20, 0]] * 10],
    "outliers at middling totals": lambda rng: np.r_[
        pairs(rng, rng.choice([2, 10**5], ROWS), 0.5, 0.001), [[900, 0]] * 10
    ],
    "deep rows": lambda rng: np.r_[pairs(rng, np.full(ROWS, 20), 0.3), pairs(rng, np.full(30, 10**7), 0.3, 1e-4)],
    "unequal spread": logistic_normal,
    "heavy weights": logistic_normal,
    "rare categories": words,
}


def spreads(fit):
    tidy = fit.tidy()
    return np.r_[tidy["robust_std_error"], tidy["conf_high"] - tidy["conf_low"]]


def chunks(table):
    """The last ten rows are a chunk of their own."""
    rows = table.shape[0]
    return (table[part[0] : part[-1] + 1] for part in [*np.array_split(np.arange(rows - 10), 9), [rows - 10, rows - 1]])


@pytest.mark.parametrize("name", TABLES)
def test_the_order_of_rows_moves_no_width_by_5_percent(name, monkeypatch):
    da = pytest.importorskip("dask.array")
    rng = np.random.default_rng(0)
    table = TABLES[name](rng)
    rows = table.shape[0]
    weights = rng.lognormal(0, 3, rows) if name == "heavy weights" else np.ones(rows)
    with monkeypatch.context() as patch:
        patch.setattr(row_sample.RowSample, "thinned", lambda sample, _: sample)
        of_every_row = spreads(polya.fit(table, weights=weights))

    # Pieces count as large, so that the sample is thinned several times.
    monkeypatch.setattr("polya._data.counts.TalliedTable.size", property(lambda piece: 4 * len(piece.sample.group)))
    by_first_column = np.argsort(table @ np.eye(table.shape[1])[0], kind="stable")
    first, second = rng.permutation(rows), rng.permutation(rows)
    spread_out = table[second] if sparse.issparse(table) else da.from_array(table[second], chunks=(40_001, -1))
    fits = [
        polya.fit(chunks(table), weights=weights),
        polya.fit(table[by_first_column], weights=weights[by_first_column]),
        polya.fit(chunks(table[by_first_column]), weights=weights[by_first_column]),
        polya.fit(table[first], weights=weights[first]),
        polya.fit(spread_out, weights=weights[second]),
        polya.fit_by(chunks(table[first]), np.zeros(rows), weights=weights[first])[0],
        polya.fit_by(spread_out, np.zeros(rows), weights=weights[second])[0],
    ]
    ratios = np.array([spreads(fit) for fit in fits]) / of_every_row
    assert np.nanmax(ratios.max(axis=0) / ratios.min(axis=0)) < 1.05
    assert np.nanmax(np.abs(ratios - 1)) < 0.05


def test_the_order_of_columns_and_the_names_of_groups_change_nothing():
    rng = np.random.default_rng(0)
    table = np.tile(logistic_normal(rng), (4, 1))
    group = rng.choice(3, len(table), p=[0.5, 0.49, 0.01])
    order = [2, 0, 3, 1]
    fits = polya.fit_by(table, group)
    renamed = polya.fit_by(table[:, order], np.array(["z", "a", "m"])[group])
    couples = [(fits[0], renamed["z"]), (fits[2], renamed["m"]), (polya.fit(table), polya.fit(table[:, order]))]
    for fit, other in couples:
        errors = fit.tidy()["robust_std_error"]
        assert_allclose(other.tidy()["robust_std_error"], errors[[*order, *np.add(order, 4), 8, 9]], rtol=1e-8)
