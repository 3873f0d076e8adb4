import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import polya
from polya._estimation.shared_rho import _Anova
from polya._information.simulation import tally_tables
from tests.tables import BY_STATUS, TWO_PEAKS, count_tables, draw, small

OPTIONS = [
    {},
    {"method": "fixed-point"},
    {"method": "moments"},
    {"rho": 0.2},
    {"rho": 0},
    {"proportions": "uniform"},
]


def every_status():
    groups = {**BY_STATUS, "empty": [(0, 0, 0)], "deep": [(10**12, 3 * 10**11, 5), (7, 10**12, 10**9)]}
    groups["two peaks"] = [(*row, 0) for row in TWO_PEAKS]
    frames = [pd.DataFrame(rows, columns=["a", "b", "c"]).assign(site=key) for key, rows in groups.items()]
    return pd.concat(frames).sample(frac=1, random_state=0)


@pytest.mark.parametrize("options", OPTIONS)
def test_each_group_equals_a_fit_of_its_own(options):
    table = every_status()
    fits = table.polya.fit_by("site", **options)
    frame = fits.to_frame()
    assert list(fits) == sorted(table["site"].unique())
    for key, rows in table[table["site"] != "empty"].groupby("site"):
        own = rows.polya.fit(["a", "b", "c"], **options)
        assert (fits.status[key], fits.nobs[key], fits.converged[key]) == (own.status, own.nobs, True)
        assert_allclose(fits.alpha.loc[key], own.alpha, rtol=1e-8)
        assert_allclose(
            frame.loc[key, ["rho", "concentration", "loglik"]].astype(float),
            [own.rho, own.concentration, own.loglik],
        )
        assert_allclose(frame.loc[key, "alpha_b_std_error"], own.std_error["b"], rtol=1e-6)
        columns = ["parameter", "category", "estimate", "std_error"]
        pd.testing.assert_frame_equal(fits[key].tidy()[columns], own.tidy()[columns], rtol=1e-6)
    assert (fits.status["empty"], fits["empty"].status) == ("empty", "empty")
    assert fits.alpha.loc["empty"].isna().all()
    assert "no counts" in repr(fits["empty"])


@given(count_tables(most_rows=20), st.randoms())
def test_random_groups(rows, random):
    by = np.array([random.randrange(4) for _ in rows])
    fits = polya.fit_by(rows, by)
    for key in np.unique(by[rows.any(axis=1)]):
        own = polya.fit(rows[by == key])
        assert fits.status[key] == own.status
        assert_allclose(fits.alpha.loc[key], own.alpha, rtol=1e-7)


def test_many_categories_in_groups():
    rng = np.random.default_rng(2)
    rows, by = draw(rng, 30 / np.arange(1, 201), rng.integers(5, 3000, 60)), np.arange(60) % 5
    fits = polya.fit_by(rows, by)
    for key in range(5):
        present = rows[by == key].any(axis=0)
        assert fits.loglik[key] == pytest.approx(polya.fit(rows[by == key][:, present]).loglik, rel=1e-11)


@pytest.mark.parametrize("dtype", [object, "string", "category", "string[pyarrow]"])
def test_rows_with_a_missing_key_form_a_group(dtype):
    table = small().assign(site=pd.Series(["b", None, "a", None, "a", "b"], dtype=dtype), day=[1, 1, 1, 2, 1, np.nan])
    fits = table.drop(columns="day").polya.fit_by("site")
    assert list(fits.nobs.index[:2]) == ["a", "b"]
    assert fits[None].loglik == fits[np.nan].loglik == polya.fit(small().iloc[[1, 3]]).loglik
    pairs = table.polya.fit_by(["site", "day"])
    assert (pairs.nobs.index.names, list(pairs.nobs)) == (["site", "day"], [2, 1, 1, 1, 1])
    assert (pairs["a", 1].nobs, pairs[None, 2].nobs, pairs["b", None].nobs) == (2, 1, 1)
    assert len(pairs.to_frame()) == 5
    assert "c" not in fits
    assert "a" not in pairs


def test_by_a_numeric_column_a_series_or_an_index_level():
    table = small().assign(plot=[1, 2, 1, 2, 1, 2])
    wanted = table.polya.fit_by("plot").alpha
    assert list(wanted) == ["pine", "fir", "oak"]
    for data, by in (
        (table, table["plot"]),
        (small(), table["plot"][::-1]),
        (table.set_index("plot"), "plot"),
    ):
        pd.testing.assert_frame_equal(data.polya.fit_by(by).alpha, wanted)
    with pytest.raises(polya.CountsError, match=r"np\.array"):
        small().polya.fit_by([1, 2, 1, 2, 1, 2])


@pytest.mark.parametrize("rho", [0.02, 0.1, 0.3])
@pytest.mark.parametrize("spread", [(1, 1), (50, 50), (1, 10)])
def test_a_shared_rho_is_nearly_unbiased_with_three_rows_a_group(rho, spread):
    rng = np.random.default_rng(7)
    p, n = np.repeat(rng.beta(*spread, 2000), 3), rng.integers(20, 91, 6000)
    x = rng.binomial(n, rng.beta(p * (1 / rho - 1), (1 - p) * (1 / rho - 1)))
    frame = polya.fit_by(np.c_[x, n - x], np.arange(6000) // 3, rho="shared").to_frame()
    assert frame["rho"].nunique() == 1
    assert frame["rho"].iloc[0] == pytest.approx(rho, rel=0.15)
    assert abs(frame["rho"].iloc[0] - rho) < 4 * frame["rho_std_error"].iloc[0] < rho / 2


def grouped_rows(rng, proportions, totals, rho):
    """Counts and their groups, for (groups, K) proportions and (groups, rows) totals."""
    by = np.repeat(np.arange(len(totals)), totals.shape[1])
    gammas = rng.gamma(proportions[by] * (1 / rho - 1))
    return rng.multinomial(totals.ravel(), gammas / gammas.sum(axis=1, keepdims=True)), by


def shared(rows, by, **options):
    """The shared rho and its standard error."""
    tidy = polya.fit_by(rows, by, rho="shared", **options)[0].tidy()
    return tidy[["estimate", "std_error"]].iloc[-1].to_numpy()


@pytest.mark.parametrize("totals", [(2, 2), (3, 3, 3), (1, 2)])
def test_a_shared_rho_is_consistent_with_very_few_counts_a_group(totals):
    rng = np.random.default_rng(0)
    rho, error = shared(*grouped_rows(rng, rng.dirichlet([1, 1], 30_000), np.tile(totals, (30_000, 1)), 0.1))
    assert abs(rho - 0.1) < 3 * error < 0.03


@pytest.mark.parametrize("totals", [(2, 2), (1, 3), (1, 2, 4)])
@pytest.mark.parametrize(("width", "rho"), [(2, 0.1), (3, 0.6)])
def test_a_shared_rho_is_exact_when_each_outcome_has_its_expected_frequency(totals, width, rho):
    """No sampling error is left, so any miss is the bias that more groups would not remove."""
    alpha = np.array([0.1, 0.9] if width == 2 else [0.1, 0.2, 0.7]) * (1 / rho - 1)
    rows = [[x for x in itertools.product(range(n + 1), repeat=width) if sum(x) == n] for n in totals]
    tables = np.array(list(itertools.product(*rows)))
    chance = stats.dirichlet_multinomial.pmf(tables, alpha, np.array(totals)).prod(axis=1)
    anova = _Anova.of(tally_tables(tables, squares=True), np.ones(len(tables), bool))
    between, within = chance @ anova.between, chance @ anova.within
    assert_allclose(between / (between + within), rho, rtol=1e-11)


def test_a_shared_rho_of_one_group_is_the_intraclass_correlation():
    x, n = np.array([1, 7, 3, 12, 0]), np.array([10, 12, 5, 30, 8])
    draws = [np.arange(total) < count for count, total in zip(x, n, strict=True)]
    f, typical = stats.f_oneway(*draws).statistic, (n.sum() - n @ n / n.sum()) / 4
    assert shared(np.c_[x, n - x], np.zeros(5, int))[0] == pytest.approx((f - 1) / (f - 1 + typical), rel=1e-10)


@pytest.mark.parametrize(("groups", "width"), [(4, 2), (60, 2), (6, 100)])
def test_the_error_of_a_shared_rho_is_its_spread(groups, width):
    rng, results = np.random.default_rng(0), []
    for _ in range(150):
        proportions = rng.dirichlet(5 * width / np.arange(1, width + 1), groups)
        results.append(shared(*grouped_rows(rng, proportions, rng.integers(50, 500, (groups, 5)), 0.03)))
    rho, error = np.transpose(results)
    assert rho.mean() == pytest.approx(0.03, rel=0.1)
    assert np.nanmean(error) == pytest.approx(rho.std(), rel=0.25)


def test_one_deep_group_does_not_decide_a_shared_rho():
    rng = np.random.default_rng(0)
    rows, by = grouped_rows(rng, rng.dirichlet([2, 2], 500), np.full((500, 3), 30), 0.1)
    twins = [(10**12, 10**12)] * 2
    assert shared([*rows, *twins], np.r_[by, 500, 500])[0] == pytest.approx(0.1, rel=0.1)


def test_a_shared_rho_from_weights_and_from_chunks():
    rng = np.random.default_rng(0)
    rows, by = grouped_rows(rng, rng.dirichlet([1, 2, 3], 40), rng.integers(1, 30, (40, 3)), 0.2)
    times = rng.integers(0, 4, len(rows))
    table = pd.DataFrame(rows, columns=["a", "b", "c"]).assign(site=by).loc[np.repeat(np.arange(len(rows)), times)]
    wanted = shared(table, "site")
    assert_allclose(shared(rows, by, weights=times), wanted, rtol=1e-9)
    assert_allclose(shared((table[start::7] for start in range(7)), "site"), wanted, rtol=1e-9)


@pytest.mark.parametrize("weight", [0.4, 0.6, 1.5, 1e12])
def test_a_shared_rho_with_fractional_or_huge_weights(weight):
    rows = [(900, 100), (2, 8), (5, 5), (30, 2), (1, 9), (6, 14)]
    fits = polya.fit_by(rows, np.arange(6) // 3, weights=np.full(6, weight), rho="shared")
    assert np.isfinite(fits.loglik).all()


@pytest.mark.parametrize("rows", [[(1, 10**14), (2, 0)], [(3000, 3 * 10**14), (3, 2 * 10**14)]])
def test_a_shared_rho_has_an_error_where_one_category_holds_nearly_all(rows):
    assert (shared(rows, np.zeros(2, int)) > 0).all()


def test_a_shared_rho_with_fixed_proportions_is_the_pooled_fit():
    table = pd.DataFrame(draw(0, [4, 4], np.arange(10, 70)), columns=["ref", "alt"])
    fits = table.polya.fit_by(np.arange(60), successes="ref", failures="alt", rho="shared", proportions=0.5)
    pooled = table.polya.fit(proportions="uniform")
    assert_allclose(fits.rho, pooled.rho, rtol=1e-9)
    assert_allclose(fits.to_frame()["rho_std_error"], pooled.tidy()["std_error"].iloc[-1], rtol=1e-4)


@pytest.mark.parametrize("status", BY_STATUS)
def test_a_shared_rho_at_each_boundary(status):
    rows = BY_STATUS[status]
    fits = polya.fit_by(rows * 2, np.repeat([0, 1], len(rows)), rho="shared")
    assert list(fits.status) == [status] * 2
    assert "Shared rho" in repr(fits)


def test_single_rows_cannot_share_a_rho():
    assert set(small().polya.fit_by(np.arange(6), rho="shared").status) == {"unidentified"}


def test_progress_pickling_and_the_summary(capsys):
    fits = every_status().polya.fit_by("site", progress=True)
    assert "7/7" in capsys.readouterr().err
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fits)).to_frame(), fits.to_frame())
    assert "7: 3 interior" in repr(fits)


def test_too_many_estimates_are_refused_at_once():
    from scipy import sparse

    with pytest.raises(ValueError, match="over the limit"):
        polya.fit_by(sparse.eye(20_000, format="csr"), np.arange(20_000))


def test_a_group_with_a_shared_rho_reports_it_as_shared():
    fits = small().polya.fit_by(np.arange(6) % 2, rho="shared")
    low, high = fits[0].rho_interval()
    assert low < fits.rho[0] < high
    assert fits[0].tidy()["std_error"].iloc[-1] == fits.to_frame()["rho_std_error"][0]
    assert "shared by all groups" in repr(fits[0])


def test_rho_is_never_1_beside_a_row_that_mixes_categories():
    rows, by = [(5, 0), (0, 5), (5, 0), (3, 3)], np.array([0, 0, 0, 1])
    assert np.isfinite(polya.fit_by(rows, by, rho="shared").loglik).all()
    with pytest.raises(ValueError, match="single category"):
        polya.fit_by(rows, by, rho=1)
