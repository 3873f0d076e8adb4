"""Random intercepts."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

import polya
from polya._regression.levels.equations import Equations, Levels
from tests.regression.hierarchies import COUNTS, litters, stores, with_counts
from tests.tables import reference_table

pytest.importorskip("formulaic")

GLMMTMB = json.loads((Path(__file__).parents[1] / "reference/levels.json").read_text(encoding="utf-8"))
ARM = "~ arm + (1 | g)"
NESTED = "~ x + (1 | region/store)"


def fitted(table, formula=ARM, **options):
    return polya.regress(table, formula, **COUNTS, **options)


@cache
def shops():
    table = stores(np.random.default_rng(1), 6, 5, 4)
    return table, fitted(table, NESTED)


@cache
def pups():
    table = litters(np.random.default_rng(2), (4, 4, 4), std=(0.7,) * 3, effect=0.4)
    return table, fitted(table, "~ C(arm) + (1 | g)")


def ends(model, table):
    return np.array([end["success"] for end in model.predict_interval(table)])


@pytest.mark.parametrize("name", GLMMTMB)
def test_the_fit_is_glmmtmbs(name):
    case = GLMMTMB[name]
    table = pd.DataFrame(case["table"])
    model = fitted(table, case["formula"], **case["options"])
    assert (model.method, model.converged) == ("mle", True)
    assert_allclose(model.coef["success"], case["coef"], atol=2e-4)
    assert_allclose(model.std_error["success"], case["std_error"], rtol=5e-3)
    assert_allclose([model.loglik, model.aic], case["loglik"], atol=1e-5)
    assert_allclose(np.sort(model.random_std), case["std"], atol=1e-3)
    rows = table.loc[table.index.repeat(table["w"])] if "weights" in case["options"] else table
    assert_allclose(model.predict(rows[:3])["success"], case["fitted"], atol=1e-4)


def test_cbpp_has_the_published_estimates():
    if (table := reference_table("cbpp")) is None:
        pytest.skip("needs the reference tables")
    model = polya.regress(table, "~ C(period) + (1 | herd)", successes="incidence", trials="size", rho=0)
    assert_allclose(model.coef["success"], [-1.3985, -0.9923, -1.1287, -1.5803], atol=1e-4)
    assert_allclose(model.random_std["herd"], 0.6423, atol=1e-4)


@pytest.mark.parametrize("sizes", [(9,), (9, 4), (12, 5, 3), (400, 200)])
def test_the_equations_are_the_dense_ones(sizes):
    rng = np.random.default_rng(0)
    codes = np.array([rng.integers(0, size, 3 * sizes[0]) for size in sizes]) + np.cumsum([0, *sizes[:-1]])[:, None]
    levels = Levels(codes, np.repeat(range(len(sizes)), sizes))
    weights, std, values = rng.gamma(2, size=codes.shape[1]), rng.gamma(2, size=len(sizes)), rng.random((2, sum(sizes)))
    z = np.eye(sum(sizes))[codes].sum(axis=0) * std[levels.factor]
    matrix = np.eye(sum(sizes)) + z.T * weights @ z
    equations, inverse = Equations(levels, weights, std), np.linalg.inv(matrix)
    assert_allclose(equations.factorise(), np.linalg.slogdet(matrix)[1])
    assert_allclose(equations.solve(values), values @ inverse, atol=1e-10)
    assert_allclose(equations.variance(levels), np.diag(z @ inverse @ z.T))


def test_levels_that_are_known_exactly_give_students_test():
    table = litters(np.random.default_rng(0), rho=0, totals=(10**9, 10**9 + 1))
    model = fitted(table, rho=0)
    log_odds = logit(table.groupby(["arm", "g"])["mean"].first())
    student = stats.ttest_ind(log_odds[1], log_odds[0])
    row = model.tidy().iloc[1]
    assert_allclose([row["conf_low"], row["conf_high"]], student.confidence_interval(), atol=1e-3)
    assert_allclose(model.test("arm").pvalue, student.pvalue, rtol=1e-2)

    # The likelihood of the standard deviation is then the normal one.
    squares = ((log_odds - log_odds.groupby("arm").transform("mean")) ** 2).sum()
    assert_allclose(model.random_std, np.sqrt(squares / 10), rtol=1e-3)
    ratios = model.tidy().iloc[2][["conf_low", "conf_high"]].to_numpy(float) ** 2 * 10 / squares
    assert_allclose(10 * (np.log(ratios) + 1 / ratios - 1), stats.t.isf(0.025, 8) ** 2, rtol=1e-2)


def test_a_standard_deviation_of_0_is_an_answer():
    table = litters(np.random.default_rng(0), std=(0, 0))
    table = pd.concat([table[table["g"] == 0].assign(g=g, arm=g % 2) for g in range(6)], ignore_index=True)
    model, plain = fitted(table), fitted(table, "~ arm", method="mle")
    assert model.random_std["g"] == 0
    assert_allclose(model.loglik, plain.loglik)
    assert_allclose(model.aic, plain.aic + 2)
    row = model.tidy().iloc[-1]
    assert (row["parameter"], row["term"], row["conf_low"]) == ("random_std", "g", 0)
    assert 0 < row["conf_high"] < np.inf
    effects = model.random_effects("g")
    assert (effects["effect"] == 0).all()
    assert (effects["conf_high"] > 0.05).all()


def test_rho_of_0_is_an_answer():
    table = litters(np.random.default_rng(0)).assign(n=40, y=lambda rows: 5 + 2 * rows["g"] + rows["g"] % 3 * 4)
    model = fitted(table)
    assert model.concentration_coef.tolist() == [np.inf]
    assert_allclose(model.tidy()["estimate"][[0, 1, 3]], fitted(table, rho=0).tidy()["estimate"], atol=1e-5)
    assert np.isfinite(model.tidy()["conf_low"]).all()


def test_an_arm_without_events_has_a_bound():
    table = litters(np.random.default_rng(0)).assign(y=lambda rows: rows["y"] * rows["arm"])
    model, treated = fitted(table), fitted(table[table["arm"] == 1], "~ (1 | g)")
    assert model.coef["success"].tolist() == [-np.inf, np.inf]
    assert_allclose(model.loglik, treated.loglik, atol=1e-6)
    low, high = ends(model, table[:1]).ravel()
    assert low == 0
    assert 3 / table["n"][:20].sum() < high < 0.2
    assert_allclose(expit(model.tidy()["conf_high"][0]), ends(model, table[:1].assign(g=99))[1])
    result = model.test("arm")
    assert_allclose(result.statistic, 2 * (model.loglik - fitted(table, "~ (1 | g)").loglik), atol=1e-6)
    assert_allclose(result.pvalue, stats.f.sf(result.statistic, 1, result.df_denominator))
    assert 4 <= result.df_denominator <= 9
    assert_allclose(
        [model.tidy()["pvalue"][1], model.contrast({"arm": 0}, {"arm": 1})["pvalue"].iloc[0]], result.pvalue
    )
    assert fitted(table.assign(arm=table["g"] // 4), "~ C(arm) + (1 | g)").test("arm").pvalue < 0.05


def test_two_events_in_one_level_are_no_discovery():
    table = litters(np.random.default_rng(0), totals=(500, 3000)).assign(y=lambda rows: 1 * (rows.index >= 38))
    assert fitted(table).test("arm").pvalue > 0.1


def test_sparse_counts_converge():
    rng = np.random.default_rng(0)
    for _ in range(4):
        table = pd.DataFrame({"g": np.arange(72) // 6, "n": 1000})
        table["y"] = rng.poisson(np.exp(rng.normal(-3, 2.5, 12)).repeat(6))
        assert fitted(table, "~ (1 | g)", rho=0).converged


def test_one_row_a_level_has_students_degrees_of_freedom():
    table = litters(np.random.default_rng(0), (5,), 1, (1,), 0, (10**6, 10**6 + 1))
    model, log_odds = fitted(table, "~ (1 | g)", rho=0), logit(table["y"] / table["n"])
    ends = model.tidy().loc[0, ["conf_low", "conf_high"]].to_numpy(float)
    assert_allclose(ends, stats.ttest_1samp(log_odds, 0).confidence_interval(), atol=0.01)


def test_a_new_rows_interval_holds_its_levels():
    table = litters(np.random.default_rng(0), (3,))
    model, new = fitted(table, "~ (1 | g)"), pd.DataFrame({"g": [0, 9]})
    low, high = (end["success"] for end in model.predict_interval(new, "row"))
    assert (low <= ends(model, new)[0]).all()
    assert (high >= ends(model, new)[1]).all()
    assert high[0] > ends(model, new)[1, 0]


def test_a_new_level_gets_the_mean_over_the_levels_that_it_might_be():
    model = shops()[1]
    rows = pd.DataFrame({"x": 0.0, "region": [0, 0, 99], "store": [0, -1, 0]})
    centre = model.coef["success"]["Intercept"]
    region = centre + model.random_effects("region")["effect"][0]
    wanted = [
        expit(region + model.random_effects("store")["effect"][0, 0]),
        stats.norm(region, model.random_std["store"]).expect(expit),
        stats.norm(centre, np.hypot(*model.random_std)).expect(expit),
    ]
    assert_allclose(model.predict(rows)["success"], wanted, rtol=1e-7)
    low, high = ends(model, rows)
    assert ((low < wanted) & (wanted < high)).all()
    assert np.diff(logit(high) - logit(low)).min() > 0
    # The rows of a new store are shrunk less, since nothing else tells of it.
    moved = model.posterior(rows.assign(y=30, n=40)).mean["success"] - wanted
    assert 0 < moved[0] < moved[1] < moved[2]


def test_an_effect_is_its_levels_mode():
    table = litters(np.random.default_rng(3))
    model, rows = fitted(table, "~ (1 | g)", rho=0), table[table["g"] == 2]

    def cost(effect):
        rate = expit(model.coef.iloc[0, 0] + effect)
        return (effect / model.random_std["g"]) ** 2 / 2 - stats.binom.logpmf(rows["y"], rows["n"], rate).sum()

    assert_allclose(model.random_effects("g")["effect"][2], minimize_scalar(cost).x, atol=1e-5)


def test_intervals_cover_small_large_and_new_stores():
    table = stores(np.random.default_rng(0), 15, 40, 3)
    new = table["store"] % 4 == 0
    low, high = ends(fitted(table[~new], NESTED), table)
    held = (low < table["mean"]) & (table["mean"] < high)
    shares = held.groupby(np.where(new, "new", np.where(table["n"] < 50, "small", "large"))).mean()
    assert shares.between(0.91, 0.99).all()


def test_every_call_gives_one_p_value():
    table, model = pups()
    wanted = model.tidy()["pvalue"][1]
    assert_allclose(model.test("C(arm)[T.1]").pvalue, wanted)
    assert_allclose(model.contrast({"arm": 0}, {"arm": 1})["pvalue"], wanted)
    assert_allclose(model.contrast(table.assign(arm=0), table.assign(arm=1))["pvalue"], wanted)
    assert_allclose(model.pairwise("arm")["pvalue"].iloc[0], wanted)
    assert_allclose(model.test_categories("arm")["pvalue"], model.test("arm").pvalue)
    assert_allclose(
        fitted(table, "~ C(arm, Treatment(2)) + (1 | g)").test("arm").pvalue, model.test("arm").pvalue, 0.05
    )
    assert_allclose(np.diag(model.cov("robust")) ** 0.5, model.tidy()["robust_std_error"][:-1])


def test_a_contrast_of_two_levels_has_their_errors():
    table = litters(np.random.default_rng(0), rho=0, totals=(10**4, 10**4 + 1))
    model, sums = fitted(table, "~ (1 | g)", rho=0), table.groupby("g")[["y", "n"]].sum()[:2]
    found = model.contrast(pd.DataFrame({"g": [0]}), pd.DataFrame({"g": [1]})).iloc[0]
    shares = sums["y"] / sums["n"]
    assert_allclose(found["effect"], shares[1] - shares[0], atol=1e-4)
    assert_allclose(found["conf_high"] - found["effect"], 1.96 * np.sqrt(sum(shares * (1 - shares) / sums["n"])), 0.01)


def test_a_term_of_the_concentration_has_the_likelihood_ratio():
    table = pd.DataFrame(GLMMTMB["concentration"]["table"])
    model = fitted(table, concentration="~ arm")
    result = model.test("arm", part="concentration")
    assert_allclose(result.statistic, 2 * (model.loglik - fitted(table).loglik), atol=1e-6)
    assert_allclose(model.tidy()["pvalue"][3], stats.chi2.sf(result.statistic, 1))
    by_level = fitted(table, concentration="~ 0 + C(arm)").test("arm", part="concentration")
    assert_allclose([by_level.statistic, by_level.df], [result.statistic, 1], atol=1e-5)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_order_labels_copies_and_the_reference_change_nothing(seed):
    rng = np.random.default_rng(seed)
    table = litters(rng, each=3).assign(w=rng.integers(1, 3, 30))
    other = table.loc[table.index.repeat(table["w"])].sample(frac=1, random_state=seed)
    other = other.assign(g=(other["g"] * 7 % 10).map("litter {}".format), y=other["n"] - other["y"])
    one, two = fitted(table, weights="w"), fitted(other)
    assert_allclose(one.coef, -two.coef, atol=1e-5)
    assert_allclose(one.loglik, two.loglik)
    assert_allclose(one.test("arm").pvalue, two.test("arm").pvalue, rtol=1e-2)
    assert_allclose(ends(one, table.loc[other.index]), 1 - ends(two, other)[::-1], atol=1e-3)


def test_a_saved_model_gives_the_same_answers(tmp_path):
    table, model = shops()
    model.save(tmp_path / "model.json")
    loaded, rows = polya.load(tmp_path / "model.json", NESTED), pd.concat([table[:3], table[:2].assign(store=-1)])
    assert str(loaded) == str(model)
    assert "hold within a level" in str(model)
    for call in (
        lambda own: own.random_effects("region:store"),
        lambda own: pd.concat(own.predict_interval(rows)),
        lambda own: pd.concat(own.posterior(rows).interval()),
        lambda own: own.residuals(rows, rng=0),
        lambda own: own.contrast(rows, rows.assign(x=3.0)),
    ):
        pd.testing.assert_frame_equal(call(loaded), call(model))


@pytest.mark.parametrize("formula", ["~ (1|g) + arm", "~ 1 + (1 | `g`) + arm", "~ I((arm > 0) | (arm > 5)) + (1 | g)"])
def test_the_term_may_stand_anywhere(formula):
    table = litters(np.random.default_rng(0))
    assert_allclose(fitted(table, formula, rho=0).coef, fitted(table, rho=0).coef, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ (1 + arm | g)", {}, "random slope.*cluster='g'"),
        ("~ arm * (1 | g)", {}, "a term of its own"),
        ("~ (1 | g) + (1 | g)", {}, "twice"),
        ("~ (1 | h)", {}, "no column 'h'"),
        ("~ (1 | g) + (1 | arm:g)", {}, "group the rows alike"),
        ("~ C(g) + (1 | g)", {}, "a value of its own"),
        ("~ (1 | own)", {}, "has one row.*rho=0"),
        (ARM, {"cluster": "g"}, "its levels are the clusters"),
        (ARM, {"method": "quasi"}, "maximum likelihood"),
        (ARM, {"concentration": "~ (1 | g)"}, "concentration= takes no random intercept"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(litters(np.random.default_rng(0)), formula, **options)


def test_a_table_that_cannot_be_fitted_is_refused():
    table = litters(np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"two categories.*cluster='g'"):
        polya.regress(table.assign(z=3), ARM, ["y", "n", "z"])
    with pytest.raises(ValueError, match=r"cluster='g'.*C\(g\)"):
        polya.regress_by(table.assign(site=0), "site", ARM, **COUNTS)
    with pytest.raises(ValueError, match="no events, or nothing but"):
        fitted(table.assign(y=table["n"] * (table["g"] % 2)))
    with pytest.raises(ValueError, match="g has one level"):
        fitted(table.assign(g=0))
    with pytest.raises(ValueError, match="The limit is 3,000"):
        fitted(
            pd.DataFrame({"y": 1, "n": 3, "a": np.arange(8000) // 2, "b": np.arange(8000) % 4000}), "~ (1|a) + (1|b)"
        )


def test_a_known_level_is_never_taken_for_a_new_one():
    table, model = pups()
    assert_allclose(model.predict(table.astype({"g": float})), model.predict(table))
    assert_allclose(model.predict(table.astype({"g": "category"})), model.predict(table))
    with pytest.raises(ValueError, match="the type that it had"):
        model.predict(table.astype({"g": str}))
    with pytest.raises(ValueError, match=r"assign\(g='new'\)"):
        model.predict(table.drop(columns="g"))
    named = table.assign(g=table["g"].map("dam {}".format))
    with pytest.raises(ValueError, match="differ only in spaces, case"):
        fitted(named, rho=0).predict(named.assign(g="Dam 3"))
    with pytest.raises(ValueError, match="the type that it had"):
        fitted(table.assign(g=table["g"].map("{:03}".format)), rho=0).predict(table)
    for call in (model.test, model.pairwise, lambda name: model.contrast({name: 0}, {name: 1})):
        with pytest.raises(ValueError, match="'g' is a random factor"):
            call("g")
    with pytest.raises(ValueError, match="cannot be permuted"):
        model.test("arm", n_resamples=99)
    with pytest.raises(ValueError, match="no random factor"):
        model.random_effects("arm")


def test_levels_of_rare_events_leave_a_slope_its_precision():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"g": np.arange(900) // 3, "x": rng.normal(size=900), "n": rng.integers(5, 1000, 900)})
    table = with_counts(table, -7 + 0.5 * table["x"], 0.004, rng)
    model, plain = fitted(table, "~ x + (1 | g)"), fitted(table, "~ x", method="mle")
    assert_allclose(model.tidy()["robust_std_error"][:2], plain.tidy()["robust_std_error"][:2], rtol=0.2)
    low, high = ends(model, table)
    assert (high < 10 * low).all()


def test_weights_below_1_and_an_arm_without_overdispersion():
    table = litters(np.random.default_rng(0), (15, 15), 4, (1, 1), 0.001, (500, 1000))
    tidy = fitted(table.assign(w=0.5), weights="w").tidy()[:2]
    assert_allclose(tidy["robust_std_error"], tidy["std_error"], rtol=0.3)

    table = litters(np.random.default_rng(0), rho=0.2)
    even = table["arm"] == 1
    model = fitted(table.assign(n=table["n"].mask(even, 40), y=table["y"].mask(even, 10)), concentration="~ arm")
    assert model.converged
    assert np.isfinite(model.concentration_coef["Intercept"])
    assert model.concentration_coef["arm"] == np.inf


@pytest.mark.parametrize("formula", ["~ (1 | region/month) + (1 | month)", "~ (1 | month) + (1 | region/month)"])
def test_a_column_may_be_nested_and_crossed(formula):
    table = shops()[0].assign(month=np.arange(120) % 4)
    wanted = fitted(table, "~ (1 | region) + (1 | region:month) + (1 | month)", rho=0).random_std
    pd.testing.assert_series_equal(fitted(table, formula, rho=0).random_std[wanted.index], wanted, atol=1e-5)
