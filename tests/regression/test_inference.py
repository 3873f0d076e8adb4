import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

import polya
from tests.simulations.comparisons import regression_coverage, term_rate

OUT_OF = {"successes": "y", "trials": "n"}


def flat(result):
    return " ".join(repr(result).split())


def table_of(rows, rho=0.1, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=rows), "arm": np.arange(rows) % 2, "n": 60})
    return table.assign(y=polya.BetaBinomial(60, p=expit(table["x"].to_numpy() - 1), rho=rho).rvs(rng=rng))


@pytest.mark.parametrize("method", ["quasi", "mle"])
def test_without_an_intercept_only_a_factor_keeps_the_constant(method):
    table = table_of(60).assign(dose=np.linspace(1, 2, 60), diet=list("abc") * 20)
    assert table.polya.regress("~ 0 + poly(dose, 2, raw=True)", **OUT_OF, method=method).test("dose").df == 2
    tests = [table.polya.regress(text, **OUT_OF, method=method).test("diet") for text in ("~ 0 + diet", "~ diet")]
    assert tests[0].df == 2
    assert_allclose(tests[0].pvalue, tests[1].pvalue, rtol=1e-6)


def test_with_many_rows_the_test_is_the_generalised_score_test():
    table = table_of(4000).assign(z=lambda t: t["x"] + t["arm"])
    null, share = np.c_[np.ones(4000), table["x"]], table["y"].to_numpy() / 60
    mean = expit(null @ optimize.root(lambda b: null.T @ (share - expit(null @ b)), [0, 0]).x)
    root = (mean * (1 - mean)) ** 0.25
    added = table["z"].to_numpy() - null @ np.linalg.lstsq(null * root[:, None], table["z"] * root, rcond=None)[0]
    scores = added * (share - mean)
    test = table.polya.regress("~ x + z", **OUT_OF).test("z")
    assert test.statistic == pytest.approx(scores.sum() ** 2 / (scores @ scores), rel=5e-3)


@pytest.mark.parametrize("clustered", [False, True])
def test_robust_errors_are_the_sandwich_of_scipys_likelihood(clustered):
    table = table_of(1500)
    table = table.assign(y=np.where(np.abs(table["x"]) > 1.5, 60 * (table["y"] > 20), table["y"]))
    table = pd.concat([table] * 2).rename_axis("animal") if clustered else table
    model = table.polya.regress("~ x", **OUT_OF, cluster="animal" if clustered else None, method="mle")
    tidy, steps = model.tidy(), 1e-4 * np.eye(3)

    def loglik(z):
        p = expit(z[0] + z[1] * table["x"].to_numpy())
        return stats.betabinom.logpmf(table["y"], 60, p * np.exp(z[2]), (1 - p) * np.exp(z[2]))

    def scores(z):
        return np.array([loglik(z + step) - loglik(z - step) for step in steps]) / 2e-4

    peak = tidy["estimate"].to_numpy()
    bread = np.linalg.inv([(scores(peak - step) - scores(peak + step)).sum(axis=1) / 2e-4 for step in steps])
    moves = bread @ scores(peak).reshape(3, -1, 1500).sum(axis=1)
    wanted = np.maximum(np.sqrt((moves**2).sum(axis=1)), tidy["std_error"])
    assert_allclose(tidy["robust_std_error"], wanted, rtol=5e-3)
    assert tidy["robust_std_error"][1] > 1.05 * tidy["std_error"][1]


def test_unequal_spread_is_named_and_misleads_neither_test_nor_interval():
    arm = np.arange(4000) % 2
    rows = polya.DirichletMultinomial(40, proportions=[0.05, 0.15, 0.8], rho=0.05 + 0.2 * arm).rvs(rng=0)
    table = pd.DataFrame(rows, columns=list("abc")).assign(arm=arm, other=np.arange(4000) % 3 == 0)
    for counts in ({"columns": list("abc")}, {"successes": "a", "trials": 40}):
        model = table.polya.regress("~ arm + other", **counts)
        slope = model.tidy().iloc[1]
        assert slope["conf_low"] < 0 < slope["conf_high"]
        biased = table.polya.regress("~ arm + other", **counts, method="mle")
        assert biased.tidy()["conf_high"][1] < 0
        assert "That can bias the estimates" in flat(biased)
        assert model.test("arm").pvalue > 0.05
        assert "The spread depends on arm, which" in flat(model)
        assert "spread depends" not in flat(table.polya.regress("~ arm + other", **counts, concentration="~ arm"))


def test_pairs_get_an_adjusted_rho():
    table = table_of(120).assign(pair=np.arange(120) // 2)
    table["y"] = polya.BetaBinomial(60, p=expit(np.sin(table["pair"].to_numpy())), rho=0.1).rvs(rng=0)
    model = table.polya.regress("~ arm + C(pair)", **OUT_OF)
    level = model.tidy().iloc[-1]
    assert level["conf_low"] < np.log(9) < level["estimate"] - 2 * level["std_error"]
    assert float(flat(model).split("adjusted for them it is ")[1][:5]) == pytest.approx(0.1, rel=0.3)


def test_three_pairs_cover_and_agree_with_the_test():
    slope, _, agreement = regression_coverage(6, True, 2, 0.05, [60], 150)
    assert 0.9 <= slope <= 0.99
    assert agreement == 1


def test_the_level_holds_beside_a_correlated_term():
    assert term_rate(3, 30, 200) <= 0.08


def test_clusters_give_what_compare_gives():
    table = table_of(60).assign(animal=np.arange(60) % 14, n=np.arange(60, 120))
    test = table.polya.regress("~ arm", **OUT_OF, cluster="animal").test("arm")
    assert test.pvalue == pytest.approx(table.polya.compare("arm", **OUT_OF, cluster="animal").pvalue)
    with pytest.raises(ValueError, match="clusters are too few"):
        table.polya.regress("~ arm", **OUT_OF, cluster="arm").test("arm")
