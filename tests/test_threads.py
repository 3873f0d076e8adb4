import _thread
import threading
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import polya
from polya import _blocks
from polya._blocks import each, slices, threads
from polya._numerics.products import thin_product
from tests.benchmarks.threads import jobs
from tests.tables import SMALL, draw

JOBS = jobs(0.002)
# Small enough for every job to have many blocks.
BLOCK_SIZES = {
    "_data.sources._BLOCK_CELLS": 2**12,
    "_estimation.estimators._BLOCK_CELLS": 2**8,
    "_inference.many_sites.batches.CELLS_AT_ONCE": 2**9,
    "_inference.evidence._VALUES_AT_ONCE": 2**11,
    "_inference.many_sites.moderation._SITES_AT_ONCE": 64,
    "_sites.sources.CELLS_AT_ONCE": 2**10,
    "_regression.fitting.likelihood._CELLS_AT_ONCE": 2**8,
    "_mixture.starts._CELLS_AT_ONCE": 2**17,
    "_mixture.patterns._TERMS_AT_ONCE": 2**13,
    "_distributions.tails._BLOCK": 2**8,
    "_numerics.beta._VALUES_AT_ONCE": 2**7,
}


def idents(count=8):
    return set(each(lambda _: threading.get_ident(), range(count)))


@pytest.fixture
def pools(monkeypatch):
    """The size of each pool that is started."""
    started, executor = [], _blocks.ThreadPoolExecutor
    monkeypatch.setattr(_blocks, "ThreadPoolExecutor", lambda size, name: started.append(size) or executor(size, name))
    return started


@pytest.mark.parametrize("name", JOBS)
def test_threads_change_no_bit(name, monkeypatch, pools):
    whole = JOBS[name](1)
    for target, size in BLOCK_SIZES.items():
        monkeypatch.setattr(f"polya.{target}", size)
    monkeypatch.setattr(_blocks, "_FEWEST_CELLS", 0)
    alone = JOBS[name](1)
    assert not pools
    assert_array_equal(JOBS[name](3), alone)
    assert set(pools) == {3}
    # A posterior's rule is chosen by block, to an error of 1e-3.
    assert_allclose(alone, whole, rtol=1e-3 if name in ("`shrink(by=)`", "`outliers`") else 1e-6, atol=1e-9)


def test_simulations_do_not_depend_on_threads(pools):
    x = draw(0, [2, 3, 4], np.full(400, 30))
    arm = np.arange(len(x)) % 2

    def pvalues(workers):
        return (
            polya.fit(x).goodness_of_fit(x, rng=1, workers=workers).pvalue,
            polya.compare(x, arm, n_resamples=499, rng=1, workers=workers).pvalue,
            polya.fit(x).posterior(x).rank(0, rng=1, workers=workers).to_numpy().tolist(),
            polya.power(0.3, 0.4, n=30, nobs=20, rho=0.1, workers=workers),
        )

    assert pvalues(1) == pvalues(2)
    assert pools == [2] * 4


def test_a_long_mixture_does_not_depend_on_threads(monkeypatch):
    x = np.vstack([draw(0, alpha, np.full(3000, 25)) for alpha in ([2, 3, 4, 1], [5, 2, 2, 1])])
    whole = polya.fit_mixture(x, 2, rng=0)
    monkeypatch.setattr("polya._mixture.patterns._ENTRIES_AT_ONCE", 2**9)
    one, three = (polya.fit_mixture(x, 2, rng=0, workers=workers) for workers in (1, 3))
    assert_array_equal(one.alpha, three.alpha)
    assert one.loglik == pytest.approx(whole.loglik, abs=1e-4)


def test_small_jobs_start_no_thread(pools):
    for name, job in JOBS.items():
        if "mixture" not in name:
            job(4)
    polya.fit_mixture(polya.datasets.rodents(), 2, rng=0, workers=4)
    assert not pools


def test_blocks_and_other_peoples_threads_start_none_of_their_own():
    with threads(2):
        assert all(len(own) == 1 for own in each(lambda _: idents(), range(4)))
    found = []

    def call():
        with threads(None):
            found.append(idents() == {threading.get_ident()})

    thread = threading.Thread(target=call)
    thread.start()
    thread.join()
    assert found == [True]


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_dask_data_get_no_threads_of_ours(scheduler, monkeypatch, pools):
    import dask
    import dask.dataframe as dd

    monkeypatch.setattr("polya._data.sources._BLOCK_CELLS", 2**12)
    frame = pd.DataFrame(draw(0, [2, 3], np.full(20_000, 30)), columns=["a", "b"])
    with dask.config.set(scheduler=scheduler):
        assert polya.fit(dd.from_pandas(frame, npartitions=2), workers=2).nobs == len(frame)
    assert not pools


def test_the_first_bad_row_is_the_one_reported(monkeypatch):
    monkeypatch.setattr("polya._data.sources._BLOCK_CELLS", 2**12)
    x = draw(0, [2, 3], np.full(20_000, 30))
    x[[5000, 7000, 19_000], 0] = -1
    with pytest.raises(polya.CountsError, match="row 5000,"):
        polya.fit(x, workers=4)


def test_an_interrupt_stops_the_blocks_that_have_not_begun():
    begun = []

    def block(number):
        begun.append(number)
        if number == 3:
            _thread.interrupt_main()
        time.sleep(0.005)

    with pytest.raises(KeyboardInterrupt), threads(2):
        list(each(block, range(10_000)))
    assert len(begun) < 20
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("polya")]


def test_an_error_stops_a_long_block():
    begun = threading.Event()

    def block(number):
        if not number:
            begun.wait()
            raise OverflowError
        while slices(1, 1):
            begun.set()

    with pytest.raises(OverflowError), threads(2):
        list(each(block, range(2)))


def test_blocks_keep_the_callers_error_state():
    with threads(2), np.errstate(divide="ignore"):
        assert list(each(np.log, [0.0, 0.0])) == [-np.inf] * 2


@pytest.mark.parametrize("workers", [0, -1, 1.5, True, "2", 10**6])
def test_a_bad_number_of_workers(workers):
    with pytest.raises(ValueError, match="workers must be a whole number"):
        polya.fit(SMALL, workers=workers)


@given(st.integers(0, 50), st.integers(0, 60))
def test_slices_cover_every_position_once(count, size):
    parts = slices(count, size)
    assert parts
    assert [k for part in parts for k in range(part.start, part.stop)] == list(range(count))


@pytest.mark.parametrize("shape", [(9001, 7, 5), (7, 9001, 5), (7, 5, 9001), (1, 20_000, 1), (200, 200, 200)])
@pytest.mark.parametrize("order", "CF")
def test_thin_products(shape, order):
    rng = np.random.default_rng(0)
    a, b = (np.asarray(rng.random(part), order=order) for part in (shape[:2], shape[1:]))
    assert_allclose(thin_product(a, b), a @ b, rtol=1e-12)
