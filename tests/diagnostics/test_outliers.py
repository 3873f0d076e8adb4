"""Outliers under a fit whose parameters are uncertain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import polya
from tests.ranking.oracle import grid
from tests.simulations.ranking import false_alarms, found
from tests.tables import BY_STATUS, draw, real_table

ROWS = draw(0, [10, 25, 15], np.arange(100, 220, 10))


def at_least(rows, k, count, total):
    weights, a, b = grid(rows[:, k], rows.sum(axis=1), stats.gmean(ROWS.sum(axis=1)), matching=True)
    return weights @ stats.betabinom.sf(count - 1, total, a, b)


@pytest.mark.parametrize("k", range(3))
def test_a_new_row_is_judged_by_all_and_a_fitted_row_by_the_others(k):
    new, fit = np.array([[70, 60, 21]]), polya.fit(ROWS)
    result = fit.outliers(np.vstack([new, ROWS]), alternative="greater")["pvalue"][k]
    wanted = [at_least(ROWS, k, new[0, k], 151)]
    wanted += [at_least(np.delete(ROWS, row, 0), k, ROWS[row, k], ROWS[row].sum()) for row in range(3)]
    assert_allclose(np.log(result[:4]), np.log(wanted), rtol=0.04, atol=0.005)


def test_two_categories_mirror_each_other():
    rows = np.column_stack([ROWS[:, 0], ROWS[:, 1:].sum(axis=1)])
    less, greater = (polya.fit(rows).outliers(rows, alternative=side) for side in ("less", "greater"))
    assert_allclose(less["pvalue"], greater["pvalue"].iloc[:, ::-1])
    assert_allclose(greater["pvalue"][0], polya.fit(ROWS).outliers(ROWS, alternative="greater")["pvalue"][0], rtol=1e-3)
    assert_allclose(greater["expected"].sum(axis=1), rows.sum(axis=1))


def test_a_category_not_seen_before():
    fit = polya.fit(np.column_stack([draw(0, [10, 40], np.full(11, 200)), np.zeros(11)]))
    none, one, many = fit.outliers([[40, 160, 0], [40, 159, 1], [40, 135, 25]])["pvalue"][2]
    assert (none, 1 / 36 < one < 1 / 4, 0 < many < one / 2) == (1, True, True)


def test_each_category_has_its_own_spread():
    rng = np.random.default_rng(0)
    patchy, steady = rng.binomial(1000, rng.beta(1, 9, 41)), rng.binomial(1000, 0.1, 41)
    patchy[-1], steady[-1] = 170, 170
    rows = np.column_stack([patchy, steady, 1000 - patchy - steady])
    pvalues = polya.fit(rows).outliers(rows)["pvalue"].iloc[-1]
    assert pvalues[0] > 0.1 > 1e-4 > pvalues[1]
    group = polya.fit_by(rows, np.zeros(41))[0]
    assert_allclose(group.outliers(rows)["pvalue"].iloc[-1], pvalues)
    assert_allclose(group.outliers(rows[-1:]), polya.fit(rows).outliers(rows[-1:]))


def test_clean_rows_pass_and_an_outlier_cannot_hide():
    assert false_alarms(2, 12, 60) <= 0.08
    assert found(30) >= 0.9


@pytest.mark.parametrize("status", BY_STATUS)
def test_no_boundary_makes_a_row_impossible(status):
    assert (polya.fit(BY_STATUS[status]).outliers([[9, 1, 1], *BY_STATUS[status]])["pvalue"] > 0).all(axis=None)


def test_two_deep_rows_rule_out_no_rho():
    rows = [(10**12, 0), (0, 10**12), (5, 0)]
    assert (polya.fit(rows).outliers(rows)["pvalue"] > 1e-6).all(axis=None)


@pytest.mark.parametrize("name", ["mite", "spider"])
def test_held_out_rows_of_real_tables(name):
    table, reference = real_table(name)
    pvalues = table[::2].polya.fit(**reference["counts"]).outliers(table[1::2])["pvalue"]
    assert (pvalues < 0.01).mean(axis=None) < 0.025


def test_a_rare_category_is_expected_about_as_often_as_it_was_seen():
    rows = np.array([[300, 200, 0], [250, 250, 0], [280, 219, 1], [320, 180, 0], [260, 239, 1], [290, 210, 0]])
    assert_allclose(polya.fit(rows).outliers(rows)["expected"].sum(), rows.sum(axis=0), rtol=0.01)
