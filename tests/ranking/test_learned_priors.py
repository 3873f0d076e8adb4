"""Posteriors that allow for the uncertainty of their prior."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from scipy import stats

import polya
from tests.ranking.oracle import grid
from tests.simulations.ranking import small_tables
from tests.tables import BY_STATUS, count_tables, draw, real_table, small

TABLES = {
    "spread": ([1, 30, 45, 10, 62], [2, 100, 200, 90, 180]),
    "rho of 0": ([20, 22, 19, 41, 5, 10], [100, 100, 100, 200, 30, 50]),
    "rare": ([0, 0, 1, 0, 3, 0, 0, 2], [40, 15, 60, 33, 80, 9, 50, 70]),
}


def pairs(x, n):
    return np.column_stack([x, np.subtract(n, x)])


def assert_matches(posterior, row, weights, a, b):
    """The proportions are integrated out by Laplace's method, so agreement is to a part of a standard deviation."""
    mean, second = weights @ (a / (a + b)), weights @ (a * (a + 1) / (a + b) / (a + b + 1))
    std, score = np.sqrt(second - mean**2), posterior.score([1, 0]).iloc[row]
    assert score["mean"] == pytest.approx(mean, abs=0.07 * std)
    assert score["std"] == pytest.approx(std, rel=0.06)
    for end, level in zip(posterior.interval(posterior.mean.columns[0]), (0.025, 0.975), strict=True):
        below, above = (weights @ stats.beta.cdf(end.iloc[row] + shift * std, a, b) for shift in (-0.15, 0.15))
        assert below < level < above


@pytest.mark.parametrize("name", TABLES)
def test_fitted_and_new_rows_against_quadrature(name):
    x, n = TABLES[name]
    fit, (weights, a, b) = polya.fit(pairs(x, n)), grid(x, n)
    for row in range(len(x)):
        assert_matches(fit.posterior(pairs(x, n)), row, weights, a + x[row], b + n[row] - x[row])
    weights, a, b = grid([*x, 7], [*n, 21], stats.gmean(n))
    assert_matches(fit.posterior([[7, 14]]), 0, weights, a + 7, b + 14)


def test_a_comparison_leaves_out_the_error_that_rows_share():
    x, n = TABLES["rho of 0"]
    weights, a, b = grid(x, n)
    rng = np.random.default_rng(0)
    point = rng.choice(len(weights), 200_000, p=weights)
    draws = rng.beta(a[point, None] + x, b[point, None] + np.subtract(n, x))
    posterior = polya.fit(pairs(x, n)).posterior(pairs(x, n))
    assert posterior.prob_greater(1, 4) == pytest.approx(np.mean(draws[:, 1] > draws[:, 4]), abs=0.01)
    ranks, found = stats.rankdata(-draws, axis=1), posterior.rank(rng=0)
    assert_allclose(found["mean_rank"], ranks.mean(axis=0), atol=0.06)
    assert_allclose(found["prob_first"], (ranks == 1).mean(axis=0), atol=0.015)
    assert_allclose(posterior.rvs(50_000, rng=0)[..., 0].std(axis=0), draws.std(axis=0), rtol=0.04)


def test_values_rank_and_compare_rows():
    posterior = pickle.loads(pickle.dumps(small().polya.fit().posterior(small())))
    scores = posterior.rvs(100_000, rng=0) @ [1, 2, 5]
    assert posterior.prob_greater(0, 3, values=[1, 2, 5]) == pytest.approx(
        np.mean(scores[:, 0] > scores[:, 3]), abs=0.015
    )
    found, ranks = posterior.rank([1, 2, 5], rng=1), stats.rankdata(-scores, axis=1)
    assert_allclose(found["mean_rank"], ranks.mean(axis=0), atol=0.05)
    assert ((ranks >= found["conf_low"].to_numpy()) & (ranks <= found["conf_high"].to_numpy())).mean(
        axis=0
    ).min() > 0.945
    pd.testing.assert_frame_equal(posterior.rank("fir", rng=1), posterior.rank(values=[0, 1, 0], rng=1))
    assert_allclose(posterior.rank([3, 3, 3], rng=0)["prob_first"], 1 / 6, atol=0.02)
    with pytest.raises(TypeError, match="not both"):
        posterior.rank("fir", values=[1, 2, 3])


@pytest.mark.parametrize(("width", "nobs", "rho"), [(2, 5, 0.003), (2, 10, 0.1), (5, 5, 0.02)])
def test_small_tables_are_covered(width, nobs, rho):
    coverage, error, tied = small_tables(width, nobs, rho, tables=100)
    assert (0.91 <= coverage <= 0.98, error < 1.01, tied) == (True, True, 0)


@pytest.mark.parametrize("rows", [100, 1000, 3000, 100_000])
def test_many_rows_tend_to_the_closed_form(rows):
    x = draw(0, [4, 10, 6], np.full(rows, 30))
    fit = polya.fit(x)
    alpha = fit.alpha.to_numpy() + x[:50]
    posterior = fit.posterior(x[:50])
    assert_allclose(posterior.mean, alpha / alpha.sum(axis=1, keepdims=True), atol=0.5 / rows)
    assert_allclose(
        posterior.interval(0).low, stats.beta.ppf(0.025, alpha[:, 0], alpha[:, 1:].sum(axis=1)), atol=1 / rows
    )
    assert_allclose(polya.shrink(x)[:50], posterior.mean, rtol=1e-12)


@settings(max_examples=30)
@given(count_tables())
def test_every_table_gets_means_and_intervals(rows):
    posterior = polya.fit(rows).posterior(rows)
    (low, high), mean = posterior.interval(), posterior.mean
    assert_allclose(mean.sum(axis=1), 1)
    assert_allclose(polya.shrink(rows), mean, rtol=1e-10)
    assert ((mean > 0) & (low >= 0) & (low <= high) & (high <= 1)).all(axis=None)
    if rows.sum(axis=1).max() > 1:
        assert np.isfinite(polya.shrink(rows, by=np.arange(len(rows)) % 3)).all(axis=None)


def test_single_draws_are_pooled_as_jeffreys_would():
    """With totals of 1, a new row's mean is that of the proportions, whatever rho is."""
    rows = [(1, 0)] * 3 + [(0, 1)] * 9
    assert_allclose(polya.shrink([[0, 0]], prior=polya.fit(rows)), [[3.5 / 13, 9.5 / 13]], rtol=1e-4)
    assert polya.fit(BY_STATUS["unidentified"]).posterior(BY_STATUS["unidentified"]).has_intervals


def groups(count, size, between, seed=0):
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(count), size)
    centre = rng.beta(0.3 * between, 0.7 * between, count)[site]
    truth, n = rng.beta(40 * centre, 40 * (1 - centre)), rng.integers(5, 60, len(site))
    return pd.DataFrame({"site": site, "x": rng.binomial(n, truth), "n": n}), truth


@pytest.mark.parametrize(("count", "between"), [(60, 8), (60, 500), (1200, 20)])
def test_groups_are_covered_and_beat_both_extremes(count, between):
    (table, truth), counts = groups(count, 4, between), {"successes": "x", "trials": "n"}
    shrunk, fits = table.polya.shrink(by="site", **counts), table.polya.fit_by("site", **counts)
    pd.testing.assert_frame_equal(table.polya.shrink(prior=fits), shrunk)
    low, high = fits.posterior(table).interval("success")
    assert 0.91 <= np.mean((low <= truth) & (truth <= high)) <= 0.985
    own = fits.proportions["success"].to_numpy()[table["site"]], fits.rho.to_numpy()[table["site"]]
    apart = (own[0] * (1 - own[1]) + own[1] * table["x"]) / (1 - own[1] + own[1] * table["n"])
    error = [
        np.mean((each - truth) ** 2) for each in (shrunk["success"], apart, table.polya.shrink(**counts)["success"])
    ]
    assert error[0] < min(error[1], 1.05 * error[2])


def test_groups_are_found_by_key():
    table = groups(30, 5, 8)[0]
    fits = table.polya.fit_by("site", successes="x", trials="n")
    new = pd.DataFrame({"place": [99, 3], "x": 0, "n": 0})
    means = new.polya.shrink(prior=fits, by="place")["success"]
    assert_allclose(means, [0.3, fits.proportions.loc[3, "success"]], atol=0.06)
    assert_allclose(polya.shrink(small(), by=np.zeros(6)), polya.shrink(small()), atol=1e-4)
    with pytest.raises(ValueError, match="by="):
        polya.fit_by(small(), np.arange(6) % 2).posterior(small())
    with pytest.raises(TypeError, match="GroupedFit"):
        polya.shrink(small(), by=np.zeros(6), prior=[1, 1, 1])


def test_a_regression_or_a_mixture_as_the_prior():
    x = np.concatenate([draw(0, [20, 80], np.full(3000, 50)), draw(1, [80, 20], np.full(1000, 50))])
    table = pd.DataFrame(x, columns=["a", "b"]).assign(arm=["u"] * 3000 + ["v"] * 1000)
    model = table.polya.regress("~ arm", ["a", "b"])
    pd.testing.assert_frame_equal(table.polya.shrink(prior=model), model.posterior(table).mean)
    mixture, new = table.polya.fit_mixture(2, n_starts=1, rng=0), [[2, 1]]
    a, b = mixture.alpha.to_numpy().T
    chance = mixture.weights.to_numpy() * stats.betabinom.pmf(2, 3, a, b)
    assert_matches(mixture.posterior(new), 0, chance / chance.sum(), a + 2, b + 1)
    assert_allclose(polya.shrink(new, prior=mixture), mixture.posterior(new).mean)


@pytest.mark.parametrize("name", ["lahman_career", "goodbooks"])
def test_long_real_tables_keep_the_closed_form(name):
    table, reference = real_table(name)
    fit = table.polya.fit(**reference["counts"])
    alpha = np.array(list(fit.alpha))
    assert_allclose(*(table.polya.shrink(**reference["counts"], prior=prior) for prior in (fit, alpha)), atol=1e-4)


@pytest.mark.parametrize(
    ("column", "derive"),
    [
        ("dose", lambda dose: dose > 2),
        ("dose", lambda dose: pd.cut(dose, 2)),
        ("day", lambda day: day.dt.to_period("M")),
        ("day", lambda day: day.dt.month),
        ("day", lambda day: day.dt.strftime("%Y-%m-%d")),
    ],
)
def test_keys_of_another_kind_are_not_taken_for_new_groups(column, derive):
    table = small().assign(dose=np.arange(6) / 1.1, day=pd.date_range("2020-01-29", periods=6))
    keys, counts = derive(table[column]), list(small())
    fits = polya.fit_by(table, keys, counts)
    with pytest.raises(ValueError, match=f"keys in '{column}' are .* by="):
        fits.posterior(table, by=column)
    assert_allclose(fits.posterior(table, by=keys).mean, polya.shrink(table, counts, by=keys))


def test_by_is_checked_beside_a_known_prior():
    with pytest.raises(polya.CountsError, match="no column 'site'"):
        polya.shrink([[1, 2], [3, 1]], by="site", proportions=[0.5, 0.5], rho=0.1)


def test_keys_worked_out_from_a_column_are_not_read_from_it():
    rows = pd.DataFrame({"age": [1, 2, 10, 11, 20, 21], "a": [1, 2, 9, 7, 4, 4], "b": [9, 8, 1, 2, 5, 6]})
    fits = polya.fit_by(rows, rows["age"] // 10, ["a", "b"])
    with pytest.raises(ValueError, match="Give each row's group with by="):
        fits.posterior(rows)
    named = rows.assign(age=rows["age"] // 10)
    pd.testing.assert_frame_equal(fits.posterior(rows, rows["age"] // 10).mean, polya.shrink(named, by="age"))


def test_categorical_keys_match_whatever_type_holds_their_text():
    table = small().assign(g=pd.Categorical(list("aaabbb"), ordered=True))
    other = table.assign(g=pd.Categorical(list("aaabbb"), pd.Index(["a", "b"], dtype=object), ordered=True))
    assert_allclose(polya.fit_by(other, "g").posterior(table).mean, polya.shrink(table, by="g"))
