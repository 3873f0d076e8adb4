"""Many groups, sparse tables, and data read in pieces."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

import polya
from tests.benchmarks.harness import Race, best_time, figure
from tests.benchmarks.peers import scipy_recipe
from tests.generators import sites, table
from tests.memory import peak_memory

LOOPED = 400


def fit_sites(frame):
    fits = frame.polya.fit_by("site", successes="hits", trials="n")
    return fits.rho, fits.alpha, fits.status


def same_rho(ours, theirs):
    """The recipe stops at an arbitrary large alpha where rho is 0."""
    np.testing.assert_allclose(ours[0][: len(theirs)], 1 / (1 + np.sum(theirs, axis=1)), atol=1e-3)


def group_rows():
    for rows, goal in ((40, 30), (6, 100)):
        frame = sites(25_000, rows)
        first = frame[frame["site"] < LOOPED].groupby("site")
        tables = [np.c_[part["hits"], part["n"] - part["hits"]] for _, part in first]
        loop = partial(lambda tables: [scipy_recipe(counts) for counts in tables], tables)
        name = f"25,000 groups of {rows} rows"
        yield Race(name, partial(fit_sites, frame), "SciPy recipe, looped", loop, goal, same_rho, LOOPED / 25_000)
    many, fewer = sites(1_000_000, 6), sites(100_000, 6)
    ratio = best_time(lambda: fit_sites(many), 10)[0] / best_time(lambda: fit_sites(fewer), 3)[0] / 10
    yield figure("1,000,000 groups of 6 rows: time a group, over that at 100,000", f"{ratio:.2f}", "within 1.3")
    memory = peak_memory(lambda: many.polya.fit_by("site", successes="hits", trials="n").to_frame())
    yield figure("1,000,000 groups, with `to_frame()`: memory", f"{memory:,.0f} MiB", "under 2 GiB")


def sparse_rows():
    rng = np.random.default_rng(0)
    zipf = 1 / np.arange(20, 50_020)
    places = np.repeat(np.arange(100_000), 62), rng.choice(50_000, 6_200_000, p=zipf / zipf.sum())
    words = sparse.csr_array((rng.geometric(0.6, 6_200_000), places))
    yield Race(
        f"100,000 × 50,000 sparse, {words.nnz / 1e6:.1f} million entries",
        lambda: polya.fit(words).alpha,
        "row and column sums",
        lambda: (words.sum(axis=0), words.sum(axis=1)),
        1 / 8,
        None,
    )


def arrow_rows():
    frame = table(10_000_000, 5).rename(columns=str)
    whole = pa.table(frame)
    chunked = pa.Table.from_batches(whole.to_batches(2**16))
    forms = {
        "Arrow": whole,
        "Arrow in 153 chunks": chunked,
        "Polars": pl.from_arrow(whole),
        "Polars in 153 chunks": pl.from_arrow(chunked, rechunk=False),
    }

    def alpha(data):
        return polya.fit(data).alpha

    for name, data in forms.items():
        ours, theirs = partial(alpha, data), partial(alpha, frame)
        yield Race(f"10,000,000 × 5 from {name}", ours, "from pandas", theirs, 1 / 1.3, np.testing.assert_allclose)


def parquet_rows():
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / f"part.{number}.parquet" for number in range(50)]
        piece = table(2_000_000, 5)
        wanted = piece.polya.fit().alpha
        for file in files:
            piece.to_parquet(file)

        def chunks():
            return (pq.read_table(file).to_pandas() for file in files)

        def fit(data):
            np.testing.assert_allclose(polya.fit(data).alpha, wanted, rtol=1e-9)

        name = "100 million rows of Parquet"
        yield Race(
            f"{name}, a file at a time",
            lambda: fit(chunks()),
            "reading them",
            lambda: sum(map(len, chunks())),
            1 / 1.5,
            None,
        )

        def batches():
            return (batch for file in files for batch in pq.ParquetFile(file).iter_batches(2**18))

        yield Race(
            f"{name}, by `iter_batches`",
            lambda: fit(batches()),
            "reading them",
            lambda: sum(map(len, batches())),
            1 / 1.5,
            None,
        )
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
            Client(cluster),
        ):
            frame = dd.read_parquet(folder)
            yield Race(
                f"{name}, by Dask",
                lambda: fit(frame),
                "reading them",
                frame.map_partitions(len).compute,
                1 / 1.5,
                None,
            )


def rows():
    yield from group_rows()
    yield from sparse_rows()
    yield from arrow_rows()
    yield from parquet_rows()
