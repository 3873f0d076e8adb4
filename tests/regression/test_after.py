"""Offsets, a fixed rho, and what follows a regression. The numbers from R are those of glmmTMB."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit, softmax
from scipy.stats import poisson

import polya
from tests.regression.test_inference import OUT_OF, table_of
from tests.regression.test_regress import K3, simulated
from tests.simulations.ranking import regression_coverage
from tests.simulations.regression import band_coverage, simulated_power


def test_an_offset_is_a_coefficient_held_fixed():
    table = table_of(200).assign(o=lambda t: np.cos(t.index))
    model = table.polya.regress("~ x", **OUT_OF, offset="o", method="mle")

    def cost(z):
        p = expit(z[0] + z[1] * table["x"] + table["o"])
        return -stats.betabinom.logpmf(table["y"], 60, p * np.exp(z[2]), (1 - p) * np.exp(z[2])).sum()

    wanted = optimize.minimize(cost, np.zeros(3))
    assert_allclose(model.tidy()["estimate"], wanted.x, atol=1e-4)
    assert model.logpmf(table).sum() == pytest.approx(-wanted.fun) == model.loglik
    turned = table.polya.regress("~ x", **OUT_OF, offset="o", reference="success", method="mle")
    assert_allclose(turned.predict(table), model.predict(table))
    with pytest.raises(ValueError, match="from an array"):
        table.polya.regress("~ x", **OUT_OF, offset=table["o"].to_numpy()).predict(table)
    with pytest.raises(ValueError, match="offset is nan in row 0"):
        model.predict(table.assign(o=np.nan))


def test_an_offset_along_a_term_only_moves_its_coefficient():
    table = simulated().assign(o=lambda t: 2 * t["x"])
    plain, model = (table.polya.regress("~ x + arm", K3, reference="c", offset=o) for o in (None, {"a": "o"}))
    assert (plain.coef - model.coef).loc["x", "a"] == pytest.approx(2)
    assert model.test("arm").statistic == pytest.approx(plain.test("arm").statistic, rel=1e-3)
    assert_allclose(model.predict_interval(table), plain.predict_interval(table), rtol=1e-4)
    with pytest.raises(ValueError, match="which each offset belongs to"):
        table.polya.regress("~ x", K3, offset="o")


def test_the_test_is_of_the_slope_beyond_the_offset():
    model = table_of(300).polya.regress("~ x", **OUT_OF, offset="x")
    assert model.test("x").pvalue > 0.05
    assert_allclose(model.test_categories("x")["pvalue"], model.test("x").pvalue)
    assert model.test("x", n_resamples=99, rng=0).pvalue > 0.05


def test_rho_0_is_logistic_regression():
    table = pd.DataFrame({"arm": ["a", "b"], "y": [30, 55], "n": [200, 210]})
    model = table.polya.regress("~ arm", **OUT_OF, rho=0)
    assert_allclose(model.coef["success"], [np.log(30 / 170), np.log(55 * 170 / 155 / 30)])
    assert model.std_error.iloc[1, 0] == pytest.approx(np.sqrt(1 / 30 + 1 / 170 + 1 / 55 + 1 / 155))
    assert model.aic == pytest.approx(4 - 2 * stats.binom.logpmf(table["y"], table["n"], table["y"] / table["n"]).sum())
    assert model.test("arm").pvalue == pytest.approx(stats.chi2_contingency([[30, 170], [55, 155]], False).pvalue)
    margin = 1.959964 * np.sqrt(1 / 30 + 1 / 170)
    assert model.predict_interval(table)[0].iloc[0, 0] == pytest.approx(expit(logit(0.15) - margin))
    contrast = model.contrast(table[:1], table[1:]).loc["success"]
    error = np.sqrt(0.15 * 0.85 / 200 + 55 * 155 / 210**3)
    assert contrast["conf_high"] == pytest.approx(55 / 210 - 0.15 + 1.959964 * error)
    assert contrast["pvalue"] == pytest.approx(model.test("arm").pvalue)
    assert (model.predict(table, "rho") == 0).all()
    assert "fixed at 0" in model.summary()


def test_a_fixed_rho_equals_that_of_fit():
    table = simulated(50)
    assert table.polya.regress("~ 1", K3, rho=0.2).loglik == pytest.approx(table.polya.fit(K3, rho=0.2).loglik)
    for options in ({"rho": 1}, {"rho": -1}, {"rho": 0, "concentration": "~ x"}):
        with pytest.raises(ValueError, match="rho"):
            table.polya.regress("~ 1", K3, **options)


@pytest.mark.parametrize("cluster", [None, "animal"])
def test_a_band_at_0_is_the_intercepts_interval(cluster):
    table = table_of(48, 0.3).assign(animal=np.arange(48) % 12)
    model = table.polya.regress("~ C(arm)", **OUT_OF, cluster=cluster)
    ends = [end.iloc[0, 0] for end in model.predict_interval(table)]
    assert_allclose(
        logit(ends), model.tidy().loc[0, ["conf_low", "conf_high"]].astype(float), rtol=1e-2 if cluster else 1e-6
    )


def test_covariances_and_contrasts_against_finite_differences():
    table = simulated().assign(never=0)
    model = table.polya.regress("~ x", [*K3, "never"], reference="c", rho=0.1)
    cov, peak = model.cov().to_numpy()[:4, :4], model.coef.to_numpy().T.ravel()[:4]

    def effect(z):
        p = [softmax(np.c_[np.c_[np.ones(300), table["x"] + d] @ z.reshape(2, 2).T, np.zeros(300)], 1) for d in (0, 1)]
        return (p[1] - p[0]).mean(axis=0)

    slopes = np.array([effect(peak + step) - effect(peak - step) for step in 1e-5 * np.eye(4)]) / 2e-5
    contrast = model.contrast(table, table.assign(x=table["x"] + 1))
    far = np.where(effect(peak) > 0, contrast["conf_high"][:3], -contrast["conf_low"][:3])
    assert_allclose(far, np.abs(effect(peak)) + 1.959964 * np.sqrt(np.diag(slopes.T @ cov @ slopes)), 1e-6)
    assert list(contrast.loc["never", ["effect", "pvalue"]]) == [0, 1]
    model = table.polya.regress("~ x", [*K3, "never"])
    assert_allclose(np.sqrt(np.diag(model.cov("robust"))), model.tidy()["robust_std_error"])
    assert model.cov().index[-1][0] == "concentration_coef"


def test_bands_and_contrasts_cover():
    assert all(0.92 <= share <= 0.99 for share in band_coverage(20, 2, 0.1, tables=120))


def test_bands_and_ratios_at_a_limit():
    table = table_of(20).assign(y=lambda t: t["y"] * t["arm"])
    model = table.polya.regress("~ arm", **OUT_OF)
    low, high = model.predict_interval(table[:2])
    assert low.iloc[0, 0] == 0 < high.iloc[0, 0] == pytest.approx(1 - low.iloc[0, 1])
    assert 0 < low.iloc[1, 0] < high.iloc[1, 0] < 1
    contrast = model.contrast(table[:1], table[1:2]).loc["success"]
    assert 0 < contrast["conf_low"] < contrast["effect"] < contrast["conf_high"] < 1
    assert contrast["ratio"] == contrast["ratio_high"] == np.inf


def test_a_limit_gets_wilsons_bound_and_the_score_test():
    rows = pd.DataFrame({"arm": [0] * 4 + [1] * 20, "y": [0] * 4 + [1, 0, 0, 1, 0] * 4})
    model = polya.regress(rows, "~ arm", successes="y", trials=30, rho=0)
    wilson = stats.binomtest(0, 120).proportion_ci(method="wilson")
    assert model.predict_interval(rows[:1]).high.iloc[0, 0] == pytest.approx(wilson.high)
    found = model.contrast(rows.assign(arm=0), rows.assign(arm=1)).loc["success"]
    assert found["pvalue"] == pytest.approx(stats.chi2_contingency([[0, 120], [8, 592]], correction=False).pvalue)
    assert found["ratio_low"] < 1 < found["ratio_high"]


@pytest.mark.parametrize("levels", [2, 70])
def test_zeros_at_a_low_offset_say_little(levels):
    rows = pd.DataFrame(
        {"g": np.arange(levels).repeat(6), "y": np.resize([8, 14, 11, 6, 15, 10], 6 * levels), "o": 0.0}
    )
    rows.loc[rows["g"] == 1, ["y", "o"]] = 0, -4
    model = polya.regress(rows, "~ C(g)", successes="y", trials=100, offset="o", rho=0)
    new, square = pd.DataFrame({"g": [0, 1, 1], "o": [0, 0, -4]}), stats.norm.ppf(0.975) ** 2
    assert_allclose(
        model.predict_interval(new).high["success"][1:], square / (square + 600 * np.exp([-4, 0])), rtol=1e-4
    )
    assert model.contrast(new[:1], new[1:2])["pvalue"].min() > 0.2


def test_a_level_without_successes_ranks_below_one_with():
    rows = pd.DataFrame({"g": np.repeat(["a", "none", "one"], 4), "y": [150, 400, 250, 90] + [0] * 7 + [1]})
    mean = polya.regress(rows, "~ g", successes="y", trials=1000).posterior(rows).mean["success"]
    assert 0 < mean[4] < mean[8]


def test_a_posterior_without_covariates_is_near_that_of_a_fit():
    for last in (24, 33, 70):
        shops = pd.DataFrame({"y": [9, 14, 11, 7, last], "n": [100, 110, 90, 80, 200]})
        counts = {"successes": "y", "trials": "n"}
        ours, fitted = (
            model.posterior(shops) for model in (polya.regress(shops, "~ 1", **counts), polya.fit(shops, **counts))
        )
        assert_allclose(ours.interval("success"), fitted.interval("success"), atol=0.005)


def test_posteriors_of_ten_rows_cover():
    assert 0.9 < regression_coverage(2, 10, 0.02, tables=60) < 0.99


def test_the_concentrations_likelihood_ratio():
    table = simulated()
    full, null = (table.polya.regress("~ x", K3, concentration=text, method="mle") for text in ("~ x + arm", "~ arm"))
    test = full.test("x", part="concentration")
    assert (test.statistic, test.df) == pytest.approx((2 * (full.loglik - null.loglik), 1))
    assert stats.chi2.sf(test.statistic, 1) * 0.999 <= test.pvalue < 0.01
    assert table.polya.regress("~ x", K3, concentration="~ 0 + arm").test("arm", part="concentration").df == 2
    with pytest.raises(ValueError, match="no coefficient left"):
        table.polya.regress("~ x", K3).test("Intercept", part="concentration")


def test_residuals_lie_between_scipys_quantiles_and_are_normal():
    table = simulated(600)
    model = table.polya.regress("~ x + arm", K3, concentration="~ x")
    residuals, alpha, n = model.residuals(table, rng=0), model.predict(table, "alpha"), table[K3].sum(axis=1)
    law, levels = stats.betabinom(n, alpha["a"], alpha["b"] + alpha["c"]), stats.norm.cdf(residuals["a"])
    assert ((law.cdf(table["a"] - 1) - 1e-9 <= levels) & (levels <= law.cdf(table["a"]) + 1e-9)).all()
    assert all(stats.kstest(residuals[name], "norm").pvalue > 0.01 for name in K3)
    assert_allclose(model.logpmf(table), stats.dirichlet_multinomial.logpmf(table[K3], alpha, n))
    assert model.residuals(table.assign(a=0, b=0, c=0)).isna().all(axis=None)


def test_a_far_count_keeps_a_finite_residual():
    model = (table := table_of(50, 0.001)).polya.regress("~ x", **OUT_OF, rho=0)
    assert 40 < model.residuals(table.assign(x=0, y=9000, n=9000), rng=0).iloc[0, 0] < np.inf


def test_the_distribution_simulates_the_rows():
    table = table_of(40).set_axis(range(100, 140))
    model = table.polya.regress("~ x", **OUT_OF)
    draws = model.distribution(table.drop(columns="y")).rvs(rng=0)
    assert draws.index.equals(table.index)
    assert (draws.sum(axis=1) == 60).all()
    assert_allclose(model.distribution(table[["x"]], n=7).mean(), 7 * model.predict(table))


def test_the_plot_finds_a_missed_covariate_and_counts_zeros():
    plt = pytest.importorskip("matplotlib.pyplot")
    table = table_of(200).rename(columns={"x": "$x$"})
    assert table.polya.regress("~ arm", **OUT_OF).plot(table, rng=0).get_xlabel() == r"\$x\$"
    model = table.polya.regress("~ `$x$`", **OUT_OF)
    assert model.plot(table, rng=0).get_xlabel() == "success: predicted proportion"
    view = model.residual_view(table.assign(y=table["y"] * (table.index % 4 > 0)), None, "arm", 0)
    assert view.is_zero.sum() > 3 * view.expected_zeros
    assert model.plot(table, against="arm", rng=0).get_xlabel() == "arm"
    plt.close("all")


def test_the_summary_has_titles_and_the_tests_p_value():
    model = table_of(40).polya.regress("~ x + arm", **OUT_OF)
    lines = model.summary().splitlines()
    headers = [k for k, line in enumerate(lines) if line.endswith("p-value")]
    assert [lines[k - 1].split(":")[0] for k in headers] == ["Proportions", "Concentration"]
    assert float(lines[headers[0] + 3].split()[-1]) == pytest.approx(model.test("arm").pvalue, rel=5e-3)


def test_a_category_that_never_occurs_has_a_p_value_of_1():
    table = simulated(60).assign(never=0)
    tests = table.polya.regress("~ x", ["never", *K3]).test_categories("x")
    assert list(tests.loc["never", ["pvalue", "qvalue", "status"]]) == [1, 1, "constant"]
    assert_allclose(tests["qvalue"][1:], table.polya.regress("~ x", K3).test_categories("x")["qvalue"])


def test_a_contrast_between_two_limits_has_pearsons_test():
    rows = pd.DataFrame({"arm": [0, 0, 1, 1], "y": [0, 0, 1, 1]})
    model = polya.regress(rows, "~ arm", successes="y", trials=1)
    found = model.contrast(rows.assign(arm=0), rows.assign(arm=1))
    assert found["effect"].tolist() == [1, -1]
    assert_allclose(found["pvalue"], stats.chi2_contingency([[2, 0], [0, 2]], correction=False).pvalue)
    assert model.contrast(rows, rows)["pvalue"].tolist() == [1, 1]


def test_power_for_a_rare_event():
    # If one group has no events, the test rejects when the other has about four.
    for rate, nobs in [(0.04, 101), (4e-6, 10**6)]:
        assert polya.power(0, rate, n=1, nobs=nobs, rho=0) == pytest.approx(poisson.sf(3, 4), abs=0.05)
    assert polya.power(0.001, 0.0001, n=20, nobs=150, rho=0.1) < 0.05


def test_power_with_both_rare_and_common_categories():
    first = 1 / np.arange(1, 11) ** 4
    first, second = (shares / shares.sum() for shares in (first, first * np.r_[1, np.tile([1.35, 1], 3), 1, 1, 1]))
    expected = simulated_power(first, second, [20], 420, 0.1)
    assert polya.power(first, second, n=20, nobs=420, rho=0.1) == pytest.approx(expected, abs=0.05)
    with pytest.raises(ValueError, match="Merge the rarest"):
        polya.power([0.5, 0.5, 0], [0.5, 0.5 - 1e-9, 1e-9], n=20, nobs=10**9, rho=0.1)


def test_power():
    # The textbook's sample size for 80% power to tell 10% from 12%, in single draws (Fleiss, Levin and Paik 2003).
    assert polya.power(0.1, 0.12, n=1, nobs=3841, rho=0) == pytest.approx(0.8, abs=0.003)
    case = [0.3, 0.7], [0.5, 0.5], [8, 30, 100], 6, 0.05
    found = polya.power(*case[:2], n=case[2], nobs=case[3], rho=case[4])
    assert found == pytest.approx(simulated_power(*case, 1000), abs=0.05)
    labelled = polya.power({"a": 0.3, "b": 0.7}, {"b": 0.5, "a": 0.5}, n=case[2], nobs=6, rho=0.05)
    assert labelled == found
    for bad in ({"nobs": 1}, {"n": 0}, {"rho": 1}, {"level": 5}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            polya.power(0.1, 0.2, **{"n": 5, "nobs": 9, "rho": 0.1, **bad})
