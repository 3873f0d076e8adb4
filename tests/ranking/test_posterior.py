import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import polya
from polya._numerics.beta import prob_greater
from tests.tables import BY_STATUS, SMALL, SMALL_ALPHA, known, small


def test_shrink_is_the_posterior_mean_by_every_route():
    table = small().set_axis(list("uuvwxy")).assign(note="text")
    alpha = np.add(SMALL, SMALL_ALPHA)
    wanted = pd.DataFrame(alpha / alpha.sum(axis=1, keepdims=True), table.index, ["pine", "fir", "oak"])
    fit = known(table)
    for prior in ({"prior": fit}, {"prior": SMALL_ALPHA}, {"proportions": fit.proportions, "rho": fit.rho}):
        pd.testing.assert_frame_equal(table.polya.shrink(**prior), wanted, rtol=1e-9)
    pd.testing.assert_frame_equal(table.iloc[:, ::-1].assign(id=7).polya.shrink(prior=fit.alpha), wanted, rtol=1e-9)
    pd.testing.assert_frame_equal(fit.posterior(table).mean, wanted, rtol=1e-9)
    assert_allclose(polya.shrink(sparse.csr_array(SMALL), prior=SMALL_ALPHA), wanted, rtol=1e-9)
    assert_allclose(fit.posterior(table).alpha, alpha, rtol=1e-9)
    for held in ({}, {"rho": 0.2}, {"proportions": "uniform"}):
        pd.testing.assert_frame_equal(
            table.polya.shrink(**held), table.polya.fit(**held).posterior(table).mean, rtol=1e-9
        )


def test_new_rows_from_a_saved_prior():
    new = pd.DataFrame({"hits": [3, 0], "tries": [4, 0]})
    shrunk = new.polya.shrink(successes="hits", trials="tries", prior={"failure": 6, "success": 2})
    assert_allclose(shrunk["success"], [5 / 12, 0.25])


@pytest.mark.parametrize(
    ("prior", "reaches"), [([0.5, 0.5], True), ([1, 1], True), ([1.1, 1.1], False), ([80, 220], False)]
)
def test_an_interval_holds_an_end_where_the_density_is_greatest(prior, reaches):
    rows = np.array([[0, 3], [1, 2], [3, 0]])
    posterior = polya.posterior(rows, prior=prior)
    low, high = stats.beta.interval(0.95, *(rows + prior).T)
    if reaches:
        low[0], high[2] = 0, 1
    assert_allclose(posterior.interval(0), [low, high], rtol=1e-9)
    assert_allclose(posterior.score([1, 0]).iloc[:, 2:].T, [low, high], rtol=1e-9)


def test_groups_of_single_draws_are_refused():
    sales = pd.DataFrame({"shop": np.arange(2000) // 1000, "returned": np.arange(2000) % 10 == 0, "sold": 1}).astype(
        int
    )
    with pytest.raises(polya.CountsError, match="sum its rows first"):
        sales.polya.shrink(by="shop", successes="returned", trials="sold")
    with pytest.raises(polya.CountsError, match="sum its rows first"):
        sales.polya.shrink(prior=sales.polya.fit_by("shop", successes="returned", trials="sold"))
    shrunk = sales.polya.shrink(by="shop", successes="returned", trials="sold", rho=0)
    assert_allclose(shrunk["success"], 0.1, atol=0.002)


def test_intervals_scores_and_draws():
    posterior = pickle.loads(pickle.dumps(known(small()).posterior(small())))
    alpha = posterior.alpha.to_numpy()
    rest = alpha.sum(axis=1, keepdims=True) - alpha
    low, high = stats.beta.interval(0.9, alpha, rest)
    assert_allclose(posterior.interval(confidence_level=0.9), [low * (alpha > 1), high], rtol=1e-10)
    assert_allclose(posterior.interval("fir").high, stats.beta.ppf(0.975, alpha, rest)[:, 1], rtol=1e-10)
    assert_allclose(posterior.score([5, 2, 2]).iloc[:, 2:].T, 2 + 3 * np.array(posterior.interval("pine")), rtol=1e-9)
    assert_allclose(posterior.score([4, 4, 4]), [[4, 0, 4, 4]] * 6)

    score, draws = posterior.score({"oak": 3, "fir": 2, "pine": 1}), posterior.rvs(100_000, rng=0) @ [1, 2, 3]
    assert_allclose(score["mean"], draws.mean(axis=0), atol=0.005)
    assert_allclose(score["std"], draws.std(axis=0), rtol=0.01)
    assert_allclose(score[["conf_low", "conf_high"]].T, np.quantile(draws, [0.025, 0.975], axis=0), atol=0.03)
    assert list(posterior.rvs(rng=0)) == ["pine", "fir", "oak"]


def test_the_probability_that_one_rate_is_higher():
    table = pd.DataFrame({"hits": [12, 21]}, ["A", "B"])
    posterior = table.polya.fit(successes="hits", trials=200, proportions=0.5, rho=0.5).posterior(table)
    assert posterior.prob_greater("B", "A") == pytest.approx(0.9496492, abs=1e-7)
    assert posterior.prob_greater("A", "B", category="failure") == pytest.approx(0.9496492, abs=1e-7)
    with pytest.raises(ValueError, match="0 rows have the index label 'C'"):
        posterior.prob_greater("A", "C")
    with pytest.raises(ValueError, match="category="):
        small().polya.fit().posterior(small()).prob_greater(0, 1)


@pytest.mark.parametrize("first", [(1, 0.001), (3, 7.5), (40, 1e6), (2000, 3000.5)])
@pytest.mark.parametrize("second", [(1e-3, 1e-3), (0.01, 50), (2.5, 4), (35, 1e6), (4e8, 6e8)])
@mp.workdps(40)
def test_prob_greater_against_the_finite_sum_for_a_whole_a(first, second):
    (a, b), (c, d) = first, map(mp.mpf, second)
    b = mp.mpf(b)
    wanted = float(sum(mp.beta(c + i, b + d) / ((b + i) * mp.beta(1 + i, b) * mp.beta(c, d)) for i in range(a)))
    assert prob_greater(first, second) == pytest.approx(wanted, abs=1e-9)
    assert prob_greater(second, first) == pytest.approx(1 - wanted, abs=1e-9)


def test_known_boundaries_give_means_and_refuse_false_certainty():
    new = [(3, 1, 0), (0, 0, 0)]
    for status, wanted in (("multinomial", [[0.2, 0.3, 0.5]] * 2), ("all-or-none", [[0.75, 0.25, 0], [0.2, 0.6, 0.2]])):
        fit = known(BY_STATUS[status])
        posterior = fit.posterior(new)
        assert_allclose(posterior.mean, wanted)
        assert_allclose(polya.shrink(new, prior=fit), wanted)
        for call, arguments in (("interval", ()), ("rvs", ()), ("score", ([1, 2, 3],)), ("prob_greater", (0, 1))):
            with pytest.raises(ValueError, match=r"mislead.*rho="):
                getattr(posterior, call)(*arguments)


def test_a_category_that_cannot_occur_does_not_touch_a_score():
    table = small().assign(elm=0)
    posterior = known(table).posterior(table)
    assert_allclose(posterior.score([5, 5, 5, 1]), [[5, 0, 5, 5]] * 6)
    assert_allclose(posterior.score([1, 2, 2, 100]), known(small()).posterior(small()).score([1, 2, 2]))
