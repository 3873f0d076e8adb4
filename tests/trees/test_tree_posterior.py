import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, stats
from scipy.special import expit

import polya
from tests.tables import draw, real_table

A, B = np.array([1.0, 30, 12]), np.array([2.0, 30, 6])


def chain_rows(rng, totals, a=A, b=B):
    """Each row's true proportions, by breaking a stick, and its counts."""
    breaks = rng.beta(a, b, (len(totals), 3))
    truth = np.c_[breaks, np.ones(len(totals))] * np.c_[np.ones(len(totals)), (1 - breaks).cumprod(axis=1)]
    return truth, rng.multinomial(totals, truth)


def rows_under(law, rows=500, seed=0):
    rng = np.random.default_rng(seed)
    totals = np.geomspace(10, 300, rows).astype(int)
    if law == "Dirichlet":
        truth = rng.dirichlet([4, 3, 2, 1], rows)
        return truth, rng.multinomial(totals, truth)
    if law == "tree":
        return chain_rows(rng, totals)
    if law == "tree with a trend":
        p = np.c_[expit(0.6 * np.log(totals) - 3), np.full((rows, 2), 0.5)]
        return chain_rows(rng, totals, p * [20, 60, 8], (1 - p) * [20, 60, 8])
    second = (np.arange(rows) % 3 == 0)[:, None]
    return chain_rows(rng, totals, np.where(second, [20, 3, 30], [5, 30, 5]), np.where(second, [10, 20, 5], 20))


LAWS = {
    "Dirichlet": polya.Fit,
    "tree": polya.TreeFit,
    "tree with a trend": polya.TreeTrend,
    "mixture of 2 trees": polya.TreeMixture,
}


def test_many_rows_give_the_conjugate_posterior():
    rng = np.random.default_rng(0)
    fit = polya.fit_tree(chain_rows(rng, np.full(50_000, 100))[1], "chain")
    alpha = fit.tidy().query("parameter == 'alpha'")["estimate"].to_numpy().reshape(3, 2)
    x = np.array([[1, 4, 0, 2], [2, 9, 3, 1]])
    later = x[:, ::-1].cumsum(axis=1)[:, -2::-1]
    truth = [chain_rows(rng, np.ones(400_000, int), alpha[:, 0] + x[i, :3], alpha[:, 1] + later[i])[0] for i in (0, 1)]
    posterior, values = fit.posterior(x), [5, 4, 2, 1]
    assert_allclose(posterior.mean, np.mean(truth, axis=1), atol=1e-3)
    assert_allclose(posterior.score(values)["std"], np.std(np.dot(truth, values), axis=1), rtol=5e-3)
    # Below the root a beta law only approximates a product of them.
    low, high = np.array(posterior.interval())[:, :, None]
    assert_allclose(np.mean((low < truth) & (truth < high), axis=1), 0.95, atol=0.005)
    assert_allclose(posterior.interval(0).low[0], stats.beta.ppf(0.025, *(alpha[0] + [1, 6])), rtol=1e-3)
    first = np.mean(truth[0] @ values > truth[1] @ values)
    assert posterior.prob_greater(0, 1, values=values) == pytest.approx(first, abs=0.02)
    assert posterior.rank(values, rng=0)["prob_first"][0] == pytest.approx(first, abs=0.02)


@pytest.mark.parametrize("law", LAWS)
def test_the_true_law_is_picked_and_covers(law, tmp_path):
    truth, x = rows_under(law)
    table, best = polya.select_model(x)
    assert (table["best"].idxmax(), type(best)) == (law, LAWS[law])
    assert_allclose([table.loc[law, "loglik"], best.loglik], best.logpmf(x).sum(), rtol=1e-9)
    assert table.loc[law, "bic"] == pytest.approx(best.bic)

    posterior = polya.posterior(x)
    low, high = posterior.interval()
    assert 0.93 < ((low <= truth) & (truth <= high)).mean(axis=None) < 0.97
    assert law.split()[-1] in posterior.summary().partition("Prior")[2].splitlines()[0]
    assert_frame_equal(polya.shrink(x), posterior.mean)
    assert_allclose(posterior.score([0, 1, 0, 0])[["conf_low", "conf_high"]], np.c_[low[1], high[1]], rtol=1e-6)
    some = posterior.take([0, 1, 2])
    draws = some.rvs(40_000, rng=0) @ [1, 2, 3, 7]
    assert_allclose(some.score([1, 2, 3, 7])[["mean", "std"]], np.c_[draws.mean(axis=0), draws.std(axis=0)], rtol=0.02)

    best.save(tmp_path / "best.json")
    loaded = polya.load(tmp_path / "best.json")
    assert str(loaded) == str(best)
    assert_frame_equal(polya.posterior(x, prior=loaded).interval().low, low)
    assert np.isfinite(loaded.posterior([[0, 0, 0, 0], [0, 10**9, 0, 0]]).interval()).all()


@pytest.mark.parametrize("law", LAWS)
def test_order_container_and_weights_do_not_count(law):
    table = pd.DataFrame(rows_under(law, 300)[1], columns=list("abcd"))
    wanted = polya.shrink(table)
    shuffled = table.sample(frac=1, random_state=0)[list("cadb")]
    assert_frame_equal(polya.shrink(shuffled).reindex_like(wanted), wanted, rtol=1e-6)
    assert_allclose(polya.shrink(sparse.csr_array(table)), wanted, rtol=1e-6)
    assert_allclose(polya.shrink(table, weights=np.full(300, 2)), polya.shrink(pd.concat([table] * 2))[:300], rtol=1e-6)


def test_empty_rows_do_not_move_a_groups_weights_in_a_mixture():
    rows = rows_under("mixture of 2 trees", 300)[1]
    group = np.arange(600) % 7
    wanted = polya.posterior(rows, by=group[:300])
    assert "Mixture" in wanted.summary()
    assert_allclose(polya.shrink(np.vstack([rows, 0 * rows]), by=group)[:300], wanted.mean, rtol=1e-9)


def test_a_small_table_keeps_the_dirichlet():
    x = rows_under("tree", 29)[1]
    assert_allclose(polya.posterior(x).interval(), polya.fit(x).posterior(x).interval(), rtol=1e-9)
    assert "No other law is tried" in str(polya.select_model(x))


def test_a_very_wide_table_keeps_the_dirichlet():
    x = sparse.random(40, 5001, 0.01, random_state=0, data_rvs=np.ones, format="csr")
    assert polya.select_model(x).table.index.tolist() == ["multinomial", "Dirichlet"]


def test_multinomial_rows_still_get_intervals():
    x = np.random.default_rng(0).multinomial(50, [0.5, 0.3, 0.2], 200)
    assert "The multinomial may do" in str(polya.select_model(x))
    assert polya.posterior(x).has_intervals


def test_groups_under_a_tree():
    rng = np.random.default_rng(0)
    group = np.arange(300) % 3
    truth, x = chain_rows(rng, np.full(300, 20), A * np.c_[np.ones(300), 1 + group / 2, np.ones(300)], B)
    posterior = polya.posterior(x, by=group)
    low, high = posterior.interval()
    assert "Dirichlet tree, by group" in str(posterior)
    assert 0.92 < ((low <= truth) & (truth <= high)).mean(axis=None) < 0.98
    assert ((posterior.mean - truth) ** 2).sum().sum() < ((polya.shrink(x) - truth) ** 2).sum().sum()
    assert posterior.rank(0, n_resamples=50, rng=0).shape == (300, 4)


def grouped_rows(law):
    """Groups that differ in their level under a trend, or in the components' weights under a mixture."""
    rng = np.random.default_rng(0)
    group = np.arange(600) % 6
    if law == "trend":
        totals = np.geomspace(10, 300, 600).astype(int)
        p = np.c_[expit(0.6 * np.log(totals) - 3.5 + group / 4), np.full((600, 2), 0.5)]
        return group, *chain_rows(rng, totals, p * [60, 60, 8], (1 - p) * [60, 60, 8])
    second = (rng.random(600) < group / 5)[:, None]
    shapes = np.where(second, [20, 3, 30], [10, 10, 15]), np.where(second, [20, 20, 5], [30, 15, 10])
    return group, *chain_rows(rng, np.full(600, 15), *shapes)


@pytest.mark.parametrize("law", ["trend", "Mixture"])
def test_groups_differ_within_the_law(law):
    group, truth, x = grouped_rows(law)
    plain = polya.shrink(x)
    posterior = polya.posterior(x, by=group)
    assert law in str(posterior)
    assert "by group" in str(posterior)
    assert ((posterior.mean - truth) ** 2).to_numpy().sum() < 0.95 * ((plain - truth) ** 2).to_numpy().sum()
    low, high = posterior.interval()
    assert 0.92 < ((low <= truth) & (truth <= high)).mean(axis=None) < 0.98
    shuffled = polya.shrink(x, by=np.random.default_rng(0).permutation(group))
    assert (shuffled - plain).abs().mean(axis=None) < 0.2 * (plain - truth).abs().mean(axis=None)

    pair = posterior.take([0, 6])
    values = [1, 2, 3, 7]
    draws = pair.rvs(40_000, rng=0) @ values
    assert_allclose(pair.score(values)[["mean", "std"]], np.c_[draws.mean(axis=0), draws.std(axis=0)], rtol=0.02)
    first = np.mean(draws[:, 0] > draws[:, 1])
    assert pair.prob_greater(0, 6, values=values) == pytest.approx(first, abs=0.02)
    assert pair.rank(values, rng=0)["prob_first"][0] == pytest.approx(first, abs=0.02)


@pytest.mark.parametrize("law", ["trend", "Mixture"])
def test_groups_take_weights_and_rows_without_counts(law):
    group, _, x = grouped_rows(law)
    group = np.append(group, 6)
    x = np.vstack([x, [0, 0, 0, 0]])
    repeated = polya.shrink(sparse.csr_array(np.vstack([x, x])[::-1]), by=np.tile(group, 2)[::-1])
    assert_allclose(polya.shrink(x, by=group, weights=np.full(601, 2)), repeated[:600:-1], rtol=1e-5)


def test_rare_counts_in_groups_of_two_are_covered_under_a_trend():
    rng = np.random.default_rng(0)
    totals = rng.permutation(np.geomspace(5, 300, 1200)).astype(int)
    group = np.arange(1200) // 2
    mean = expit(-6.8 + 0.5 * np.log(totals) + rng.normal(0, 0.5, 600)[group])
    truth = rng.beta(99 * mean, 99 * (1 - mean))
    hits = rng.binomial(totals, truth)
    posterior = polya.posterior(np.c_[hits, totals - hits], by=group)
    assert "trend" in str(posterior)
    low, high = posterior.interval(0)
    assert 0.92 < np.mean((low <= truth) & (truth <= high)) < 0.98


def test_a_trend_that_is_due_to_the_groups_goes():
    rng = np.random.default_rng(0)
    group = np.arange(1000) % 5
    totals = rng.integers(10, 40, 1000) * 2**group
    hits = rng.binomial(totals, rng.beta(20 + 10 * group, 80 - 10 * group))
    # A row of no weight and one count shows the prior of the last group, at the least total.
    x = np.vstack([np.c_[hits, totals - hits], [1, 0]])
    posterior = polya.posterior(x, by=np.append(group, 4), weights=np.append(np.ones(1000), 0))
    assert "trend" in str(posterior)
    assert posterior.mean.iloc[-1, 0] == pytest.approx(61 / 101, abs=0.04)


def test_a_tree_s_interval_reaches_0_only_for_a_category_that_the_row_lacks():
    rng = np.random.default_rng(0)
    x = chain_rows(rng, np.full(300, 30), np.array([9, 9, 0.3]), np.array([0.3, 0.3, 0.3]))[1]
    low = polya.fit_tree(x, "chain").posterior(x).interval(2).low
    assert ((low == 0) == (x[:, 2] == 0)).all()


def test_a_slope_is_the_regressions():
    pytest.importorskip("formulaic")
    x = rows_under("tree with a trend", 2000)[1]
    frame = pd.DataFrame({"x": x[:, 0], "n": x.sum(axis=1)})
    slope = frame.polya.select_model(successes="x", trials="n").best.nodes["slope"].item()
    model = frame.assign(z=np.log(frame["n"])).polya.regress("~ z", successes="x", trials="n", method="mle")
    assert abs(slope) == pytest.approx(model.tidy().set_index("term").loc["z", "estimate"], rel=2e-3)
    assert abs(slope) == pytest.approx(0.6, abs=0.05)


def test_players_with_few_at_bats():
    players, reference = real_table("lahman_career")
    few = players[players["AB"] <= 20]
    shrunk = players.polya.shrink(**reference["counts"])["success"][few.index]
    assert shrunk.mean() == pytest.approx(few["H"].sum() / few["AB"].sum(), abs=0.02)


AWKWARD = {
    "single draws": np.eye(3, dtype=int)[np.arange(300) % 3],
    "all or none": np.eye(3, dtype=int)[np.arange(300) % 3] * np.arange(1, 301)[:, None],
    "one category": np.outer(np.arange(300), [0, 1, 0]),
    "identical": np.tile([5, 3, 2], (300, 1)),
    "separated": np.c_[np.arange(300) < 150, np.arange(300) >= 150] * np.arange(1, 301)[:, None],
    "unused columns": np.c_[draw(0, [1, 2, 3], np.full(300, 9)), np.zeros((300, 3), int)],
    "huge": draw(0, [1, 2, 3], np.geomspace(1, 1e12, 100).astype(int)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_tables(name):
    x = AWKWARD[name]
    posterior = polya.posterior(x)
    low, high = posterior.interval()
    assert_allclose(posterior.mean.sum(axis=1), 1)
    assert ((low >= 0) & (low <= high) & (high <= 1)).all(axis=None)
    assert np.isfinite(posterior.score(np.arange(x.shape[1]))).all(axis=None)
    assert str(polya.select_model(x).best)
    if name != "single draws":
        assert np.isfinite(polya.posterior(x, by=np.arange(len(x)) // 70).interval()).all()


def test_a_sparse_dirichlet_table_keeps_the_dirichlet():
    rng = np.random.default_rng(0)
    alpha = 1 / np.arange(1, 201)
    counts = rng.multinomial(5, rng.dirichlet(100 * alpha / alpha.sum(), 50))
    assert polya.select_model(counts).table.loc["Dirichlet", "best"]


def test_groups_take_a_node_without_counts():
    counts = np.c_[rows_under("tree")[1], np.zeros((500, 2), int)]
    posterior = polya.posterior(counts, by=np.arange(500) % 2)
    assert "tree, by group" in repr(posterior)
    assert_allclose(posterior.mean.sum(axis=1), 1)


@pytest.mark.parametrize("law", ["tree with a trend", "mixture"])
def test_a_category_that_the_sample_lacks_has_its_prior_from_all_rows(law):
    counts = np.c_[rows_under(law, 20_000)[1], np.zeros(20_000, int)]
    counts[10_000] = 4, 4, 4, 3, 35
    assert polya.shrink(counts).iloc[10_000, 4] > 0.6


def test_a_few_odd_rows_do_not_cost_the_trend():
    rng = np.random.default_rng(0)
    n = np.exp(rng.uniform(1, 8, 600)).astype(int)
    rate = 1 / (1 + np.exp(2 - 0.15 * np.log(n) - rng.normal(0, 0.2, 600)))
    y = rng.binomial(n, rate)
    table = np.vstack([np.column_stack([y, n - y]), [[0, 500]] * 5])
    low, high = (end.to_numpy()[:600] for end in polya.posterior(table).interval(0))
    assert ((low < rate) & (rate < high))[n < 20].mean() > 0.9
