import numpy as np
import pytest
from scipy import stats

from polya._distributions.mass import logpmf, pair_logpmf, sparse_logpmf
from polya._distributions.sampling import dirichlet_multinomial
from tests.reference.distributions import error, load, log_mass


def sparse(counts, totals, proportions, concentration):
    columns, rows = np.nonzero(counts.T)
    return sparse_logpmf(rows, columns, counts[rows, columns], totals, proportions, concentration)


def by_category(counts, *others):
    return logpmf(np.ascontiguousarray(counts.T).T, *others)


def own_parameters(counts, totals, proportions, concentration):
    return logpmf(counts, totals, np.tile(proportions, (len(counts), 1)), np.full(len(counts), concentration))


ROUTES = [logpmf, by_category, own_parameters, sparse]


@pytest.mark.parametrize("route", [logpmf, sparse])
def test_against_mpmath(route):
    for case in load()["mass"]:
        counts, alpha = np.array([case["counts"]]), np.array(case["alpha"])
        assert error(route(counts, counts.sum(axis=1), alpha, alpha.sum()), case["log_mass"]) < 1e-12, case


def test_pair_against_mpmath():
    cases = [case for case in load()["mass"] if len(case["counts"]) == 2]
    x, rest, a, b = np.array([case["counts"] + case["alpha"] for case in cases]).T
    assert error(pair_logpmf(x, rest, x + rest, a, b, a + b), [case["log_mass"] for case in cases]) < 1e-12


@pytest.mark.parametrize("concentration", [1e-8, 0.7, 40, 1e4, 1e15])
@pytest.mark.parametrize("most", [30, 900, 10**9])
def test_many_rows_with_uneven_totals(concentration, most):
    rng = np.random.default_rng(0)
    alpha = concentration * np.array([0.001, 0.3, 0.699])
    totals = (most ** rng.random(4000)).astype(int)
    counts = dirichlet_multinomial(rng, totals, alpha, concentration, totals.shape)
    exact = [float(log_mass(row, alpha)) for row in counts[:50].tolist()]
    values = [route(counts, totals, alpha, alpha.sum()) for route in ROUTES]
    for value in values:
        assert error(value[:50], exact) < 1e-12
        assert error(value, values[-1]) < 1e-12
        assert value.max() <= 0


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("repeats", [1, 200])
def test_boundaries_and_empty_categories(route, repeats):
    counts = np.tile([[0, 0, 0], [5, 0, 0], [0, 0, 1], [4, 0, 2], [0, 3, 0], [1, 1, 1]], (repeats, 1))
    totals, p = counts.sum(axis=1), np.array([0.375, 0, 0.625])
    finite = [float(log_mass([x, y], [1.5, 2.5])) for x, y in counts[:4, ::2].tolist()]
    expected = {
        0.0: [0, np.log(0.375), np.log(0.625), -np.inf],
        4.0: finite,
        np.inf: stats.binom.logpmf(counts[:4, 0], totals[:4], 0.375),
    }
    for concentration, possible in expected.items():
        value = route(counts, totals, p, concentration)
        assert error(value, np.tile([*possible, -np.inf, -np.inf], repeats)) < 1e-14


def test_sparse_rows_keep_a_rare_absent_category():
    counts, alpha = np.array([[3 * 10**8, 0, 7 * 10**8]]), np.array([3e14, 1e6 / 3, 7e14])
    exact = float(log_mass(counts[0].tolist(), alpha))
    assert error(sparse(counts, counts.sum(axis=1), alpha, alpha.sum()), exact) < 1e-14


def test_sparse_rows_cost_only_their_entries():
    size = 200_000
    rows, ones = np.arange(size), np.ones(size, dtype=int)
    assert error(sparse_logpmf(rows, rows, ones, ones, np.full(size, 1 / size), 5.0), -np.log(size)) < 1e-14
