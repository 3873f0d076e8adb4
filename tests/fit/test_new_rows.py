"""Where a new row will lie, and the interval of a proportion that is estimated at 0 or 1."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import polya

COUNTS = {"successes": "y", "trials": "n"}
STUDIES = pd.DataFrame({"y": [12, 31, 20, 48, 25], "n": [60, 80, 90, 110, 100]})
NO_EVENTS = pd.DataFrame({"y": 0, "n": [20, 35, 50, 72, 95, 120], "arm": list("ababab"), "site": list("uuvvww")})


def wilson(draws, level=0.95):
    return stats.binomtest(0, draws).proportion_ci(level, "wilson").high


def first(interval):
    return [np.ravel(end)[0] for end in interval]


@pytest.mark.parametrize(("p", "rho"), [(0.1, 0.02), (0.5, 0.05)])
def test_a_sixth_study_is_covered(p, rho):
    rng = np.random.default_rng(0)
    law = stats.beta(p * (1 / rho - 1), (1 - p) * (1 / rho - 1))
    ends = []
    for n in rng.integers(30, 300, (100, 5)):
        y = (rng.random((5, 300)) < law.rvs((5, 1), rng)).cumsum(axis=1)[range(5), n - 1]
        ends.append(first(polya.fit(np.column_stack([y, n - y])).predict_interval()))
    assert 0.92 < np.diff(law.cdf(ends)).mean() < 0.98


def test_a_known_law_gives_its_own_quantiles():
    p = np.array([0.2, 0.3, 0.5])
    fit = polya.fit([[1, 2, 3], [4, 1, 2]], proportions=p, rho=0.1)
    assert_allclose(fit.predict_interval(confidence_level=0.9), stats.beta.interval(0.9, 9 * p, 9 - 9 * p), rtol=1e-8)
    assert_allclose(np.multiply(fit.predict_interval(40), 40), stats.betabinom.interval(0.95, 40, 9 * p, 9 - 9 * p))


def test_fixed_boundaries():
    table = [[1, 2, 0], [4, 1, 0]]
    p = np.array([0.01, 0.99, 0])
    binomial = polya.fit(table, proportions=p, rho=0)
    assert_allclose(binomial.predict_interval(), [p, p], rtol=1e-9)
    assert_allclose(np.multiply(binomial.predict_interval(500), 500), stats.binom.interval(0.95, 500, p))
    for n in (None, 10):
        ends = polya.fit([[3, 0, 0], [0, 2, 0], [0, 0, 1]], proportions=[0.01, 0.49, 0.5], rho=1).predict_interval(n)
        assert_allclose(ends, [[0, 0, 0], [0, 1, 1]], atol=1e-300)
    # With rho = 0 only the error of the fit is left, and the interval is Jeffreys's.
    ends = polya.fit(STUDIES, **COUNTS, rho=0).predict_interval()
    assert_allclose(first(ends), stats.beta.interval(0.95, 136.5, 304.5), rtol=1e-4)


@pytest.mark.parametrize(
    "table",
    [[[5, 5]] * 4, [[5, 0], [0, 7], [3, 0]], [[1, 0], [0, 1]], [[0, 9], [0, 4]], [[3, 4]], [[3, 4, 0], [9, 1, 0]]],
)
def test_an_estimated_boundary_is_not_taken_as_known(table):
    fit = polya.fit(table)
    low, high = fit.predict_interval()
    assert ((low >= 0) & (low + 0.01 < high) & (high <= 1)).all()
    # So many draws show the row's own proportion.
    assert_allclose(fit.predict_interval(10**6), [low, high], atol=1e-3)


def test_weights_totals_and_a_saved_fit(tmp_path):
    fit = polya.fit(STUDIES.assign(w=[1, 2, 1, 3, 1]), **COUNTS, weights="w")
    repeated = polya.fit(STUDIES.loc[[0, 1, 1, 2, 3, 3, 3, 4]], **COUNTS)
    assert_allclose(fit.predict_interval(), repeated.predict_interval())
    fit.save(tmp_path / "fit.json")
    assert_array_equal(polya.load(tmp_path / "fit.json").predict_interval(), fit.predict_interval())
    high = fit.predict_interval(pd.Series({"May": 10, "June": 300})).high
    assert_array_equal(high.loc["June"], fit.predict_interval(300).high)
    assert list(high.columns) == ["success", "failure"]
    for bad in (0, -1, 2.5, [[1, 2]]):
        with pytest.raises(ValueError, match=r"^n "):
            fit.predict_interval(bad)


def test_limits_are_where_outliers_begin():
    fit = polya.fit(STUDIES, **COUNTS)
    high = round(200 * fit.predict_interval(200).high["success"])
    tails = fit.outliers(pd.DataFrame({"y": [high, high + 1], "n": 200}), alternative="greater")["pvalue"]["success"]
    assert tails[0] > 0.025 > tails[1]


@pytest.mark.parametrize("rho", [None, 0, 0.1])
def test_a_regression_without_covariates_agrees(rho, tmp_path):
    model = polya.regress(STUDIES, "~ 1", **COUNTS, rho=rho)
    ends = model.predict_interval(STUDIES, "row")
    assert_allclose(first(ends), first(polya.fit(STUDIES, **COUNTS, rho=rho).predict_interval()), atol=0.02)
    model.save(tmp_path / "model.json")
    assert_array_equal(polya.load(tmp_path / "model.json", "~ 1").predict_interval(STUDIES, kind="row"), ends)
    with pytest.raises(ValueError, match="'mean' or 'row'"):
        model.predict_interval(STUDIES, "rows")


def test_a_regression_covers_new_rows():
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, 400)
    law = stats.beta(19 * expit(x - 1), 19 * expit(1 - x))
    table = pd.DataFrame({"x": x, "n": 25, "y": rng.binomial(25, law.rvs(random_state=rng))})
    low, high = polya.regress(table, "~ x", **COUNTS).predict_interval(table[["x"]], "row")
    assert 0.92 < (law.cdf(high["success"]) - law.cdf(low["success"])).mean() < 0.98


def test_a_regression_gives_each_category_its_own_spread(tmp_path):
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, 400)
    # The third category is steady, and the first two share the rest very unevenly.
    third = rng.beta(200 * expit(x - 1), 200 * expit(1 - x))
    split = rng.beta(2, 2, 400)
    truth = np.column_stack([(1 - third) * split, (1 - third) * (1 - split), third])
    table = pd.DataFrame(rng.multinomial(300, truth), columns=list("abc")).assign(x=x)
    model = polya.regress(table, "~ x", list("abc"))
    low, high = model.predict_interval(table, "row")
    assert ((low <= truth) & (truth <= high)).mean().between(0.92, 0.98).all()

    constant = polya.regress(table, "~ 1", list("abc")).predict_interval(table[:1], "row")
    assert_allclose(np.array(constant)[:, 0], polya.fit(table, list("abc")).predict_interval(), atol=0.01)
    with pytest.raises(ValueError, match="against the rest"):
        polya.regress(table, "~ x", list("abc"), concentration="~ x").predict_interval(table, "row")
    model.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="needs the fitted rows"):
        polya.load(tmp_path / "model.json", "~ x").predict_interval(table, "row")


@pytest.mark.parametrize("method", ["quasi", "mle"])
@pytest.mark.parametrize(("rho", "draws"), [(0, 392), (None, 6)])
@pytest.mark.parametrize("mirrored", [False, True])
def test_one_category_only(method, rho, draws, mirrored):
    table = NO_EVENTS.assign(y=NO_EVENTS["n"] * mirrored)
    for level in (0.95, 0.8):
        expected = [1 - wilson(draws, level), 1] if mirrored else [0, wilson(draws, level)]
        tidy = polya.fit(table, **COUNTS, rho=rho).tidy(confidence_level=level)
        assert_allclose(tidy.loc[2, ["conf_low", "conf_high"]].astype(float), expected)
        model = polya.regress(table, "~ 1", **COUNTS, rho=rho, method=method)
        assert_allclose(first(model.predict_interval(table, confidence_level=level)), expected)
        tidy = model.tidy(confidence_level=level)
        assert_allclose(expit(tidy.loc[0, ["conf_low", "conf_high"]].astype(float)), expected)
    assert model.loglik == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("more", [{}, {"cluster": "site"}, {"concentration": "~ arm"}])
def test_no_events_in_either_arm(more, tmp_path):
    model = polya.regress(NO_EVENTS, "~ arm", **COUNTS, **more)
    assert model.test("arm").pvalue == 1
    assert model.contrast({"arm": "a"}, {"arm": "b"}).loc["success", ["effect", "pvalue"]].tolist() == [0, 1]
    assert "No finite estimate" in str(model)
    model.save(tmp_path / "model.json")
    loaded = polya.load(tmp_path / "model.json", "~ arm", more.get("concentration"))
    assert_allclose(first(loaded.predict_interval(NO_EVENTS)), [0, wilson(3)])
    assert first(loaded.predict_interval(NO_EVENTS, "row"))[1] > 0.1


@pytest.mark.parametrize("second", [[0, 0, 0], [4, 9, 7]])
def test_a_category_that_is_never_seen(second):
    table = pd.DataFrame({"never": 0, "a": 30 - np.array(second), "b": second})
    fit = polya.fit(table, rho=0)
    model = polya.regress(table, "~ 1", list(table), rho=0)
    assert_allclose(fit.tidy().loc[3, ["conf_low", "conf_high"]].astype(float), [0, wilson(90)])
    assert_allclose(first(model.predict_interval(table)), [0, wilson(90)])
    assert_allclose(np.array(model.predict_interval(table, "row"))[:, 0], fit.predict_interval(), atol=0.01)
    assert (model.posterior(table).mean > 0).all(axis=None)
    fixed = polya.fit(table, proportions=[0, 0.5, 0.5]).tidy()
    assert fixed.loc[3, ["conf_low", "conf_high"]].tolist() == [0, 0]


def test_each_of_many_categories_has_its_own_spread(tmp_path):
    table = polya.datasets.rodents().drop(columns="treatment")
    fit = polya.fit(table)
    ends = np.array(fit.predict_interval([10, 300]))
    for k, name in enumerate(table.columns[:3]):
        alone = polya.fit(table.assign(n=table.sum(axis=1)), successes=name, trials="n")
        assert_allclose(ends[..., k], np.array(alone.predict_interval([10, 300]))[..., 0], atol=1 / 299)
        assert_allclose(np.array(fit.predict_interval())[:, k], first(alone.predict_interval()), rtol=1e-2)
    fit.save(tmp_path / "fit.json")
    polya.load(tmp_path / "fit.json").save(tmp_path / "again.json")
    assert_array_equal(polya.load(tmp_path / "again.json").predict_interval([10, 300]), ends)
