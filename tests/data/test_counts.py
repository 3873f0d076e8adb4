import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import polya
from tests.tables import REAL_TABLES, SMALL, SMALL_ALPHA, SMALL_LOGLIK, draw, real_table, small

DTYPES = "int8 uint8 uint64 float16 float32 float64 Int64 UInt8 Float64 int32[pyarrow] float64[pyarrow] object".split()  # noqa: SIM905


def assert_is_small(fit):
    assert_allclose(fit.alpha, SMALL_ALPHA, rtol=1e-9)
    assert (fit.loglik, fit.nobs) == (pytest.approx(SMALL_LOGLIK, rel=1e-11), 6)


def with_value(value, dtype=object):
    table = small().set_axis(list("uvwxyz")).astype(dtype)
    table.loc["x", "fir"] = value
    return table


@pytest.mark.parametrize("dtype", [*DTYPES, "Sparse[int]", pd.SparseDtype(float, 0), pd.SparseDtype(int, 5)])
def test_every_numeric_type(dtype):
    table = small().astype(dtype)
    before = table.copy()
    assert_is_small(table.polya.fit())
    assert_is_small(small().astype({"fir": dtype}).polya.fit())
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize("dtype", ["float64", "Int64", "int32[pyarrow]", "object", "Sparse[float]"])
def test_rows_that_are_all_missing_or_all_zero_add_nothing(dtype):
    table = small().reindex([9, *range(6), 7, 8])
    table.loc[7] = 0
    assert_is_small(table.astype(dtype).polya.fit())


@pytest.mark.parametrize(
    "data",
    [
        SMALL,
        np.asfortranarray(SMALL),
        np.array(SMALL, ">i4"),
        np.array(SMALL, object),
        np.ma.masked_equal([*SMALL, (-1, -1, -1)], -1),
        small().to_records(index=False),
        small().map(Decimal),
        small().set_axis(pd.MultiIndex.from_product([["tree"], [1, 2, 3]]), axis=1),
        small().set_axis([None, 1.5, ("a", 1)], axis=1).set_axis([0] * 6),
    ],
)
def test_other_containers_and_labels(data):
    assert_is_small(polya.fit(data))


def test_small_integers_do_not_overflow():
    rows = np.array([(100, 120), (127, 30), (5, 127), (90, 90)])
    assert_allclose(polya.fit(rows.astype(np.int8)).alpha, polya.fit(rows).alpha, rtol=0)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (with_value(-1, int), "Column 'fir', row 'x', holds -1, which is negative"),
        (with_value(-1, "Int64"), "Column 'fir', row 'x', holds -1"),
        (with_value(2.5, float), "Column 'fir', row 'x', holds 2.5, which is not a whole number"),
        (with_value(Decimal("2.00000000000000000001")), "'fir', row 'x'.*not a whole number"),
        (with_value(np.inf, float), "'fir', row 'x', holds inf, which is infinite"),
        (with_value(np.nan, float), r"'fir', row 'x', is missing.*fillna\(0\)"),
        (with_value(pd.NA, "Int64"), "'fir', row 'x', is missing"),
        (with_value(None), "'fir', row 'x', is missing"),
        (with_value(2**53, int), "Row 'x' has a total of 9,007,199,254,740,997"),
        (with_value(2**64 - 1, "uint64"), r"'fir', row 'x'.*over 2\*\*53"),
        (with_value(10**30), r"'fir', row 'x'.*over 2\*\*53"),
        (with_value("1,033"), "'fir' is text that holds mostly numbers; row 'x' has '1,033'"),
        (small().astype({"fir": str}), "'fir' is text that holds mostly numbers"),
        (small().assign(elm=["-", "-", "3", "-", "-", "-"]), "'elm' is text that holds mostly numbers"),
        (small().div(small().sum(axis=1), axis=0), "not proportions"),
        (small().set_axis(["a", "b", "a"], axis=1), "2 columns have the label 'a'"),
        (small()[["pine"]].assign(site="x"), "At least two columns.*only 'pine'.*'site'"),
        (small() * 0, "no counts"),
        (small().iloc[:0], "no counts"),
        (pd.DataFrame(), "no counts"),
        (np.full((2, 3000), 2**53), "total of"),
        ([[1, 2], [3]], "differ in length"),
        ([[1, 2], [3, "x"]], "'x' in row 1"),
        ([3, 1, 4], "rows by categories"),
        (sparse.csr_array([[1, 0], [0, -2]]), "Column 1, row 1, holds -2"),
    ],
)
def test_bad_counts_are_named(table, message):
    with pytest.raises(polya.CountsError, match=message):
        polya.fit(table)


def test_the_first_bad_row_is_named_far_down_a_long_table():
    table = pd.DataFrame(draw(0, [1, 1], np.full(200_000, 9)), columns=["a", "b"])
    table.loc[150_000, "b"] = table.loc[150_001, "a"] = -4
    with pytest.raises(polya.CountsError, match="'b', row 150000,"):
        table.polya.fit()


@pytest.mark.parametrize("blank_lines", [0, 2])
def test_a_last_row_of_sums_is_refused(blank_lines):
    table = pd.concat([small(), small().sum().to_frame("Total").T])
    with pytest.raises(polya.CountsError, match="'Total', is the sum of all the rows above"):
        table.reindex([*table.index, *"xy"[:blank_lines]]).polya.fit(list(table))
    assert table.iloc[::-1].polya.fit().nobs == 7
    assert pd.DataFrame([(1, 2), (2, 1), (3, 3)]).polya.fit().nobs == 3


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"all": small().sum(axis=1)}, "'all' is the sum of the other columns"),
        ({"total": small().sum(axis=1)}, "'total' is the sum"),
        ({"tag": range(101, 107)}, "'tag' counts up by one"),
        ({"batch": 7}, "'batch' holds 7 in every row"),
        (
            {"id": [5, 3, 8, 1, 9, 2], "all": small().sum(axis=1)},
            "'id' is named like an identifier.*'all' is the sum",
        ),
        *(
            ({name: [5, 3, 8, 1, 9, 2]}, "identifier")
            for name in ("Sample_ID", "index", "Unnamed: 0", " Year", "playerID")
        ),
    ],
)
def test_stray_columns_are_refused_with_the_call_that_settles_it(extra, cause):
    table = small().assign(**extra)
    with pytest.raises(polya.CountsError, match=rf"{cause}.*columns=\['pine', 'fir', 'oak'\]"):
        table.polya.fit()
    assert_is_small(table.polya.fit(["pine", "fir", "oak"]))
    assert len(table.polya.fit(table.columns).alpha) == table.shape[1]


@pytest.mark.parametrize("name", ["n", "N", "trials", "Total", "size", "depth", "coverage", "AB"])
def test_a_column_of_trials_is_not_taken_for_failures(name):
    with pytest.raises(polya.CountsError, match=f"successes='hits', trials='{name}'"):
        pd.DataFrame({"hits": [1, 5, 0], name: [4, 5, 9]}).polya.fit()


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": [1, 2, 3], "b": [1, 0, 4], "c": [2, 2, 7]}),
        pd.DataFrame({"boys": range(13), "girls": range(12, -1, -1)}),
        pd.DataFrame({"A": [40, 31], "B": [9, 12], "AB": [4, 3], "O": [45, 50], "other": 0}),
        small().set_axis(["lipid", "squid", "ID1"], axis=1),
        pd.DataFrame({"a": [1] * 99 + [2], "b": np.arange(100) % 7}),
        pd.DataFrame({"a": [1, 2] * 5, "b": [1, 0] * 5, "c": 2}).iloc[:5],
    ],
)
def test_ordinary_tables_pass_the_checks(table):
    assert list(table.polya.fit().alpha.index) == list(table)


def test_successes_by_every_route():
    table = pd.DataFrame({"hit": [0, 2, 9, 1, 14], "miss": [12, 13, 11, 8, 11]}, index=list("abcde"))
    table["tries"] = table.sum(axis=1)
    wanted = table.polya.fit(["hit", "miss"]).alpha.to_numpy()
    for counts in (
        {"successes": "hit", "trials": "tries"},
        {"successes": "hit", "failures": "miss"},
        {"successes": table["hit"].to_numpy(), "trials": table["tries"][::-1]},
    ):
        fit = table.polya.fit(**counts)
        assert list(fit.alpha.index) == ["success", "failure"]
        assert_allclose(fit.alpha, wanted, rtol=0)
    assert_allclose(polya.fit(table.to_numpy(), successes=0, failures=1).alpha, wanted, rtol=0)


def test_a_blank_line_beside_constant_trials_adds_nothing():
    table = pd.read_csv(io.StringIO("boys,families\n0,5\n,\n3,4\n1,2\n"))
    assert table.polya.fit(successes="boys", trials=3, weights="families").nobs == 11


def test_weights_as_a_column_a_series_or_an_array():
    table = small().assign(w=[1, 0, 2.5, 1, 3, 1])
    wanted = polya.fit(SMALL, weights=table["w"].to_numpy())
    for weights in ("w", ["w"], table["w"], table["w"][::-1]):
        assert_allclose(table.polya.fit(weights=weights).alpha, wanted.alpha, rtol=0)
    assert small().polya.fit(weights=list(table["w"])).nobs == 8.5


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"columns": ["pine", "Oak "]}, "no column 'Oak '. Did you mean 'oak'"),
        ({"columns": ["pine", "pine"]}, "'pine' twice"),
        ({"columns": "pine"}, "At least two"),
        ({"columns": ["pine", "site"]}, "'site' holds 'x' in row 0"),
        ({"columns": ["pine", "fir"], "weights": "fir"}, "something else too"),
        ({"columns": ["pine", "fir"], "successes": "oak", "trials": 20}, "not both"),
        ({"successes": "pine"}, "exactly one"),
        ({"successes": "pine", "trials": 20, "failures": "oak"}, "exactly one"),
        (
            {"successes": "pine", "trials": 10},
            "'pine', row 4, holds 14 successes, but there are only 10 trials",
        ),
        ({"successes": "pine", "trials": 20.5}, "no whole number"),
        ({"successes": "pine", "trials": 50}, "could be the column with that label"),
        ({"weights": "w"}, "no column 'w'"),
        ({"weights": np.ones(5)}, "has 6 rows"),
        ({"weights": pd.Series(1, index=range(1, 7))}, "aligns by index, and it has no row 0"),
        *(
            ({"weights": np.array([1, 1, bad, 1, 1, 1])}, f"row 2, holds the weight {bad}")
            for bad in (-1, np.nan, np.inf)
        ),
        ({"weights": np.zeros(6)}, "no counts"),
    ],
)
def test_bad_arguments_are_named(counts, message):
    table = small().assign(site="x")
    table[50] = "y"
    with pytest.raises(polya.CountsError, match=message):
        table.polya.fit(**counts)


def test_new_data_are_matched_to_the_fit():
    fit = small().polya.fit()
    wanted = fit.logpmf(small())
    assert_allclose(fit.logpmf(SMALL), wanted)
    assert_allclose(fit.logpmf(sparse.csr_array(SMALL)), wanted)
    assert_allclose(fit.logpmf(small(), columns=["oak", "fir", "pine"]), wanted)
    assert_allclose(fit.logpmf(small().set_axis(list("xyz"), axis=1), columns=list("xyz")), wanted)
    assert fit.logpmf(small().iloc[:0]).empty
    with pytest.raises(polya.CountsError, match="no column 'oak'"):
        fit.logpmf(small()[["pine", "fir"]])
    with pytest.raises(polya.CountsError, match="Expected 3 columns"):
        fit.logpmf([[1, 2]])


@pytest.mark.parametrize("derive", [lambda w: w.to_numpy(), lambda w: w / 2, lambda w: w.astype(float)])
def test_values_taken_from_a_column_do_not_leave_it_a_category(derive):
    table = small().assign(w=[1, 2, 3, 1, 2, 1])
    with pytest.raises(polya.CountsError, match="weights='w'"):
        table.polya.fit(weights=derive(table["w"]))
    with pytest.raises(polya.CountsError, match="by='w'"):
        table.polya.fit_by(derive(table["w"]))


@pytest.mark.parametrize(
    "change", [lambda t: t.drop(index=7), lambda t: t[::-2], lambda t: t.sample(frac=1, random_state=0)]
)
def test_row_numbers_are_refused_after_sorting_or_filtering(change):
    table = pd.DataFrame(draw(0, [1, 2], np.arange(50, 3050)), columns=["a", "b"]).assign(site=range(3000))
    with pytest.raises(polya.CountsError, match=r"'site' .* like a row number"):
        change(table).polya.fit()


def test_names_of_several_words_and_namesakes():
    for name, cause in (("total_reads", "trials"), ("herd size", "trials"), ("Sample No", "identifier")):
        with pytest.raises(polya.CountsError, match=cause):
            pd.DataFrame({"alt": [3, 2, 5], name: [5, 4, 8]}).polya.fit()
    for names in (["AA", "AB", "BB"], ["male_total", "female_total", "other"]):
        assert len(pd.DataFrame([(30, 50, 20), (22, 44, 34)], columns=names).polya.fit().alpha) == 3


def test_true_and_false_as_labels():
    table = small().iloc[:, :2].set_axis([False, True], axis=1)
    assert table.polya.fit(successes=True, failures=False).loglik == pytest.approx(table.polya.fit().loglik)


def test_a_row_of_text_is_blamed_before_its_columns():
    with pytest.raises(polya.CountsError, match="whole row is text"):
        pd.concat([small(), pd.DataFrame("trees", ["unit"], list(small()))]).polya.fit()


def test_results_do_not_share_axes_with_the_callers_frame():
    table = small()
    fit = table.polya.fit()
    fit.cov().columns.name = fit.logpmf(table).index.name = table.polya.shrink().columns.name = "changed"
    assert (table.columns.name, table.index.name) == (None, None)
    table.columns.name = "later"
    assert fit.alpha.index.name is None


def test_named_columns_that_partly_match_are_not_relabelled():
    with pytest.raises(polya.CountsError, match="only some match"):
        small().polya.fit().logpmf(small().rename(columns={"oak": "elm"}), columns=["fir", "pine", "elm"])


def two_counts(rows):
    return pd.DataFrame(draw(1, [2, 3], np.random.default_rng(2).integers(20, 200, rows)), columns=["a", "b"])


STRAYS = {
    "position": lambda rng, rows: np.sort(rng.integers(10**4, 10**8, rows)),
    "offset": lambda rng, rows: rng.integers(1, 500, rows).cumsum(),
    "county_fips": lambda rng, rows: 1001 + 2 * (np.arange(rows) % 30) + 1000 * (np.arange(rows) // 30),
    "date": lambda rng, rows: 45_000 + np.arange(rows) // 3,
    "week": lambda rng, rows: rng.permutation(7 * np.arange(rows)),
}


@pytest.mark.parametrize("rows", [30, 2000])
@pytest.mark.parametrize("name", STRAYS)
def test_positions_codes_and_dates_are_refused_whatever_their_name(name, rows):
    table = two_counts(rows).assign(c=STRAYS[name](np.random.default_rng(0), rows))
    with pytest.raises(polya.CountsError, match=r"column 'c' .*columns=\['a', 'b'\]"):
        table.polya.fit()


@pytest.mark.parametrize("rows", [10, 40, 2000])
@pytest.mark.parametrize("alpha", [[2, 3, 5], [30, 1, 1], [200, 2, 2], [900, 1]])
@pytest.mark.parametrize("totals", [(10, 60), (900, 1100), (5000, 2_000_000)])
def test_a_table_sorted_by_a_real_count_passes(alpha, totals, rows):
    table = pd.DataFrame(draw(0, alpha, np.random.default_rng(1).integers(*totals, rows)))
    for ascending in (True, False):
        assert table.sort_values(0, ascending=ascending).polya.fit().nobs == rows


@pytest.mark.parametrize("name", REAL_TABLES)
def test_real_tables_pass_in_any_order(name):
    table, reference = real_table(name)
    counts = reference["counts"]
    if "trials" in counts:
        table = pd.DataFrame(
            {"a": table[counts["successes"]], "b": table[counts["trials"]] - table[counts["successes"]]}
        )
    table = table[counts.get("columns", ["a", "b"])]
    for label in table.sum().nlargest(3).index:
        polya.shrink(table.sort_values(label), prior=np.ones(table.shape[1]))


def test_advice_holds_no_doubtful_column():
    table = pd.DataFrame({"pos": [3000, 1200, 9100], "N": [9, 12, 30], "X": [3, 12, 4]})
    with pytest.raises(polya.CountsError, match="successes='X', trials='N'") as error:
        table.polya.fit()
    assert "'pos'" not in str(error.value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(np.random.default_rng(0).dirichlet([9, 5, 1], 40)).round(3), "not a whole number"),
        (pd.DataFrame({"a": np.linspace(0.1, 0.5, 40), "b": 0.25}), "not a whole number"),
        (with_value(22.0007, float), "round them"),
        (pd.DataFrame({"visitor": list("uuv"), "action": list("xyx")}), r"pd\.crosstab"),
    ],
)
def test_the_remedy_suits_the_table(table, message):
    with pytest.raises(polya.CountsError, match=message):
        table.polya.fit()


def test_a_groupby_is_sent_to_fit_by():
    with pytest.raises(TypeError, match="fit_by"):
        polya.fit(small().groupby([0, 1] * 3))


@pytest.mark.parametrize("rows", [8, 40, 2000])
@pytest.mark.parametrize("widest", [0, 1, 5000])
def test_a_start_and_an_end_do_not_hide_each_other(rows, widest):
    rng = np.random.default_rng(rows)
    start = np.sort(rng.integers(10**4, 10**8, rows))
    table = pd.DataFrame(rng.integers(0, 30, (rows, 2)), columns=["a", "b"])
    table = table.assign(start=start, end=start + rng.integers(min(widest, 1), widest + 1, rows))
    with pytest.raises(polya.CountsError, match=r"'start' dwarfs.*'end' dwarfs.*columns=\['a', 'b'\]"):
        polya.fit(table)


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.499, 0.499, 0.002]])
def test_two_equal_categories_may_be_sorted(shares):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.multinomial(rng.integers(10**4, 10**6, 40), shares)).add_prefix("allele")
    assert polya.fit(table.sort_values("allele0")).nobs == 40
