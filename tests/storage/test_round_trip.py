"""A loaded result gives what the first did, to the last digit."""

import datetime
import decimal
import enum
import json
import uuid
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings

import polya
from tests.tables import BY_STATUS, count_tables, draw

PLOTS = polya.datasets.rodents()
COUNTS = PLOTS.drop(columns="treatment")
NEW = COUNTS.iloc[:5] * 2 + 1
PAIRS = pd.DataFrame({"hit": [0, 3, 9, 1, 12, 4], "n": [10, 12, 15, 9, 20, 11], "w": [1, 2, 1, 0.5, 3, 1]})


@pytest.fixture(scope="module")
def again(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.json"

    def reload(result):
        result.save(path)
        return polya.load(path)

    return reload


def outcome(call, result):
    try:
        return call(result)
    except ValueError as error:
        return str(error)


def assert_alike(first, second, *calls):
    assert type(first) is type(second)
    for call in (str, lambda result: result._repr_html_(), *calls):
        a, b = outcome(call, first), outcome(call, second)
        if isinstance(a, pd.DataFrame | pd.Series):
            pd.testing.assert_frame_equal(pd.DataFrame(a), pd.DataFrame(b), check_exact=True)
        else:
            np.testing.assert_equal(a, b)


def of_a_fit(new):
    return (
        lambda fit: fit.tidy(confidence_level=0.9),
        lambda fit: (fit.rho_interval(), fit.loglik, fit.aic, fit.nobs, fit.status, fit.n_iter),
        lambda fit: fit.cov(),
        lambda fit: fit.crlb(),
        lambda fit: fit.logpmf(new),
        lambda fit: fit.posterior(new).mean,
        lambda fit: fit.test_overdispersion().pvalue,
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "moments"}, {"method": "map"}, {"rho": 0}, {"rho": 0.1}, {"proportions": "uniform"}],
    ids=str,
)
def test_a_fit(again, options):
    fit = polya.fit(PLOTS, **options)
    assert_alike(fit, again(again(fit)), *of_a_fit(NEW), lambda fit: fit.outliers(PLOTS))


@settings(max_examples=30)
@given(count_tables())
def test_any_small_table_and_so_every_boundary(again, table):
    fit = polya.fit(table)
    assert_alike(fit, again(fit), *of_a_fit(table))


@pytest.mark.parametrize("trials", ["n", 20, PAIRS["n"].to_numpy()], ids=["label", "number", "array"])
def test_the_choice_of_counts_is_kept(again, trials):
    fit = polya.fit(PAIRS, successes="hit", trials=trials, weights="w")
    assert_alike(fit, again(fit), *of_a_fit(PAIRS), lambda fit: fit.outliers(PAIRS.iloc[:2] + 1))


@pytest.mark.parametrize("options", [{}, {"rho": "shared"}, {"method": "map"}], ids=str)
def test_fits_by_group(again, options):
    fits = polya.fit_by(PLOTS, "treatment", **options)
    calls = (lambda fits: fits.logpmf(NEW), lambda fits: fits.posterior(PLOTS).mean, lambda fits: fits.to_frame())
    assert_alike(fits, again(fits), *calls)
    own = PLOTS[PLOTS["treatment"] == "Control"]
    assert_alike(fits["Control"], again(fits["Control"]), *of_a_fit(NEW), lambda fit: fit.outliers(own))


@pytest.mark.parametrize("width", [2, 3, 8])
@pytest.mark.parametrize("options", [{}, {"rho": "shared"}, {"rho": 0.1}, {"proportions": "uniform"}], ids=str)
def test_a_loaded_group_has_the_intervals_that_it_had(again, width, options):
    fits = polya.fit_by(PLOTS, "treatment", COUNTS.columns[:width], **options)
    loaded = again(again(fits))
    pd.testing.assert_frame_equal(loaded.tidy(), fits.tidy(), check_exact=True)
    for key in fits:
        for group in (loaded[key], again(loaded[key])):
            pd.testing.assert_frame_equal(group.tidy(), fits[key].tidy(), check_exact=True)
            np.testing.assert_equal(group.rho_interval(), fits[key].rho_interval())


def test_loaded_groups_of_every_status_and_a_sampled_one(again):
    tables = [*map(np.array, BY_STATUS.values()), np.zeros((2, 3)), [[1, 2, 3]], draw(0, [1, 2, 3], np.full(40_000, 9))]
    fits = polya.fit_by(np.vstack(tables), np.repeat(np.arange(len(tables)), list(map(len, tables))))
    for key, group in again(fits).items():
        pd.testing.assert_frame_equal(group.tidy(), fits[key].tidy(), check_exact=True)


def test_a_loaded_group_refuses_what_needs_rows(again):
    group = again(polya.fit_by(PLOTS, "treatment"))["Control"]
    for call in (lambda: group.cov("robust"), lambda: group.outliers(NEW)):
        with pytest.raises(ValueError, match="needs the fitted rows"):
            call()


def test_a_mixture(again):
    mixture = polya.fit_mixture(PLOTS, 2, rng=0)
    calls = (
        lambda m: m.predict_proba(NEW),
        type(mixture).tidy,
        lambda m: m.logpmf(NEW),
        lambda m: m.posterior(NEW).mean,
    )
    assert_alike(mixture, again(mixture), *calls)


DAYS = pd.to_datetime(
    ["2020-01-01 00:00:00.000000001", "2020-07-01 00:00:00.000000000", "2021-01-01 12:00:00.000000000"]
)
PARIS = ZoneInfo("Europe/Paris")
# The last two both read 02:30, as the clocks go back.
CHANGE = pd.to_datetime(["2021-01-01 00:00", "2021-10-31 00:30", "2021-10-31 01:30"], utc=True).tz_convert(PARIS)
LABELS = {
    "Arrow text": pd.Index(list("abc"), dtype=pd.ArrowDtype(pa.string())),
    "long Arrow text": pd.Index(list("abc"), dtype=pd.ArrowDtype(pa.large_string())),
    "text stored by Arrow": pd.Index(list("abc"), dtype="string[pyarrow]"),
    "text stored by Python": pd.Index(list("abc"), dtype="string[python]"),
    "Arrow decimals": pd.Index(map(decimal.Decimal, ["1.10", "2.25", "3"]), dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
    "Arrow dates": pd.Index(DAYS.date, dtype=pd.ArrowDtype(pa.date32())),
    "Arrow times": pd.Index(CHANGE, dtype=pd.ArrowDtype(pa.timestamp("us", "Europe/Paris"))),
    "range": pd.RangeIndex(2, 8, 2, name="n"),
    "integers": pd.Index([2**62, -1, 7]),
    "small integers": pd.Index([1, 2, 3], dtype="uint8"),
    "floats": pd.Index([0.1, np.inf, np.nan]),
    "text": pd.Index(["1", "<é>\n", "NaN"], name=("a", 1)),
    "text with a gap": pd.Index(["a", "b", np.nan]),
    "nullable": pd.Index([1, 2, pd.NA], dtype="Int64"),
    "nullable text": pd.Index(["a", "b", pd.NA], dtype="string"),
    "mixed": pd.Index([1, "1", (1, ("a", 2.5))]),
    "rare types": pd.Index([b"\xff", decimal.Decimal("1.10"), uuid.UUID(int=5)]),
    "dates": pd.Index([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
    "times": DAYS,
    "seconds with a gap": pd.DatetimeIndex(["1500-01-01", "2020-01-02", None], dtype="datetime64[s]"),
    "a time zone": DAYS.tz_localize("Europe/London"),
    "lengths of time": pd.to_timedelta([-1, 10**15 + 1, None]),
    "periods": pd.period_range("2020-01", periods=3, freq="M"),
    "intervals": pd.interval_range(0.0, 1.0, 3),
    "categories": pd.CategoricalIndex(["b", "a", "c"], list("dcba"), ordered=True),
    "cut": pd.CategoricalIndex(pd.cut([1, 5, 9], 3)),
    "levels": pd.MultiIndex.from_arrays([["x", "x", "y"], DAYS], names=["site", None]),
}


def assert_same_labels(first, second):
    pd.testing.assert_index_equal(first, second, exact=True)
    assert list(map(type, first)) == list(map(type, second))


@pytest.mark.parametrize("name", LABELS)
def test_labels_keep_their_types(again, name):
    labels = LABELS[name]
    table = COUNTS.iloc[:6, :3].set_axis(labels, axis=1)
    fit = polya.fit(table, table.columns)
    assert_same_labels(fit.alpha.index, again(fit).alpha.index)
    pd.testing.assert_series_equal(fit.logpmf(table), again(fit).logpmf(table))

    keys = labels.take([0, 1, 2] * 2).to_frame(
        index=False, name=list("ab")[: labels.nlevels] if labels.nlevels > 1 else "a"
    )
    fits = polya.fit_by(pd.concat([keys, COUNTS.iloc[:6].reset_index(drop=True)], axis=1), list(keys), list(COUNTS))
    loaded = again(fits)
    assert_same_labels(fits.rho.index, loaded.rho.index)
    np.testing.assert_equal([loaded[key].rho for key in fits], fits.rho.tolist())


def test_a_label_that_would_not_come_back_is_refused(tmp_path):
    colours = enum.Enum("Colour", "red blue")
    with pytest.raises(TypeError, match=r"Colour.*cannot be saved"):
        polya.fit(COUNTS.iloc[:, :2].set_axis(list(colours), axis=1)).save(tmp_path / "fit.json")


@pytest.mark.parametrize(
    "keys", [CHANGE, pd.CategoricalIndex(CHANGE), pd.interval_range(pd.Timestamp("2021-03-27", tz=PARIS), periods=3)]
)
@pytest.mark.parametrize("by", ["key", ["key", "arm"]])
def test_keys_keep_their_zone(again, keys, by):
    """pandas 2 gives a zone's name to pytz, so the types are compared by name."""
    table = COUNTS.iloc[:6].assign(key=keys.take([0, 1, 2] * 2), arm="a")
    fits = polya.fit_by(table, by, list(COUNTS))
    loaded = again(fits)
    first, second = (each.rho.index.get_level_values("key") for each in (fits, loaded))
    assert (str(second.dtype), list(map(repr, second))) == (str(first.dtype), list(map(repr, first)))
    np.testing.assert_equal([loaded[key].rho for key in fits], fits.rho.tolist())
    np.testing.assert_array_equal(polya.shrink(table, prior=loaded), polya.shrink(table, prior=fits))


@pytest.mark.parametrize("kind", [pd.IntervalIndex, pd.CategoricalIndex])
def test_intervals_find_their_groups_from_another_zone(again, kind):
    edges = pd.date_range("2021-03-27", periods=4, tz=PARIS)
    here, there = (
        COUNTS.iloc[:6].assign(key=kind(pd.IntervalIndex.from_breaks(own).take([0, 1, 2] * 2)))
        for own in (edges, edges.tz_convert("UTC"))
    )
    fits = polya.fit_by(here, "key", list(COUNTS))
    np.testing.assert_array_equal(polya.shrink(there, prior=again(fits)), polya.shrink(here, prior=fits))


def test_times_among_other_labels_keep_their_zone(again):
    table = COUNTS.iloc[:, :3].set_axis(["before", *CHANGE[1:]], axis=1)
    labels = again(polya.fit(table, table.columns)).alpha.index[1:]
    assert [(label.isoformat(), str(label.tz)) for label in labels] == [
        ("2021-10-31T02:30:00+02:00", "Europe/Paris"),
        ("2021-10-31T02:30:00+01:00", "Europe/Paris"),
    ]


def test_a_zone_that_would_not_come_back_is_refused(again):
    class HomeMade(datetime.tzinfo):
        def utcoffset(self, moment):
            return moment and datetime.timedelta(hours=moment.month // 6)

    table = COUNTS.iloc[:, :2].set_axis(["before", datetime.datetime(2020, 1, 1, tzinfo=HomeMade())], axis=1)
    with pytest.raises(TypeError, match="cannot be saved"):
        again(polya.fit(table, table.columns))


def test_a_file_holds_no_rows(tmp_path):
    """The tallies of ten draws in three categories are as long for any number of rows."""
    table = pd.DataFrame(draw(np.random.default_rng(0), [2, 3, 4], np.full(10_000, 10))).rename(index="person{}".format)
    for result in (polya.fit(table), polya.fit_by(table, np.arange(10_000) % 2), polya.fit_mixture(table, 1)):
        result.save(tmp_path / "model.json")
        text = (tmp_path / "model.json").read_text()
        assert len(text) < 4000
        assert "person" not in text
        json.loads(text, parse_constant=pytest.fail)


def test_what_needs_the_rows_says_so(again):
    fit = again(polya.fit(PLOTS))
    for call in (lambda: fit.cov("robust"), lambda: fit.outliers(NEW)):
        with pytest.raises(ValueError, match="needs the fitted rows"):
            call()


def test_text_labels_take_the_type_of_the_pandas_that_loads_them(tmp_path):
    polya.fit(COUNTS.set_axis(list(COUNTS), axis=1)).save(tmp_path / "fit.json")
    assert '"object"' not in (tmp_path / "fit.json").read_text()
