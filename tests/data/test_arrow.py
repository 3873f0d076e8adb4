"""Polars and Arrow data give what the same data give in pandas."""

import datetime
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import stats

import polya
from tests.tables import SMALL, SMALL_ALPHA, draw, small

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
COUNTS = ["a", "b", "c"]


def in_chunks(frame):
    return pa.Table.from_batches(pa.table(frame).to_batches(7))


def batch(frame):
    return pa.RecordBatch.from_pandas(frame)


@pytest.fixture(params=[pa.table, in_chunks, batch, pl.from_pandas])
def convert(request):
    return request.param


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(draw(rng, [1, 2, 4], rng.integers(5, 60, 48)), columns=COUNTS)
    site, arm = rng.choice(list("zyx"), 48), pd.Categorical(["treated", "control"] * 24)
    return table.assign(w=rng.integers(1, 4, 48), x=rng.normal(size=48), site=site, arm=arm)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "Int64"])
def test_counts_beside_other_columns_and_a_row_of_nulls(convert, dtype):
    table = (
        small().astype(dtype).assign(name="x", kind=pd.Categorical(["1"] * 6), day=datetime.date(2020, 1, 1), ok=True)
    )
    assert_allclose(polya.fit(convert(table)).alpha, SMALL_ALPHA, rtol=1e-9)
    blank = table.assign(empty=None).reindex(range(-1, 6)).reset_index(drop=True)
    assert str(polya.fit(convert(blank))) == str(polya.fit(blank))


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="This Polars has no 128-bit integers.")
def test_integers_of_128_bits():
    table = pl.from_pandas(small()).cast(pl.Int128)
    assert_allclose(polya.fit(table).alpha, SMALL_ALPHA, rtol=1e-9)
    hashed = table.with_columns(key=pl.Series([2**100, 2**100 + 1] * 3, dtype=pl.Int128))
    assert polya.fit_by(hashed, "key", table.columns).nobs.tolist() == [3, 3]


@pytest.mark.parametrize("by", ["day", ["day", "arm"]])
def test_dates_find_their_groups_in_another_kind_of_table(frame, convert, by):
    dated = frame.assign(day=[datetime.date(2020, 1, 1), datetime.date(2020, 2, 1), None] * 16)
    expected = polya.shrink(dated, COUNTS, by=by)
    for fitted, scored in [(dated, convert(dated)), (convert(dated), dated)]:
        assert_frame_equal(polya.shrink(scored, prior=polya.fit_by(fitted, by, COUNTS)), expected, rtol=1e-9)


def test_nan_is_missing_as_null_is():
    table = pl.DataFrame({"x": [np.nan, 1, 4], "y": [np.nan, 3, 0], "none": [np.nan] * 3})
    assert polya.fit(table).nobs == polya.fit(table, successes="x", trials=5).nobs == 2


def test_errors_name_the_place(convert):
    with pytest.raises(polya.CountsError, match="'fir', row 0, is missing"):
        polya.fit(convert(small().astype("Int64").replace({"fir": {0: pd.NA}})))
    with pytest.raises(polya.CountsError, match="'fir' is text that holds mostly numbers; row 0"):
        polya.fit(convert(small().astype({"fir": str})))
    with pytest.raises(polya.CountsError, match="'tag' counts up by one"):
        polya.fit(convert(small().assign(tag=range(6))))
    with pytest.raises(polya.CountsError, match=r"iter\(frames\)"):
        polya.fit([convert(small())])


@pytest.mark.parametrize(
    "call",
    [
        lambda t: polya.fit(t, COUNTS, weights="w").tidy(),
        lambda t: polya.fit(t, successes=t["a"], failures=t["b"], weights=t["w"]).outliers(t, columns=["a", "b"]),
        lambda t: polya.fit_by(t, ["site", "arm"], COUNTS).alpha.reset_index().astype({"arm": str}),
        lambda t: polya.fit_by(t, "w", COUNTS).to_frame(),
        lambda t: polya.fit_by(t, t["site"], COUNTS).alpha.rename_axis(None),
        lambda t: polya.shrink(t, COUNTS),
        lambda t: polya.shrink(t, COUNTS, by=["site", "arm"]),
        lambda t: polya.shrink(t, prior={"b": 1, "a": 2}),
        lambda t: polya.shrink(t, proportions={"b": 0.4, "a": 0.6}, by="site"),
        lambda t: polya.compare(t, "arm", COUNTS).categories,
        lambda t: polya.compare_by(t, "site", t["arm"], COUNTS),
        lambda t: polya.regress(t, "~ x + site + arm + np.log(w)", COUNTS).predict(t),
        lambda t: polya.regress(t, "~ arm + C(w)", COUNTS).tidy(),
    ],
)
def test_the_same_as_pandas(frame, convert, call):
    assert_frame_equal(call(convert(frame)), call(frame), rtol=1e-9)


@pytest.mark.parametrize("convert", [pa.table, pl.from_pandas])
def test_a_column_given_as_weights_is_no_category(frame, convert):
    table = convert(frame[[*COUNTS, "w"]])
    assert_series_equal(polya.fit(table, weights=table["w"]).alpha, polya.fit(frame, COUNTS, weights="w").alpha)


@pytest.mark.parametrize("column", [pa.array, pl.Series, lambda values: pa.chunked_array([values[:5], values[5:]])])
def test_columns_go_by_position(frame, column):
    table = frame[::-1]
    got = polya.fit_by(table, column(list(table["site"])), column(COUNTS[:2]), weights=column(list(table["w"])))
    assert_allclose(got.alpha, polya.fit_by(table, "site", COUNTS[:2], weights="w").alpha)


def test_an_index_is_restored_and_never_invented(frame):
    table = frame.set_index("site")
    assert_frame_equal(polya.shrink(pa.table(table), COUNTS), polya.shrink(table, COUNTS))
    with pytest.raises(polya.CountsError, match="the table has no index"):
        polya.fit(pl.from_pandas(frame[::-1]), COUNTS, weights=frame["w"][::-1])


def test_keys_with_nulls(convert):
    keys = {"text": ["q", None, "p"] * 2, "big": pd.array([2**60 + 1, None, 2**60] * 2)}
    table = convert(small().assign(**keys, kind=pd.Categorical(keys["text"])))
    for key, first in (("text", "p"), ("kind", "p"), ("big", 2**60)):
        fits = polya.fit_by(table, key, list(small()))
        assert (len(fits), fits.rho.index[0]) == (3, first)
        assert fits[None].loglik == pytest.approx(polya.fit(SMALL[1::3]).loglik)


def test_the_order_of_categories():
    table, keys = pl.from_pandas(small()), ["z", "b"] * 3
    assert list(polya.fit_by(table, pl.Series(keys, dtype=pl.Categorical))) == ["b", "z"]
    assert list(polya.fit_by(table, pl.Series(keys, dtype=pl.Enum(["z", "q", "b"])))) == ["z", "b"]
    assert list(polya.fit_by(table, pa.array(keys).dictionary_encode())) == ["b", "z"]
    assert list(polya.fit_by(table, pa.DictionaryArray.from_arrays([1, 0] * 3, ["z", "b"], ordered=True))) == ["z", "b"]


@pytest.mark.parametrize("step", [1, -1])
def test_the_order_of_the_rows_picks_no_reference(frame, step):
    table = frame[[*COUNTS, "arm"]].astype({"arm": str})
    rows = pa.Table.from_pandas(table[::step], preserve_index=False)
    encoded = rows.set_column(3, "arm", rows["arm"].dictionary_encode())
    assert_allclose(polya.compare(encoded, "arm").effects["effect"], polya.compare(table, "arm").effects["effect"])
    assert_frame_equal(polya.regress(encoded, "~ arm", COUNTS).coef, polya.regress(table, "~ arm", COUNTS).coef)


KEYS = ["q", None, "p", "p", "q", None]
ODD_KEYS = {
    "views": pa.array(KEYS, pa.string_view()),
    "runs": pa.RunEndEncodedArray.from_arrays([1, 2, 4, 5, 6], ["q", None, "p", "q", None]),
    "encoded nulls": pa.array(KEYS).dictionary_encode("encode"),
    "repeats": pa.DictionaryArray.from_arrays([0, None, 1, 1, 2, None], ["q", "p", "q"]),
    "two dictionaries": pa.chunked_array([pa.array(part).dictionary_encode("encode") for part in (KEYS[:2], KEYS[2:])]),
}


@pytest.mark.parametrize("name", ODD_KEYS)
@pytest.mark.parametrize("backed", [False, True])
def test_keys_in_every_encoding(name, backed):
    table = pa.table(small()).append_column("key", ODD_KEYS[name])
    table = table.to_pandas(types_mapper=pd.ArrowDtype) if backed else table
    assert_allclose(polya.fit(table).alpha, SMALL_ALPHA, rtol=1e-9)
    fits = polya.fit_by(table, "key")
    assert list(fits)[:2] == ["p", "q"]
    assert_allclose(fits.alpha, polya.fit_by(small().assign(key=KEYS), "key").alpha)


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [(["a"], None), ([1, 2], None), ({"a": "b"}, None), (["a"], pl.List(pl.Categorical)), (["a"], pl.Array(str, 1))],
)
def test_lists_beside_the_counts(cell, dtype):
    table = pl.from_pandas(small()).with_columns(tags=pl.Series([cell] * 6, dtype=dtype))
    for data in (table, table.iter_slices(2)):
        assert_allclose(polya.fit(data).alpha, SMALL_ALPHA, rtol=1e-9)
    with pytest.raises(polya.CountsError, match="'tags' holds lists"):
        polya.fit(table, ["oak", "tags"])


@pytest.mark.parametrize(
    "wrap", [pa.table, pa.record_batch, pl.DataFrame, lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype)]
)
@pytest.mark.parametrize("size", [12, 1200])
def test_chunks_that_wrap_one_refilled_buffer(frame, wrap, size):
    table = frame[[*COUNTS, "w"]].sample(3 * size, replace=True, random_state=0)

    def refilled(buffer):
        for rows in np.split(table.to_numpy(), 3):
            buffer[:] = rows.T
            yield wrap(dict(zip(table, buffer, strict=True)))

    fits, wanted = polya.fit_by(refilled(np.zeros((4, size), int)), "w"), polya.fit_by(table, "w")
    assert list(fits) == list(wanted)
    assert_allclose(fits.alpha, wanted.alpha)
    assert_frame_equal(fits[1].tidy(), wanted[1].tidy())


@pytest.mark.parametrize("by", ["gaps", ["gaps", "arm"]])
def test_arrow_dictionaries_in_a_pandas_frame(frame, by):
    table = frame.assign(gaps=frame["site"].where(frame["w"] > 1).astype("category"))
    backed = pa.table(table).to_pandas(types_mapper=pd.ArrowDtype)
    wanted = polya.fit_by(table, by, COUNTS).alpha
    assert_frame_equal(polya.fit_by(backed, by, COUNTS).alpha, wanted)
    assert_allclose(polya.fit_by(backed, backed["gaps"], COUNTS).rho, polya.fit_by(table, "gaps", COUNTS).rho)


@pytest.mark.parametrize(
    "stream",
    [
        lambda frame: iter(pa.table(frame).to_batches(10)),
        lambda frame: pa.table(frame).to_reader(10),
        lambda frame: pl.from_pandas(frame).iter_slices(10),
    ],
)
def test_streams(frame, stream):
    table = frame.drop(columns=["x", "w"])
    wanted = polya.fit_by(table, "arm", weights=frame["w"]).alpha
    for weights in (frame["w"], pa.array(frame["w"]), pl.Series(frame["w"])):
        got = polya.fit_by(stream(table), "arm", weights=weights).alpha
        assert list(got.index) == list(wanted.index)
        assert_allclose(got, wanted, rtol=1e-9)
    with pytest.raises(polya.CountsError, match=r"piece 2 .*'a', row 25, holds -1"):
        polya.fit(stream(table.assign(a=table["a"].mask(table.index == 25, -1))))


def test_a_distribution_matches_columns_by_label(convert):
    law = polya.DirichletMultinomial(np.sum(SMALL, axis=1), {"oak": 3, "fir": 2, "pine": 1})
    wanted = [stats.dirichlet_multinomial.logpmf(row, [1, 2, 3], sum(row)) for row in SMALL]
    assert_allclose(law.logpmf(convert(small())), wanted)


def test_what_is_no_table_yet():
    with pytest.raises(TypeError, match="collect"):
        polya.fit(pl.from_pandas(small()).lazy())
    with pytest.raises(polya.CountsError, match="rows by categories"):
        polya.fit(pl.Series([1, 2]))


def test_the_missing_extra_is_named(monkeypatch):
    table = pl.DataFrame({"a": [1, 2], "b": [3, 1]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="'arrow' extra"):
        polya.fit(table)


def test_a_fit_copies_no_column():
    """In a process of its own, since Arrow's peak cannot be reset. Each column is 32 MB, in uneven chunks.

    Each further thread would hold blocks of its own.
    """
    code = """
import tracemalloc, numpy as np, polars as pl, pyarrow as pa, polya
from polya._data.tables import as_table
values = np.random.default_rng(0).integers(0, 9, (3, 4_000_000))
table = pa.table({name: pa.chunked_array(np.array_split(v, k)) for name, v, k in zip("abc", values, (3, 7, 50))})
frame = pl.DataFrame([pl.from_arrow(table[name], rechunk=False).alias(name) for name in "abc"])
assert np.shares_memory(as_table(frame).data["b"].array.__arrow_array__().chunk(0).to_numpy(), values)
polya.fit(frame[:99])
tracemalloc.start()
polya.fit(table, workers=1), polya.fit(frame, workers=1)
polya.fit(frame, successes="a", failures=frame["b"], workers=1)
print(max(tracemalloc.get_traced_memory()[1], pa.default_memory_pool().max_memory()))
"""
    peak = subprocess.check_output([sys.executable, "-c", code], cwd=Path(polya.__file__).parents[1])
    assert int(peak) < 24e6
