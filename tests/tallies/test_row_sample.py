"""The sample of rows behind the robust errors: whole for a small table, and bounded and fair for a large one."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import polya
from tests.tables import count_tables, draw


def numbers(fit):
    return fit.tidy().iloc[:, 2:].to_numpy(float)


def errors(fit):
    return fit.tidy()["robust_std_error"].to_numpy()


def uneven_chunks(rows, rng, count=12):
    return (rows[start:stop] for start, stop in pairwise([0, *np.sort(rng.integers(rows.shape[0], size=count)), None]))


def patterns(count=200, totals=60):
    """Rows of two kinds in turn, so that the sandwich decides every error."""
    kinds = [draw(seed, alpha, np.resize(totals, count // 2)) for seed, alpha in enumerate(([60, 9, 30], [1, 2, 0.3]))]
    return np.stack(kinds, axis=1).reshape(count, 3)


@given(count_tables(), st.integers(0, 99))
def test_a_small_table_gives_one_answer_by_every_route(rows, seed):
    rng = np.random.default_rng(seed)
    times = rng.integers(1, 4, len(rows))
    repeated = rng.permutation(np.repeat(rows, times, axis=0))
    mixed = (sparse.csr_array(part) if i % 2 else part for i, part in enumerate(np.array_split(repeated, 2)))
    wanted = numbers(polya.fit(np.r_[rows, 10**6 + rows[:1]], weights=np.r_[times, 0]))
    for data in (repeated, sparse.coo_array(repeated), uneven_chunks(repeated, rng, 3), mixed):
        assert_allclose(numbers(polya.fit(data)), wanted, rtol=2e-5, atol=1e-9)


def test_the_largest_table_that_is_kept_whole():
    da = pytest.importorskip("dask.array")
    rows, rng = np.tile(patterns(256), (64, 1)), np.random.default_rng(0)
    wanted = numbers(polya.fit(rows[:256], weights=np.full(256, 64)))
    for data in (rows, uneven_chunks(rng.permutation(rows), rng), da.from_array(rows, chunks=(1500, 2))):
        assert_allclose(numbers(polya.fit(data)), wanted, rtol=1e-8)


@pytest.mark.parametrize("order", ["periodic", "sorted", "shuffled"])
@pytest.mark.parametrize("totals", [60, [3] * 49 + [90_000]], ids=["even", "deep"])
def test_a_large_table_gives_nearly_one_answer(order, totals):
    da = pytest.importorskip("dask.array")
    distinct, rng = patterns(totals=totals), np.random.default_rng(0)
    wanted = errors(polya.fit(distinct, weights=np.full(200, 2000)))
    place = np.arange(400_000) % 200
    rows = distinct[{"periodic": place, "sorted": np.sort(place), "shuffled": rng.permutation(place)}[order]]
    for data in (rows, uneven_chunks(rows, rng), da.from_array(rows, chunks=(30_001, 3))):
        assert_allclose(errors(polya.fit(data)), wanted, rtol=0.02)
    assert (errors(polya.fit(rows)) == errors(polya.fit(rows))).all()


def test_skewed_weights():
    distinct, rng = patterns(), np.random.default_rng(0)
    place, weights = rng.integers(200, size=300_000), np.sort(rng.lognormal(0, 3, 300_000))
    wanted = errors(polya.fit(distinct, weights=np.bincount(place, weights)))
    for step in (1, -1):
        chunks = uneven_chunks(distinct[place[::step]], rng)
        assert_allclose(errors(polya.fit(chunks, weights=weights[::step])), wanted, rtol=0.02)


def test_rare_categories_of_a_sparse_table_that_the_sample_misses():
    rng = np.random.default_rng(0)
    zipf, times = 1 / np.arange(5, 3005), np.where(np.arange(4000) < 2000, 1, 99)
    places = np.repeat(np.arange(4000), 5), rng.choice(3000, 20_000, p=zipf / zipf.sum())
    distinct = sparse.csr_array((rng.geometric(0.3, 20_000), places))
    fit = polya.fit(distinct[rng.permutation(np.repeat(np.arange(4000), times))])
    assert_allclose(errors(fit), errors(polya.fit(distinct, weights=times)), rtol=0.02)


def test_the_sample_is_bounded():
    chunk = draw(0, np.ones(6), np.full(50_000, 200))
    fit = polya.fit((np.roll(chunk, shift, axis=1) for shift in range(60)), weights=np.arange(3e6) ** 4)
    assert len(pickle.dumps(fit)) < 2**21


@pytest.mark.parametrize("container", [np.asfortranarray, pd.DataFrame, sparse.csr_array])
def test_a_fit_shares_no_memory_with_the_data(container):
    wanted = numbers(polya.fit(patterns(), weights=np.arange(200.0)))
    data, weights = container(patterns()), np.arange(200.0)
    fit = polya.fit(data, weights=weights)
    weights[:] = 1
    if sparse.issparse(data):
        data.data[:], data.indices[:] = 1, 0
    else:
        getattr(data, "iloc", data)[:] = 1
    assert_allclose(numbers(fit), wanted, rtol=1e-8)
