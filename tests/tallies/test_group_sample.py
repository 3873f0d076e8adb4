"""A group of `fit_by` has the intervals of a fit of its own rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import polya
from tests.tables import count_tables

NUMBERS = ["estimate", "std_error", "conf_low", "conf_high", "robust_std_error"]
COLUMNS = list("abcd")
ROUTES = {
    "frame": lambda table: polya.fit_by(table, "group", COLUMNS, weights="w"),
    "sparse": lambda table: polya.fit_by(
        sparse.csr_array(table[COLUMNS].to_numpy()), table["group"].to_numpy(), weights=table["w"].to_numpy()
    ),
    "chunks": lambda table: polya.fit_by(
        (table.iloc[part] for part in np.array_split(np.arange(len(table)), 7)), "group", COLUMNS, weights="w"
    ),
    "dask": lambda table: polya.fit_by(dd.from_pandas(table, npartitions=3), "group", COLUMNS, weights="w"),
}


def spreads(fit):
    tidy = fit.tidy()
    return tidy["robust_std_error"], tidy["conf_high"] - tidy["conf_low"]


def unequal_spread(sizes):
    """Logistic-normal rows, which no one rho describes. The first group is spread among the others."""
    rng, rows = np.random.default_rng(0), sum(sizes)
    odds = np.exp(rng.normal(size=(rows, 4)) * [0.1, 0.3, 1, 2])
    counts = rng.multinomial(rng.lognormal(4.5, 1, rows).astype(int), odds / odds.sum(axis=1, keepdims=True))
    group = np.repeat(np.arange(len(sizes)), sizes)
    order = np.argsort(np.where(group, np.arange(rows), rng.uniform(sizes[0], rows, rows)))
    return pd.DataFrame(counts, columns=COLUMNS).assign(group=group[order], w=rng.integers(0, 3, rows))


@pytest.mark.parametrize("route", ROUTES)
def test_short_groups_are_whole_and_long_ones_are_sampled(route):
    table = unequal_spread([40, 70_000, 300, 9000])
    fits = ROUTES[route](table)
    for key, rows in table.groupby("group"):
        own, group = polya.fit(rows, COLUMNS, weights="w"), fits[key]
        sample = group._fitted.sample
        assert sample.whole[0] == (len(rows) < 2**15)
        assert len(sample.weights) <= 2**15
        assert_allclose(spreads(group), spreads(own), rtol=1e-6 if sample.whole[0] else 0.05)


@pytest.mark.parametrize("extreme", ["deep", "heavy"])
def test_rows_that_count_for_much_are_kept_among_many_groups(extreme):
    table = unequal_spread([1, 60_000, *[2] * 3000]).assign(w=1.0)
    chosen = table.index[table["group"] == 1][:20]
    table.loc[chosen, COLUMNS] = [10**5 if extreme == "deep" else 99, 0, 0, 77]
    table.loc[chosen, "w"] = 1 if extreme == "deep" else 500
    sample = ROUTES["frame"](table)[1]._fitted.sample
    kept = (sample.block.counts[1:].T == [0, 0, 77]).all(axis=1)
    assert sample.weights[kept].tolist() == table.loc[chosen, "w"].tolist()
    assert 500 < len(sample.weights) <= 2**15
    assert sample.weights.sum() == pytest.approx(table.loc[table["group"] == 1, "w"].sum(), rel=0.1)


def test_rows_of_no_weight_do_not_make_a_group_long():
    counts, weights = unequal_spread([1, 39_999])[COLUMNS].to_numpy(), (np.arange(40_000) < 30) * 50
    group = polya.fit_by(counts, np.zeros(40_000), weights=weights)[0]
    assert group._fitted.sample.whole[0]
    assert_allclose(spreads(group), spreads(polya.fit(counts[:30], weights=weights[:30])), rtol=1e-6)


@given(count_tables(), st.sampled_from([None, 0.2]))
def test_any_group_is_a_fit_of_its_rows(counts, rho):
    fits = polya.fit_by(np.vstack([counts, counts[::-1] * 300]), np.repeat([0, 1], len(counts)), rho=rho)
    if fits.status[0] != "empty":
        assert_allclose(fits[0].tidy()[NUMBERS], polya.fit(counts, rho=rho).tidy()[NUMBERS], rtol=1e-4, atol=1e-9)


def test_the_sample_does_not_follow_later_changes_to_the_table():
    counts = np.array(unequal_spread([30, 30])[COLUMNS], order="F")
    fits = polya.fit_by(counts, np.arange(60) % 2)
    before = fits[0].tidy()
    counts[:] = 1
    pd.testing.assert_frame_equal(fits[0].tidy(), before)


def test_the_interval_of_rho_covers_where_the_model_is_wrong():
    table = unequal_spread([1, 7999])[COLUMNS].to_numpy()
    truth, fits = polya.fit(table).rho, polya.fit_by(table, np.arange(8000) // 40)
    low, high = np.transpose([fit.rho_interval() for fit in fits.values()])
    assert np.mean((low <= truth) & (truth <= high)) > 0.9
