import itertools

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import polya

TREE = (("a", "b", "c"), ("d", "e"))
ALPHA = {TREE[0]: 0.7, TREE[1]: 1.9, "a": 12.0, "b": 3.0, "c": 5.0, "d": 0.2, "e": 0.4}


def exact_logpmf(x, scale):
    def node(counts, alpha):
        alpha = [mpmath.mpf(a * scale) for a in alpha]
        terms = [(1, n, a) for n, a in zip(counts, alpha, strict=True)] + [(-1, sum(counts), sum(alpha))]
        return sum(s * (mpmath.loggamma(a + n) - mpmath.loggamma(a) - mpmath.loggamma(n + 1)) for s, n, a in terms)

    with mpmath.workdps(60):
        return float(node([sum(x[:3]), sum(x[3:])], [0.7, 1.9]) + node(x[:3], [12, 3, 5]) + node(x[3:], [0.2, 0.4]))


def support(n):
    return np.array([x for x in itertools.product(range(n + 1), repeat=5) if sum(x) == n])


@pytest.mark.parametrize("scale", [1e-8, 1, 1e9])
@pytest.mark.parametrize("x", [(3, 0, 1, 0, 2), (0, 0, 0, 5, 1), (6 * 10**9, 10**9, 3 * 10**9, 9 * 10**9, 10**10)])
def test_mass_against_mpmath(x, scale):
    law = polya.DirichletTreeMultinomial(sum(x), TREE, {key: a * scale for key, a in ALPHA.items()})
    assert_allclose(law.logpmf(x), exact_logpmf(x, scale), rtol=1e-12)


def test_moments_are_sums_over_the_support():
    law, x = polya.DirichletTreeMultinomial(6, TREE, ALPHA), support(6)
    mass = np.exp([exact_logpmf(row.tolist(), 1) for row in x])
    cov = np.cov(x.T, aweights=mass, ddof=0)
    assert_allclose(law.pmf(x), mass, rtol=1e-12)
    assert_allclose(law.mean(), mass @ x, rtol=1e-12)
    assert_allclose(law.cov(), cov, rtol=1e-11)
    assert_allclose(law.std() ** 2, np.diag(cov), rtol=1e-11)
    assert law.cov().loc["a", "b"] > 0


def test_draws_follow_the_mass():
    law, x = polya.DirichletTreeMultinomial(2, TREE, ALPHA), support(2)
    draws = np.asarray(law.rvs(40_000, rng=0))
    seen = (draws[:, None] == x).all(axis=2).sum(axis=0)
    assert stats.chisquare(seen, 40_000 * law.pmf(x)).pvalue > 0.001


def test_a_chain_can_be_a_dirichlet():
    law = polya.DirichletTreeMultinomial.generalized(9, [2, 1, 5], [6.5, 5.5, 0.5])
    plain = stats.dirichlet_multinomial([2, 1, 5, 0.5], 9)
    assert_allclose(law.logpmf([2, 0, 6, 1]), plain.logpmf([2, 0, 6, 1]), rtol=1e-12)
    assert_allclose(law.cov(), plain.cov(), rtol=1e-12)
    assert law.tree == (0, (1, (2, 3)))


def test_labels_totals_and_support():
    n = pd.Series([3, 4, 4], index=list("xyz"))
    law = polya.DirichletTreeMultinomial(n, TREE, ALPHA)
    rows = pd.DataFrame([[1, 0, 0, 2, 0], [1, 1, 1, 0, 0], [np.nan, 1, 1, 1, 1]], n.index, list("abcde"))
    assert_allclose(law.logpmf(rows.iloc[:, ::-1]), [exact_logpmf([1, 0, 0, 2, 0], 1), -np.inf, np.nan])
    assert_allclose(law.logpmf(sparse.csr_array(rows.fillna(0))), law.logpmf(rows.fillna(0)))
    assert law.rvs(rng=0).sum(axis=1).tolist() == n.tolist()
    assert law.cov().shape == (3, 5, 5)
    assert law.alpha == pytest.approx(ALPHA)


def test_a_tuple_can_be_a_label():
    law = polya.DirichletTreeMultinomial(4, (("x", 1), ("x", 2)), {("x", 1): 1, ("x", 2): 3})
    assert law.mean().to_dict() == {("x", 1): 1, ("x", 2): 3}


@pytest.mark.parametrize(
    ("tree", "alpha", "message"),
    [
        (("a", ("b", "c")), {"a": 1, "b": 1, "c": 1}, "lacks the branch"),
        (("a", "b"), {"a": 1, "b": 1, "c": 1}, "no branch"),
        (("a", "a", "b"), {"a": 1, "b": 1}, "twice"),
        (("a", "b"), {"a": 0, "b": 0}, "positive"),
        (("a", "b"), {"a": -1, "b": 2}, "alpha must be"),
        (("a",), {"a": 1}, "two or more"),
    ],
)
def test_refusals(tree, alpha, message):
    with pytest.raises(ValueError, match=message):
        polya.DirichletTreeMultinomial(3, tree, alpha)
