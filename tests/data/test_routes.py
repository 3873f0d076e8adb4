"""Sparse input, chunks and Dask all give the in-memory answer."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import polya
from tests.tables import SMALL, SMALL_ALPHA, draw, small


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(5)
    counts = pd.DataFrame(draw(rng, [0.3, 1, 4], rng.integers(0, 400, 3000)), columns=["a", "b", "c"])
    return counts.assign(w=rng.random(3000), site=rng.choice(list("pqrstu"), 3000))


def pieces(table, size):
    return (table[start : start + size] for start in range(0, len(table), size))


def assert_same(fit, wanted):
    assert_allclose(fit.alpha, wanted.alpha, rtol=1e-9)
    assert_allclose(fit.loglik, wanted.loglik, rtol=1e-10)
    assert list(fit.alpha.index) == list(wanted.alpha.index)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_sparse_formats(layout, kind):
    assert_allclose(polya.fit(kind(np.array(SMALL, float)).asformat(layout)).alpha, SMALL_ALPHA, rtol=1e-9)


@pytest.mark.parametrize("method", ["newton", "moments"])
def test_sparse_with_weights_and_groups(table, method):
    matrix, options = table[["a", "b", "c"]].to_numpy(), {"weights": table["w"].to_numpy(), "method": method}
    assert_same(polya.fit(sparse.csr_array(matrix), **options), polya.fit(matrix, **options))
    by = table["site"].to_numpy()
    assert_same(polya.fit_by(sparse.csc_array(matrix), by, **options), polya.fit_by(matrix, by, **options))


def test_explicit_zeros_and_duplicates_count_correctly_and_are_left_alone():
    data, indices, starts = np.array([100, 0, 100, 3, 7, 0, 9], np.int8), [0, 1, 0, 1, 1, 0, 0], [0, 4, 6, 7]
    matrix = sparse.csr_array((data.copy(), indices, starts))
    for form in (matrix, matrix.tocoo()):
        assert_same(polya.fit(form), polya.fit([(200, 3), (0, 7), (9, 0)]))
    assert list(matrix.data) == list(data)


def test_a_fill_value_of_nan_is_not_zero():
    table = small().replace(0, np.nan).astype("Sparse[float]")
    with pytest.raises(polya.CountsError, match=r"'fir', row 0, is missing.*fill value"):
        table.polya.fit()
    assert_allclose(table.fillna(0).polya.fit().alpha, SMALL_ALPHA, rtol=1e-9)


@pytest.mark.parametrize("rows", [30_000, 100_000])
@pytest.mark.parametrize("columns", [None, range(400)])
def test_gaps_in_a_large_sparse_frame_are_named_in_little_memory(columns, rows):
    column = np.full(rows, np.nan)
    frame = pd.DataFrame({k: pd.arrays.SparseArray(np.insert(column, k, 3)) for k in range(400)})
    tracemalloc.start()
    with pytest.raises(polya.CountsError, match="Column 1, row 0, is missing"):
        polya.fit_mixture(frame, 2, columns=columns, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26


@pytest.mark.parametrize("as_frame", [False, True])
def test_sparse_input_is_never_made_dense(as_frame):
    rng = np.random.default_rng(0)
    shape = (200_000, 1500)
    matrix = sparse.coo_array((rng.integers(1, 9, 40_000), [rng.integers(0, size, 40_000) for size in shape]), shape)
    data = pd.DataFrame.sparse.from_spmatrix(matrix) if as_frame else matrix
    tracemalloc.start()
    fit = polya.fit(data)
    total = fit.logpmf(data).sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26
    assert total == pytest.approx(fit.loglik, rel=1e-10)


@pytest.mark.parametrize("size", [47, 1200])
@pytest.mark.parametrize("method", ["newton", "moments"])
def test_chunks_match_by_label(table, size, method):
    options = {"weights": "w", "method": method}

    def shuffled():
        return (piece.iloc[:, :: -1 if i else 1] for i, piece in enumerate(pieces(table, size)))

    assert_same(polya.fit(shuffled(), **options), table.polya.fit(**options))
    assert_same(polya.fit_by(shuffled(), "site", **options), table.polya.fit_by("site", **options))


def test_chunks_of_arrays_with_arguments_by_position(table):
    matrix, weights, by = table[["a", "b", "c"]].to_numpy(), table["w"].to_numpy(), table["site"].to_numpy()
    assert_same(polya.fit_by(pieces(matrix, 700), by, weights=weights), polya.fit_by(matrix, by, weights=weights))
    with pytest.raises(polya.CountsError, match="3,001 values was given for 3,000 rows"):
        polya.fit(pieces(matrix, 700), weights=np.ones(3001))


def test_a_generator_may_reuse_its_buffer():
    def refilled(buffer):
        for row in SMALL:
            buffer[0] = row
            yield buffer

    assert_allclose(polya.fit(refilled(np.zeros((1, 3), int))).alpha, SMALL_ALPHA, rtol=1e-9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (small().assign(all=small().sum(axis=1)).to_csv(index=False), "'all' is the sum"),
        (small().to_csv(index=False) + "31,17,24\n", "is the sum of all the rows above"),
        (small().to_csv(index=False) + "1,-1,1\n", "piece 3 .*'fir', row 6, holds -1"),
        (
            small().assign(elm=[None] * 4 + [1, 2]).to_csv(index=False),
            "'elm' holds numbers here, but was empty",
        ),
        ("a,b\n", "no counts"),
    ],
)
def test_chunks_get_the_checks_of_the_whole(text, message):
    with (
        pytest.raises(polya.CountsError, match=message),
        pd.read_csv(io.StringIO(text), chunksize=2) as chunks,
    ):
        polya.fit(chunks)


def test_keys_that_change_type_between_chunks():
    def read(last):
        with pd.read_csv(io.StringIO(f"k,a,b\n1,3,4\n2,0,5\n1,6,1\n{last},2,2\n"), chunksize=2) as chunks:
            return polya.fit_by(chunks, "k")

    assert list(read("").nobs) == [2, 1, 1]
    with pytest.raises(polya.CountsError, match="dtype=str"):
        read("X")


def test_memory_does_not_grow_with_the_chunks():
    chunk = draw(0, [1, 2, 3], np.full(20_000, 300))
    tracemalloc.start()
    fit = polya.fit(chunk for _ in range(300))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.nobs == 6_000_000
    assert peak < 2**24


class TestDask:
    @pytest.fixture(scope="class")
    @classmethod
    def frame(cls, table, tmp_path_factory):
        """Partitioned Parquet, read by two worker processes."""
        distributed, dd = pytest.importorskip("distributed"), pytest.importorskip("dask.dataframe")
        folder = tmp_path_factory.mktemp("parquet")
        for number, piece in enumerate(pieces(table, 270)):
            piece.to_parquet(folder / f"part.{number}.parquet")
        options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
            yield dd.read_parquet(folder)

    @pytest.mark.parametrize(
        "counts",
        [{"weights": "w"}, {"columns": ["c", "a"], "method": "moments"}, {"successes": "a", "failures": "b"}],
    )
    def test_frames(self, frame, table, counts):
        assert_same(polya.fit(frame, **counts), table.polya.fit(**counts))
        assert_same(polya.fit_by(frame, "site", **counts), table.polya.fit_by("site", **counts))

    def test_empty_partitions_and_a_shared_rho(self, frame, table):
        late, columns = frame[frame.index.to_series() > 1000], ["a", "b", "c"]
        assert_same(polya.fit(late, weights="w"), table[1001:].polya.fit(weights="w"))
        options = {"weights": "w", "rho": "shared"}
        assert_same(polya.fit_by(frame, "site", columns, **options), table.polya.fit_by("site", columns, **options))
        with pytest.raises(polya.CountsError, match="assign"):
            polya.fit(frame, columns, weights=frame["w"])

    def test_arrays(self, frame, table):
        import dask.array as da

        matrix, by = table[["a", "b", "c"]].to_numpy(), table["site"].to_numpy(str)
        array = da.from_array(matrix, chunks=(700, 2))
        assert_same(polya.fit(array), polya.fit(matrix))
        assert_same(polya.fit_by(array, by), polya.fit_by(matrix, by))
        options = {"by": table["site"].astype("category"), "weights": da.from_array(table["w"].to_numpy(), 999)}
        assert_same(polya.fit_by(array, **options), polya.fit_by(matrix, by, weights=table["w"]))

    def test_errors_from_workers(self, frame):
        broken = frame.assign(b=frame["b"].mask(frame.index.to_series() == 2000, -1))
        for call in (
            lambda: polya.fit(broken, weights="w"),
            lambda: polya.fit_by(broken, "site", ["a", "b"]),
        ):
            with pytest.raises(polya.CountsError, match="'b', row 2000, holds -1"):
                call()
        with pytest.raises(polya.CountsError, match="no counts"):
            polya.fit(frame[frame["a"] < 0], weights="w")
        with pytest.raises(polya.CountsError, match="no column 'z'"):
            polya.fit(frame, ["a", "z"])


def test_dask_arrays_of_unknown_length_and_dask_series(table):
    frame, columns = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3), ["a", "b", "c"]
    matrix = table[columns].to_numpy()
    wanted = polya.fit_by(matrix, table["site"], weights=table["w"])
    for by in (frame["site"], frame["site"].astype("category")):
        for weights in (frame["w"], frame["w"].values):
            got = polya.fit_by(frame[columns].values, by, weights=weights)
            assert_same(got, wanted)
            assert got.rho.index.name == "site"
    with pytest.raises(polya.CountsError, match=r"compute\(\)"):
        polya.fit_by(matrix, frame["site"])
    assert_same(polya.fit(frame, (name for name in columns)), polya.fit(table, columns))


@pytest.mark.parametrize("by", ["site", ["site", "kind"]])
def test_groups_of_dask_data_with_empty_partitions(table, by):
    table = table.assign(kind=pd.Categorical(table["a"] % 2), row=np.arange(len(table)))
    frame, columns = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=5), ["a", "b", "c"]
    kept = "700 < row < 1100 or 1900 < row < 2300"
    for data, rows in [(frame.query(kept), table.query(kept)), (frame.shuffle("kind", npartitions=5), table)]:
        assert data.map_partitions(len).compute().min() == 0
        assert_same(polya.fit_by(data, by, columns, weights="w"), polya.fit_by(rows, by, columns, weights="w"))


def test_a_generator_of_columns_serves_every_chunk(table):
    assert_same(polya.fit(pieces(table, 700), iter("ab")), polya.fit(table, ["a", "b"]))


@pytest.mark.parametrize("rho", [0, 0.2, 1, np.linspace(0, 1, 10)])
def test_a_distribution_takes_a_sparse_table(rho):
    rows = np.array([*SMALL, (0, 0, 0), (0, 9, 0), (-1, 2, 3), (np.nan, 1, 0)])
    law = polya.DirichletMultinomial([12, 10, 16, 10, 21, 4, 0, 9, 5, 1], proportions=[0.5, 0.3, 0.2], rho=rho)
    assert_allclose(law.logpmf(sparse.coo_matrix(rows)), law.logpmf(rows), rtol=1e-12)
    assert_allclose(law.update(sparse.csr_array(rows[:1])).mean(), law.update(rows[:1]).mean())
