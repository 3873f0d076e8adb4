import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

import polya

UNEVEN = (("a", "b", "c"), "d")


def table():
    laws = ([20, 2, 9], [10, 9, 9]), ([2, 30, 3], [8, 10, 9])
    parts = [
        polya.DirichletTreeMultinomial.generalized(60, *law).rvs(100 + 50 * c, rng=c) for c, law in enumerate(laws)
    ]
    return pd.DataFrame(np.vstack(parts), columns=list("abcd"))


def test_the_maximum_is_scipys():
    x = table().to_numpy()
    left = x[:, ::-1].cumsum(axis=1)[:, :0:-1]

    def loss(parameters):
        shapes = np.exp(parameters[1:]).reshape(2, 2, 3)
        parts = [stats.betabinom.logpmf(x[:, :3], left, *own).sum(axis=1) for own in shapes]
        return -np.logaddexp(np.log(expit(parameters[0])) + parts[0], np.log(expit(-parameters[0])) + parts[1]).sum()

    top = optimize.minimize(loss, np.log([1, 20, 2, 9, 10, 9, 9, 2, 30, 3, 8, 10, 9]))
    mixture = polya.fit_mixture(table(), 2, tree="chain", rng=0)
    assert_allclose([mixture.loglik, mixture.logpmf(table()).sum()], -top.fun, rtol=1e-9)
    assert mixture.aic == pytest.approx(26 + 2 * top.fun)
    assert_allclose(mixture.weights[1], expit(top.x[0]), rtol=1e-4)
    assert (mixture.predict(table()) == (np.arange(250) < 100)).mean() > 0.98
    assert mixture.tidy()["parameter"].value_counts().to_dict() == {"proportion": 12, "rho": 6, "weight": 2}


def test_one_node_is_the_plain_mixture():
    tree, plain = (polya.select_mixture(table(), [1, 2], tree=each, rng=0) for each in (tuple("abcd"), None))
    assert_allclose(tree.table, plain.table, rtol=1e-7)
    assert_allclose(tree.best.proportions, plain.best.proportions, rtol=1e-4)


@pytest.mark.parametrize("tree", ["learned", UNEVEN])
def test_one_component_is_the_tree(tree):
    mixture, fit = polya.fit_mixture(table(), 1, tree=tree), polya.fit_tree(table(), tree)
    assert_allclose([mixture.loglik, mixture.bic], [fit.loglik, fit.bic], rtol=1e-10)
    assert_allclose(mixture.rho.loc[0], fit.rho, rtol=1e-8)


def test_nodes_of_unequal_width():
    best = polya.select_mixture(table(), [1, 2], tree=UNEVEN, criterion="bic", rng=0).best
    assert len(best.weights) == 2
    assert_allclose(best.posterior(table()).mean.sum(axis=1), 1)
    with pytest.raises(ValueError, match="same number of branches"):
        polya.select_mixture(table(), [1, 2], tree=UNEVEN)
    with pytest.raises(ValueError, match="same number of branches"):
        polya.fit_mixture(table(), 2, tree=UNEVEN, method="map")


@pytest.mark.parametrize("method", ["em", "map"])
def test_categories_that_never_occur(method):
    rows = table().assign(u=0, v=0)
    mixture = polya.fit_mixture(rows, 2, list(rows), tree="chain", method=method, rng=0)
    assert_allclose(mixture.weights, [0.6, 0.4], atol=0.02)
    assert_allclose(mixture.predict_proba(rows + 1).sum(axis=1), 1)
    assert mixture.posterior(rows).mean.gt(0).all(axis=None)
    assert "Dirichlet-tree mixture of 2 components" in str(mixture)


def test_the_plot():
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.close(polya.fit_mixture(table(), 2, tree="chain", rng=0).plot().figure)


def test_posterior_draws_have_each_rows_exact_mean():
    rows = table() // 10
    posterior = polya.fit_mixture(table(), 2, tree="chain", rng=0).posterior(rows[::25])
    draws = np.asarray(posterior.rvs(4000, rng=0))
    assert (np.abs(draws.mean(axis=0) - posterior.mean.to_numpy()) < 4.5 * draws.std(axis=0) / np.sqrt(4000)).all()
