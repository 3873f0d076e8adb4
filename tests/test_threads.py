import _thread
import os
import subprocess
import sys
import threading
import time
from concurrent import futures
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import dirichlet_multinomial

import polya
from polya._blocks import each, slices, threads
from polya._numerics.products import thin_product
from tests.generators import table
from tests.jobs import JOBS
from tests.tables import SMALL, draw

# Large enough for each job to have several blocks.
SIZES = {
    "`fit`": 0.025,
    "`fit_by`": 0.2,
    "`shrink(by=)`": 0.2,
    "`compare`": 0.3,
    "`compare_by`": 0.1,
    "`regress`": 0.2,
    "`regress_features`": 0.1,
    "`fit_mixture`": 0.03,
    "`sf`": 0.3,
    "`outliers`": 0.7,
    "`Posterior.interval`": 0.1,
}


def idents(count=8):
    return set(each(lambda _: threading.get_ident(), range(count)))


@pytest.fixture
def pools(monkeypatch):
    """The size of each pool that is started."""
    started, executor = [], futures.ThreadPoolExecutor
    monkeypatch.setattr(futures, "ThreadPoolExecutor", lambda size, name: started.append(size) or executor(size, name))
    return started


@pytest.mark.parametrize("name", JOBS)
def test_threads_change_no_bit(name, pools):
    job = JOBS[name](SIZES[name])
    alone = job(1)
    assert not pools
    assert_array_equal(job(3), alone)
    assert set(pools) == {3}


def test_threads_change_no_bit_of_an_efficiency_study(pools):
    alone, shared = (polya.efficiency_study([2, 6], 900, 500, replicates=2200, rng=0, workers=k) for k in (1, 3))
    pd.testing.assert_frame_equal(shared, alone, check_exact=True)
    assert pools == [3]


def test_threads_change_no_bit_of_the_pairs(pools):
    data = table(40_000, 30).assign(arm=np.arange(40_000) % 2)
    models = (polya.regress(data, "~ C(arm)", list(data)[:30], rho=0.1, workers=1) for _ in range(2))
    alone, shared = (model.pairwise("arm", workers=k) for model, k in zip(models, (1, 3), strict=True))
    pd.testing.assert_frame_equal(shared, alone, check_exact=True)
    assert pools == [3]


@pytest.mark.parametrize(
    "call",
    [
        lambda data, **counts: polya.fit(data, **counts).alpha,
        lambda data, **counts: polya.compare(data, "arm", **counts).categories,
        lambda data, **counts: polya.regress(data, "~ arm", **counts).coef,
    ],
    ids=["fit", "compare", "regress"],
)
def test_rows_in_many_blocks_count_as_weighted_rows_in_one(call):
    short = table(100, 4).assign(arm=np.arange(100) % 2)
    columns = list(short)[:4]
    repeated = call(short.iloc[np.arange(200_000) % 100], columns=columns)
    assert_allclose(repeated, call(short, columns=columns, weights=np.full(100, 2000)), rtol=1e-6, atol=1e-9)


def test_a_site_has_the_same_answer_in_any_block():
    short = table(600, 4)
    long = short.iloc[np.arange(90_000) % 600]

    def answers(data):
        row = np.arange(len(data))
        tests = polya.compare_by(data, row // 6, row % 2, rho="own")
        return np.c_[polya.fit_by(data, row // 6).alpha, tests["pvalue"]]

    assert_allclose(answers(long), np.tile(answers(short), (150, 1)), rtol=1e-6)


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


def test_a_long_mixture_does_not_depend_on_threads():
    x = np.vstack([draw(0, np.resize(alpha, 20), np.full(15_000, 200)) for alpha in ([2, 8], [8, 2])])
    one, three = (polya.fit_mixture(x, 2, rng=0, workers=workers) for workers in (1, 3))
    assert_array_equal(one.alpha, three.alpha)
    terms = [dirichlet_multinomial.logpmf(x, alpha, 200) for alpha in one.alpha.to_numpy()]
    assert one.loglik == pytest.approx(logsumexp(terms, axis=0, b=one.weights.to_numpy()[:, None]).sum(), abs=1e-4)


def test_small_jobs_start_no_thread(pools):
    for name, make in JOBS.items():
        if "mixture" not in name:
            make(0.002)(4)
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
def test_dask_data_get_no_threads_of_ours(scheduler, request):
    import dask
    import dask.dataframe as dd

    # Dask's first computation sets up executors of its own, so ours are counted only afterwards.
    dask.compute(dask.delayed(int)())
    pools = request.getfixturevalue("pools")
    frame = pd.DataFrame(draw(0, [2, 3], np.full(600_000, 30)), columns=["a", "b"])
    with dask.config.set(scheduler=scheduler):
        assert polya.fit(dd.from_pandas(frame, npartitions=2), workers=2).nobs == len(frame)
    assert not pools
    # In memory, a table as long as one partition does get them.
    polya.fit(frame[: len(frame) // 2], workers=2)
    assert pools == [2]


def test_the_first_bad_row_is_the_one_reported(pools):
    x = np.ones((1_000_000, 2), int)
    x[[500_000, 530_000, 990_000], 0] = -1
    with pytest.raises(polya.CountsError, match="row 500000,"):
        polya.fit(x, workers=4)
    assert pools == [4]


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


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "PYTHON_CPU_COUNT"])
@pytest.mark.parametrize(("limit", "started"), [("1", []), ("3,1", [3]), ("64", [8]), ("default", [8]), ("0", [8])])
def test_the_environment_limits_the_default(name, limit, started, monkeypatch, pools):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(os, "environ", {name: limit})
    for workers in (None, 2):
        with threads(workers):
            idents()
    assert pools == [*started, 2]


@pytest.mark.parametrize("before", ["", "report()"])
def test_a_large_fit_at_exit(before):
    code = f"""
import atexit, numpy as np, polya
def report():
    print(int(polya.fit(np.tile([[1, 5], [4, 2]], (300_000, 1)), workers=2).nobs))
atexit.register(report)
{before}
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(polya.__file__).parents[1], capture_output=True)
    assert (done.stdout.split(), done.stderr) == ([b"600000"] * (1 + bool(before)), b"")
