import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, sparse, stats

import polya
from tests.tables import BY_STATUS, SMALL_LOGLIK, real_table, small

TREE = (("a", "b", "c"), ("d", "e"))
ALPHA = {TREE[0]: 2.0, TREE[1]: 1.0, "a": 12.0, "b": 3.0, "c": 5.0, "d": 9.0, "e": 4.0}


def table(rows=80, seed=0):
    totals = np.random.default_rng(seed).integers(30, 200, rows)
    return polya.DirichletTreeMultinomial(totals, TREE, ALPHA).rvs(rng=seed)


def node_tables(rows):
    return np.c_[rows[list("abc")].sum(axis=1), rows[list("de")].sum(axis=1)], rows[list("abc")], rows[list("de")]


def scipy_maximum(x):
    x = np.asarray(x)[np.sum(np.asarray(x), axis=1) > 0]

    def loss(logs):
        return -stats.dirichlet_multinomial.logpmf(x, np.exp(logs), x.sum(axis=1)).sum()

    return -optimize.minimize(loss, np.zeros(x.shape[1]), method="BFGS", jac="3-point").fun


def test_the_maximum_is_scipys():
    rows = table()
    fit = rows.polya.fit_tree(TREE)
    assert_allclose(fit.loglik, sum(map(scipy_maximum, node_tables(rows))), rtol=1e-9)
    assert_allclose(fit.logpmf(rows).sum(), fit.loglik, rtol=1e-12)
    assert_allclose(fit.distribution(rows.sum(axis=1)).logpmf(rows), fit.logpmf(rows), rtol=1e-12)
    assert fit.aic == pytest.approx(14 - 2 * fit.loglik)
    p = fit.proportions
    assert_allclose(fit.distribution(2).var(), 2 * p * (1 - p) * (1 + fit.rho), rtol=1e-12)


def test_the_chain_is_mglms():
    pollen, reference = real_table("pollen")
    assert polya.fit_tree(pollen, "chain", **reference["counts"]).loglik == pytest.approx(-497.0239248, abs=5e-8)


@pytest.mark.parametrize("method", ["newton", "fixed-point", "map"])
@pytest.mark.parametrize("status", BY_STATUS)
def test_one_node_is_fit(status, method):
    rows = BY_STATUS[status]
    tree, fit = polya.fit_tree(rows, (0, 1, 2), method=method), polya.fit(rows, method=method)
    assert tree.nodes["status"].tolist() == [fit.status]
    assert_allclose([tree.loglik, tree.bic], [fit.loglik, fit.bic], rtol=1e-12)
    assert_allclose(tree.rho, fit.rho, atol=1e-12)
    assert_frame_equal(tree.tidy().drop(columns="node").rename(columns={"branch": "category"}), fit.tidy())
    assert_allclose(tree.posterior(rows).mean, fit.posterior(rows).mean, rtol=1e-9)


def test_each_block_is_that_of_a_nodes_own_table():
    rows = table()
    fit = polya.fit_tree(rows, TREE)
    for name, own in zip(fit.nodes.index, map(polya.fit, node_tables(rows)), strict=True):
        assert_allclose(fit.cov("robust").loc[name, name], own.cov("robust"), rtol=1e-6)
        assert_allclose(fit.crlb(parametrization="rho").loc[name, name], own.crlb(parametrization="rho"), rtol=1e-6)
    assert_allclose(fit.crlb() @ fit.fisher_information(), np.eye(7), atol=1e-9)


def test_every_kind_of_table_gives_one_fit():
    rows = table()
    wanted = polya.fit_tree(rows, "chain")
    for data in (sparse.csr_array(rows), (rows[start : start + 30] for start in (0, 30, 60))):
        assert_allclose(polya.fit_tree(data, "chain").tidy()["conf_low"], wanted.tidy()["conf_low"], rtol=1e-7)
    assert_allclose(wanted.logpmf(sparse.csr_array(rows)), wanted.logpmf(rows), rtol=1e-12)
    assert_allclose(polya.fit_tree(rows, "chain", weights=np.full(80, 0.3)).loglik, 0.3 * wanted.loglik, rtol=1e-10)
    with pytest.raises(polya.CountsError, match="cannot be learned from chunks"):
        polya.fit_tree(iter([rows]))


def test_dask():
    frames = pytest.importorskip("dask.dataframe")
    fit = polya.fit_tree(frames.from_pandas(table(), 3), TREE)
    assert fit.loglik == pytest.approx(polya.fit_tree(table(), TREE).loglik)


def test_every_way_to_give_a_tree():
    rows = table()
    ranks = pd.MultiIndex.from_arrays([["life"] * 5, list("xxxyy"), list("abcde")])
    taxa = rows.set_axis(ranks, axis=1)
    fit = polya.fit_tree(taxa, "columns")
    assert fit.nodes.index.tolist() == ["root", "life/x", "life/y"]
    assert fit.loglik == polya.fit_tree(rows, TREE).loglik == polya.fit_tree(taxa, fit.tree).loglik
    assert fit.cov().loc["life/y"].index.tolist() == list(ranks[3:])
    assert polya.fit_mixture(taxa, 1, tree="columns").tidy().shape == (11, 5)
    assert 0 < fit.goodness_of_fit(taxa, n_resamples=19, rng=0).pvalue <= 1
    linkage = np.array([[3, 4, 1, 2], [0, 1, 2, 2], [6, 2, 3, 3], [7, 5, 4, 5]])
    assert polya.fit_tree(rows, linkage).tree == ((("a", "b"), "c"), ("d", "e"))


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (("pine", "fir"), "lacks 'oak'"),
        (("pine", ("fir", "oak", "pine")), "'pine' twice"),
        (("pine", "fir", "elm"), "'elm', which is not among"),
        ("columns", "MultiIndex"),
        ("ward", "tree must be"),
        (np.zeros((2, 4)), "linkage matrix"),
    ],
)
def test_refusals(tree, message):
    with pytest.raises(ValueError, match=message):
        polya.fit_tree(small(), tree)


def test_limits_of_size():
    wide = sparse.random(30, 4000, 0.02, random_state=0, data_rvs=np.ones, format="csr")
    with pytest.raises(ValueError, match="too large"):
        polya.fit_tree(wide, "chain")
    assert len(polya.fit_tree(wide).nodes) == 3999


@pytest.mark.parametrize("rows", [300, 5000])
def test_the_learned_tree_is_the_true_one_in_any_order(rows):
    rows = table(rows)
    tree = polya.fit_tree(rows).tree
    assert tree[1] == ("d", "e")
    assert polya.fit_tree(rows.sample(frac=1, random_state=0)[list("ebdac")]).tree == tree
    assert polya.fit_tree(rows.astype(pd.SparseDtype(int, 0))).tree == tree


def test_nodes_at_a_boundary():
    rows = small().assign(x=[1, 0, 0, 0, 0, 0], y=[0, 1, 0, 0, 0, 0], u=0, v=0)
    tree = (("pine", "fir", "oak"), ("x", "y"), ("u", "v"))
    fit = polya.fit_tree(rows, tree, list(rows))
    assert fit.nodes["status"].tolist()[1:] == ["interior", "unidentified", "empty"]
    assert fit.loglik == pytest.approx(fit.logpmf(rows).sum())
    assert fit.loglik < SMALL_LOGLIK
    assert fit.cov().loc["node 2", "node 2"].isna().all(axis=None)
    assert fit.posterior(rows).mean.gt(0).all(axis=None)
    assert len(fit.tidy()) == 28
    with pytest.raises(ValueError, match="'node 2', so its rho is unidentified"):
        fit.logpmf(rows.assign(x=2))
    assert np.isfinite(polya.fit_tree(rows, tree, list(rows), method="map").logpmf(rows + 2)).all()


def test_goodness_of_fit_tells_the_true_tree_from_another():
    rows = table(400)
    pvalues = [
        polya.fit_tree(rows, tree).goodness_of_fit(rows, n_resamples=199, rng=0).pvalue
        for tree in (TREE, (("a", "d", "c"), ("b", "e")))
    ]
    assert pvalues[1] < 0.02 < pvalues[0]


def test_saving(tmp_path):
    rows = table().assign(u=0, v=0)
    fit = polya.fit_tree(rows, columns=list(rows))
    fit.save(tmp_path / "tree.json")
    for again in (polya.load(tmp_path / "tree.json"), pickle.loads(pickle.dumps(fit))):
        assert (again.tree, str(again)) == (fit.tree, str(fit))
        assert_frame_equal(again.tidy(), fit.tidy())
        assert_frame_equal(again.posterior(rows).interval().low, fit.posterior(rows).interval().low)


def test_labels_stay_text():
    plt = pytest.importorskip("matplotlib.pyplot")
    fit = polya.fit_tree(small().set_axis(["$a_$", "<b>", "c"], axis=1), "chain")
    ax = fit.plot()
    ax.figure.canvas.draw()
    assert [float(text.get_text()) for text in ax.texts] == pytest.approx(fit.nodes["rho"][::-1].tolist(), abs=0.005)
    assert ax.get_yticklabels()[0].get_text().startswith(r"\$a_\$")
    assert "&lt;b&gt;" in fit._repr_html_()
    plt.close(ax.figure)


def test_a_long_chain_prints_and_pickles():
    tree = polya.fit_tree(np.random.default_rng(0).poisson(2, (3, 1500)), "chain").tree
    wanted = "".join(f"({k}, " for k in range(1499)) + "1499" + ")" * 1499
    assert repr(pickle.loads(pickle.dumps(tree))) == wanted


def test_a_missing_rank_is_named_so():
    rows = table().set_axis(pd.MultiIndex.from_arrays([["x", "x", "x", None, None], list("abcde")]), axis=1)
    assert rows.polya.fit_tree("columns").nodes.index.tolist() == ["root", "x", "(missing)"]
    assert re.search(r"\(missing\) +d \| e", rows.polya.fit_tree("columns").summary())


def test_the_plot_of_a_long_chain_shows_its_largest_categories():
    plt = pytest.importorskip("matplotlib.pyplot")
    rates = np.ones(200)
    rates[[100, 150]] = 2000, 1000
    ax = polya.fit_tree(np.random.default_rng(0).poisson(rates, (20, 200)), "chain").plot()
    tips = [text.get_text().rpartition(" (") for text in ax.get_yticklabels()]
    shares = [float(share.rstrip("%)")) for *_, share in tips]
    assert tips[np.argmax(shares)][0] == "100"
    assert sum(shares) == pytest.approx(100, abs=1.5)
    plt.close(ax.figure)


@pytest.mark.parametrize(
    "rows", [[[4, 4, 2], [4, 4, 2], [8, 8, 4]], [[9, 0, 0], [0, 7, 0], [0, 0, 3], [5, 0, 0]], [[4, 0, 0], [9, 0, 0]]]
)
def test_a_distribution_at_a_boundary_is_built_again_from_its_alpha(rows):
    law = polya.fit_tree(rows, "chain").distribution(3)
    again = polya.DirichletTreeMultinomial(3, law.tree, law.alpha)
    outcomes = [[a, b, 3 - a - b] for a in range(4) for b in range(4 - a)]
    assert_allclose(again.pmf(outcomes), law.pmf(outcomes), rtol=1e-12, atol=1e-45)
    assert_allclose(again.cov(), law.cov(), atol=1e-12)


def test_a_taxonomys_summary_has_the_largest_branches_by_their_own_names():
    ranks = [["Bacteria"] * 4 + ["Archaea"], ["rare", "scarce", "common", "usual", "other"]]
    rows = np.random.default_rng(0).poisson([1, 2, 90, 40, 20], (30, 5))
    summary = polya.fit_tree(pd.DataFrame(rows, columns=ranks), "columns").summary()
    assert "  common | usual | 2 more  " in summary


def test_a_taxonomy_in_the_wrong_form_gets_its_remedy():
    rows = table()
    taxonomy = pd.DataFrame({"family": list("ffggg"), "genus": list("ppqrs")})
    with pytest.raises(ValueError, match="goes in the table's columns"):
        polya.fit_tree(rows, taxonomy)
    with pytest.raises(polya.CountsError, match="Add a last level"):
        polya.fit_tree(rows.set_axis(pd.MultiIndex.from_frame(taxonomy), axis=1), "columns")
