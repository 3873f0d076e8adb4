import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from scipy import integrate, optimize, sparse, stats
from scipy.special import expit, logsumexp

import polya
from polya._mixture import em
from polya._mixture.patterns import Patterns
from polya._tallies.block import Block
from polya._tallies.tree import Tree
from tests.tables import BY_STATUS, SMALL, count_tables, draw, real_table

CENTRES = [[12, 2, 1, 1, 1], [1, 9, 9, 1, 1], [1, 1, 1, 4, 14], [5, 1, 1, 14, 1]]


def clusters(count, rows=60, seed=0):
    rng = np.random.default_rng(seed)
    sizes = [rows + 20 * (count - c) for c in range(count)]
    table = np.concatenate(
        [draw(rng, alpha, rng.integers(40, 200, size)) for alpha, size in zip(CENTRES, sizes, strict=False)]
    )
    return pd.DataFrame(table, columns=list("abcde")), np.repeat(np.arange(count), sizes)


@pytest.mark.parametrize("status", BY_STATUS)
def test_one_component_equals_fit(status):
    fit, mixture = polya.fit(BY_STATUS[status]), polya.fit_mixture(BY_STATUS[status], 1)
    assert_allclose(mixture.alpha.loc[0], fit.alpha, rtol=1e-9)
    assert (mixture.loglik, mixture.aic, mixture.bic) == pytest.approx((fit.loglik, fit.aic, fit.bic), rel=1e-12)
    assert mixture.status[0] == status


def test_the_estimate_is_the_peak_of_scipys_likelihood():
    rng = np.random.default_rng(0)
    x = np.concatenate([draw(rng, [2, 8], np.full(300, 30)), draw(rng, [9, 4], np.full(150, 30))])

    def cost(z):
        parts = [stats.betabinom.logpmf(x[:, 0], 30, *np.exp(pair)) for pair in (z[:2], z[2:4])]
        return -logsumexp(parts, axis=0, b=expit([[z[4]], [-z[4]]])).sum()

    best, mixture = optimize.minimize(cost, np.log([2, 8, 9, 4, 2]), tol=1e-9), polya.fit_mixture(x, 2, rng=0)
    assert mixture.loglik == pytest.approx(-best.fun, abs=1e-5)
    assert_allclose(mixture.alpha, np.exp(best.x[:4]).reshape(2, 2), rtol=2e-3)
    assert mixture.logpmf(x).sum() == pytest.approx(mixture.loglik, rel=1e-12)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_the_true_number_and_the_rows_are_recovered(count):
    table, truth = clusters(count)
    criteria, best = table.polya.select_mixture(range(1, 6), rng=0)
    assert (
        criteria["evidence"].idxmin()
        == criteria["laplace"].idxmin()
        == criteria["bic"].idxmin()
        == len(best.weights)
        == count
    )
    assert (best.predict(table) == truth).mean() > 0.98
    assert best.weights.is_monotonic_decreasing


def test_laplace_is_near_the_integral_that_it_approximates():
    x = draw(0, [2, 5], np.full(150, 20))
    grid = np.linspace(-1, 3.5, 150)
    a, b = np.exp(grid)[:, None], np.exp(grid)
    values, rows = np.unique(x[:, 0], return_counts=True)
    loglik = sum(m * stats.betabinom.logpmf(v, 20, a, b) for v, m in zip(values, rows, strict=True))
    loglik = loglik + sum(stats.gamma.logpdf(z, 0.1, scale=10) + np.log(z) for z in (a, b))
    evidence = loglik.max() + np.log(
        integrate.trapezoid(integrate.trapezoid(np.exp(loglik - loglik.max()), grid), grid)
    )
    assert polya.select_mixture(x, [1]).table.loc[1, "laplace"] == pytest.approx(-evidence, abs=0.02)


def test_the_evidence_is_near_its_integral():
    x = draw(0, [2, 5], np.full(150, 20))
    logit, log_theta = np.linspace(-2, 0, 100)[:, None], np.linspace(-4, 0, 100)
    p, theta = expit(logit), np.exp(log_theta)
    values, rows = np.unique(x[:, 0], return_counts=True)
    joint = sum(
        m * stats.betabinom.logpmf(v, 20, p / theta, (1 - p) / theta) for v, m in zip(values, rows, strict=True)
    )
    joint += stats.beta.logpdf(p, *polya.fit(x, method="map").alpha) + np.log(p * (1 - p))
    evidence = logsumexp(joint + stats.logistic.logpdf(log_theta, -np.log(20))) + np.log(2 / 99 * 4 / 99)
    assert polya.select_mixture(x, [1]).table.loc[1, "evidence"] == pytest.approx(-evidence, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_em_never_lowers_its_objective(seed):
    rng = np.random.default_rng(seed)
    x = draw(rng, rng.uniform(0.05, 2, 12), rng.integers(1, 400, 40))
    patterns = Patterns.of(Block(12, x.T, x.sum(axis=1)).sparse(), np.ones(40), Tree(12, [list(range(12))]))
    states = [em.step(patterns, rng.dirichlet(np.ones(4), (5, 40)).swapaxes(1, 2))]
    for _ in range(25):
        states.append(em.run(patterns, states[-1], 0, cycles=1)[0])
    heights = np.array([state.loglik for state in states])
    assert (np.diff(heights, axis=0) >= 0).all()
    assert (heights[-1] > heights[0] + 1).all()
    assert (em.finish(patterns, states[-1]).loglik >= heights[-1] - 1e-8).all()


def test_a_seed_gives_one_answer_by_every_route():
    table = clusters(3, rows=10)[0]
    times = np.arange(len(table)) % 3
    wanted = table.polya.fit_mixture(4, weights=times, rng=1)
    repeated = table.loc[table.index.repeat(times)].sample(frac=1, random_state=0)
    for data in (repeated[list("edcba")], repeated.astype("Sparse[int]")):
        assert_allclose(data.polya.fit_mixture(4, rng=1).alpha[list("abcde")], wanted.alpha, rtol=1e-6)
    assert polya.fit_mixture(sparse.csr_array(repeated), 4, rng=1).loglik == pytest.approx(wanted.loglik)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(wanted)).alpha, wanted.alpha)


def test_a_row_of_tiny_weight_keeps_a_component_inside():
    rows, weights = [(5, 0), (0, 5), (7, 0), (2, 3)], [1, 1, 1, 1e-15]
    mixture = polya.fit_mixture(rows, 1, weights=weights)
    assert mixture.status[0] == "interior"
    assert mixture.loglik == pytest.approx(2 * np.log(2 / 3) + np.log(1 / 3))


def test_a_long_table_is_searched_on_a_sample_and_finished_on_all():
    table, truth = clusters(3, rows=2500)
    mixture = table.polya.fit_mixture(3, rng=0)
    assert mixture.loglik == pytest.approx(mixture.logpmf(table).sum(), rel=1e-11)
    assert_allclose(mixture.alpha, table.polya.fit_by(truth).alpha, rtol=0.02)


def test_boundaries_are_reported_and_new_categories_give_no_nan():
    rows = [(9, 0, 0, 0)] * 12 + [(0, 50, 50, 0), (0, 49, 51, 0), (0, 51, 49, 0)] * 3
    mixture = polya.fit_mixture(rows, 2, rng=0)
    assert list(mixture.status) == ["unidentified", "multinomial"]
    assert "Component 1 varies no more" in mixture.summary()
    new = [(0, 0, 0, 5), (1, 40, 40, 0), (8, 0, 0, 1), (0, 0, 0, 0)]
    probabilities = mixture.predict_proba(new)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert list(mixture.predict(new)[1:3]) == [1, 0]
    assert_allclose(probabilities.iloc[3], mixture.weights)
    assert_allclose(mixture.logpmf(new), [-np.inf, -np.inf, -np.inf, 0], atol=1e-15)


@settings(max_examples=25)
@given(
    count_tables().filter(
        lambda x: len(np.unique(x[x.any(axis=1)], axis=0)) > 2 and x.any(axis=0).sum() > 1 and x.max() > 1
    )
)
def test_any_table_gets_an_answer_no_worse_than_one_component(rows):
    criteria, best = polya.select_mixture(rows, [1, 3], n_starts=2, rng=0, criterion="aic")
    assert criteria.notna().all(axis=None)
    assert criteria.loc[3, "loglik"] >= criteria.loc[1, "loglik"] - 1e-6
    assert_allclose(best.predict_proba(rows).sum(axis=1), 1)
    assert "Log-likelihood" in repr(best)


def test_twins_against_dmn():
    table, reference = real_table("twins")
    criteria, best = table.polya.select_mixture(range(1, 8), rng=0)
    assert (criteria["loglik"] >= list(reference["dmn_loglik"].values())).all()
    assert len(best.weights) == 4


@pytest.mark.parametrize(
    ("rows", "size", "message"),
    [
        (SMALL, 0, "from 1 to"),
        (SMALL, 1.5, "whole"),
        (SMALL, 7, "too many"),
        (BY_STATUS["unidentified"], 2, "told apart"),
    ],
)
def test_impossible_requests(rows, size, message):
    with pytest.raises(ValueError, match=message):
        polya.fit_mixture(rows, size)


def test_more_components_never_fit_worse_and_sizes_do_not_share_a_stream():
    plots = polya.datasets.rodents()
    criteria = plots.polya.select_mixture(range(1, 6), rng=0).table
    assert criteria["loglik"].is_monotonic_increasing
    assert criteria.loc[4, "loglik"] >= plots.polya.fit_mixture(4, rng=0).loglik - 1e-6


def test_tight_clusters_are_found():
    rows = np.concatenate([draw(0, 500 * np.array(p), np.full(10, 2000)) for p in ([0.3, 0.3, 0.4], [0.5, 0.3, 0.2])])
    selection = polya.select_mixture(rows, [1, 2, 3], n_starts=2, rng=0)
    assert (len(selection.best.weights), selection.table["laplace"].idxmin()) == (2, 1)
    assert "2 components</td>" in selection._repr_html_()


def test_laplace_of_rodents():
    """dmn gives 992.7795 for one component. For two, its own estimates give 979.5 once its Hessian is mended."""
    table = polya.datasets.rodents().polya.select_mixture([1, 2], rng=0).table
    assert table.loc[1, "laplace"] == pytest.approx(992.7795, abs=1e-3)
    assert table.loc[2, "laplace"] == pytest.approx(979.51 - np.log(0.6345) / 2, abs=0.02)
