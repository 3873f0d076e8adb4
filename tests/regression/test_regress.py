import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import polya
from polya._numerics.rising import rising_terms
from tests.tables import BY_STATUS, TWO_PEAKS, count_tables, real_table, small

K3 = ["a", "b", "c"]


def simulated(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=rows), "arm": rng.choice(["p", "q", "r"], rows)})
    ratios = np.c_[0.5 * table["x"] - 1, (table["arm"] == "q") - 0.5, np.zeros(rows)]
    shares = rng.gamma(softmax(ratios, axis=1) * np.exp(2 + 0.4 * table[["x"]].to_numpy()))
    table[K3] = rng.multinomial(rng.integers(5, 60, rows), shares / shares.sum(axis=1, keepdims=True))
    return table


@pytest.mark.parametrize("a", [1e-100, 1e-4, 0.7, 9.0, 3e3, 1e12, 1e28])
@pytest.mark.parametrize("x", [0, 1, 5, 400, 10**9])
@mp.workdps(250)
def test_rising_terms_against_mpmath(a, x):
    big = mp.mpf(a)
    first = big * (mp.psi(0, big + x) - mp.psi(0, big))
    wanted = mp.loggamma(big + x) - mp.loggamma(big), first, first + big**2 * (mp.psi(1, big + x) - mp.psi(1, big))
    got = np.ravel(rising_terms(np.array([a]), np.array([float(x)])))
    assert_allclose(got[:2], np.array(wanted[:2], float), rtol=1e-13, atol=1e-13)
    assert_allclose(got[2], float(wanted[2]), atol=1e-11 * float(first))


def test_the_estimate_is_the_peak_of_scipys_likelihood():
    table = simulated()
    model = table.polya.regress("~ x + arm", K3, concentration="~ x", reference="c", method="mle")
    design = np.c_[np.ones(300), table["x"], table["arm"] == "q", table["arm"] == "r"]

    def loglik(z):
        shares = softmax(np.c_[design @ z[:8].reshape(2, 4).T, np.zeros(300)], axis=1)
        alpha = shares * np.exp(design[:, :2] @ z[8:])[:, None]
        return stats.dirichlet_multinomial.logpmf(table[K3].to_numpy(), alpha, table[K3].sum(axis=1).to_numpy()).sum()

    tidy, steps = model.tidy(), 1e-3 * np.eye(10)
    peak = tidy["estimate"].to_numpy()
    assert list(model.coef.index) == ["Intercept", "x", "arm[T.q]", "arm[T.r]"]
    assert model.loglik == pytest.approx(loglik(peak), rel=1e-12)
    assert_allclose([(loglik(peak + s / 10) - loglik(peak - s / 10)) / 2e-4 for s in steps], 0, atol=1e-5)
    hessian = [
        [loglik(peak + s + t) - loglik(peak + s - t) - loglik(peak - s + t) + loglik(peak - s - t) for s in steps]
        for t in steps
    ]
    assert_allclose(tidy["std_error"], np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / -4e-6))), rtol=1e-4)
    assert model.aic == pytest.approx(20 - 2 * model.loglik)


@pytest.mark.parametrize("name", ["cbpp", "haber", "lahman_career", "lirat", "mite", "orob2", "spider", "twins"])
def test_reference_regressions(name):
    table, reference = real_table(name)
    for wanted in reference["regressions"]:
        options = {"concentration": wanted["concentration"], "reference": wanted.get("reference")}
        model = table.polya.regress(wanted["formula"], **reference["counts"], **options, method="mle")
        assert model.converged
        assert model.unbounded.empty == ("loglik" in wanted)
        if "loglik_supremum" in wanted:
            assert model.loglik == pytest.approx(wanted["loglik_supremum"], abs=1e-4)
            continue
        assert model.loglik == pytest.approx(wanted["loglik"], rel=1e-9)
        for part in ("coef", "std_error"):
            pd.testing.assert_frame_equal(getattr(model, part), pd.DataFrame(wanted[part]), rtol=1e-6, check_like=True)
            assert dict(getattr(model, f"concentration_{part}")) == pytest.approx(
                wanted[f"concentration_{part}"], rel=1e-6
            )


def assert_equals_fit(rows):
    table = pd.DataFrame(rows)
    fit, model = table.polya.fit(table.columns), table.polya.regress("~ 1", table.columns, method="mle")
    assert model.converged
    assert model.loglik == pytest.approx(fit.loglik, abs=1e-7)
    assert_allclose(model.predict(table).iloc[0], fit.proportions, atol=1e-7)
    assert_allclose(model.predict(table, "rho"), fit.rho, atol=1e-6)


@pytest.mark.parametrize("rows", [*BY_STATUS.values(), TWO_PEAKS, [(0, 0, 2), (1, 1, 0)]])
def test_an_intercept_alone_equals_fit(rows):
    assert_equals_fit(rows)


@given(count_tables().filter(lambda rows: rows.any(axis=0).sum() > 1))
def test_an_intercept_alone_equals_fit_on_random_tables(rows):
    assert_equals_fit(rows)


def test_weights_repeat_rows_and_empty_rows_add_nothing():
    table = simulated(60).assign(w=np.arange(60) % 3)
    repeated = table.loc[table.index.repeat(table["w"])].polya.regress("~ x + arm", K3)
    table.loc[60] = {"arm": "unseen"}
    weighted = table.polya.regress("~ x + arm", K3, weights="w")
    pd.testing.assert_frame_equal(weighted.tidy(), repeated.tidy(), rtol=1e-7)
    assert weighted.test("arm").pvalue == pytest.approx(repeated.test("arm").pvalue)


def test_covariates_need_no_scaling():
    table = simulated().assign(stamp=lambda t: 1.7e18 + 1e14 * t["x"], tiny=lambda t: 1e-20 * t["x"])
    plain = table.polya.regress("~ x", K3)
    for name, factor in (("stamp", 1e14), ("tiny", 1e-20)):
        model = table.polya.regress(f"~ {name}", K3)
        assert_allclose(model.coef.loc[name] * factor, plain.coef.loc["x"], rtol=1e-8)
        assert_allclose(model.std_error.loc[name] * factor, plain.std_error.loc["x"], rtol=1e-8)


def test_a_long_table_agrees_with_its_weighted_form():
    table = simulated(400)
    long = pd.concat([table] * 100).polya.regress("~ x + arm", K3)
    weighted = table.polya.regress("~ x + arm", K3, weights=np.full(400, 100))
    pd.testing.assert_frame_equal(long.tidy(), weighted.tidy(), rtol=1e-7)


@pytest.mark.parametrize(("absent_from", "signs"), [("q", [0, -1, 0]), ("p", [-1, 1, 1])])
def test_a_category_absent_from_a_group(absent_from, signs):
    table = simulated()
    table.loc[table["arm"] == absent_from, "a"] = 0
    model = table.polya.regress("~ arm", K3, concentration="~ arm", reference="c")
    assert model.loglik == pytest.approx(table.polya.fit_by("arm", K3).loglik.sum(), abs=1e-7)
    assert list(np.isinf(model.coef["a"]) * np.sign(model.coef["a"])) == signs
    assert list(model.std_error["a"].isna()) == [sign != 0 for sign in signs]
    assert len(model.unbounded) == np.count_nonzero(signs)
    assert "No finite estimate" in model.summary()


def test_a_group_without_overdispersion():
    table = pd.concat([small().assign(arm="x"), pd.DataFrame([(2, 3, 5)] * 4, columns=list(small())).assign(arm="y")])
    model = table.polya.regress("~ arm", list(small()), concentration="~ arm", method="mle")
    fits = table.polya.fit_by("arm")
    assert model.loglik == pytest.approx(fits.loglik.sum(), abs=1e-7)
    assert list(model.concentration_coef) == pytest.approx([np.log(fits.concentration["x"]), np.inf])
    assert_allclose(model.predict(table, "rho"), fits.rho[table["arm"]], rtol=1e-6)
    assert_allclose(model.posterior(table).mean.iloc[-1], [0.2, 0.3, 0.5], rtol=1e-6)
    with pytest.raises(ValueError, match="mislead"):
        model.posterior(table).interval()


def test_separation_by_a_continuous_covariate():
    table = pd.DataFrame({"x": [-50, -1, -0.01, 0.01, 2, 70], "hit": [0, 0, 0, 9, 9, 9]})
    model = table.polya.regress("~ x", successes="hit", trials=9)
    assert (model.converged, model.coef.loc["x", "success"]) == (True, np.inf)
    assert model.loglik == pytest.approx(0, abs=1e-6)


def test_a_category_that_never_occurs_keeps_its_label():
    table = simulated().assign(d=0)
    model = table.polya.regress("~ x", ["d", *K3])
    assert_allclose(model.coef["d"], [-np.inf, np.nan])
    assert_allclose(model.predict(table)[K3], table.polya.regress("~ x", K3).predict(table))
    assert (model.predict(table)["d"] == 0).all()


def test_new_rows_use_the_fitted_levels_state_and_context():
    table, shift = simulated(), 3.0
    model = table.polya.regress("~ center(x) + np.abs(x - shift) + arm", K3)
    whole, shift = model.predict(table), 100.0  # noqa: F841
    new = table[table["arm"] == "r"].head(3).set_axis(["u", "u", "v"])
    predicted = pickle.loads(pickle.dumps(model)).predict(new[["arm", "x"]])
    assert list(predicted.index) == ["u", "u", "v"]
    assert_allclose(predicted, whole[table["arm"] == "r"].head(3))
    assert_allclose(model.posterior(new).mean, model.posterior(table).mean[table["arm"] == "r"].head(3))
    # So many rows leave the prior nearly known.
    assert_allclose(model.posterior(new).alpha, model.predict(new, "alpha") + new[K3].to_numpy(), rtol=0.02)
    assert model.predict(new.iloc[:0]).empty


@pytest.mark.parametrize("dtype", ["string", "string[pyarrow]", object, pd.CategoricalDtype(["o", "p", "q", "r"])])
def test_every_type_of_label_is_a_factor(dtype):
    table = simulated()
    wanted = table.polya.regress("~ x + arm", K3).tidy()
    changed = table.astype({"arm": dtype, "x": "Float64"}).set_axis([0] * 300)
    pd.testing.assert_frame_equal(changed.polya.regress("~ x + arm", K3).tidy(), wanted)


def test_awkward_names_and_small_integers():
    table = simulated().assign(dose=lambda t: (t["x"] * 30).astype(np.int8))
    wanted = table.astype({"dose": float}).polya.regress("~ I(dose**2) + arm + x", K3).loglik
    renamed = table.rename(columns={"a": "C", "x": "scale", "dose": "my dose"})
    assert renamed.polya.regress("~ I(`my dose`**2) + C(arm) + scale", ["C", "b", "c"]).loglik == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x + I(2 * x + 1)", r"collinear: 'I\(2 \* x \+ 1\)' is a combination of 'Intercept', 'x'"),
        ("~ center(gappy)", "'gappy' is missing in row 4"),
        ("~ armm", "no column 'armm'. Did you mean 'arm'"),
        ("~ np.log(x - x.min())", r"'np.log\(x - x.min\(\)\)' is -inf in row"),
        ("~ C(pd.cut(x, [0, 1, 9]))", "has no level in row"),
        ("a ~ x", "only the right-hand side"),
        ("~ x +* (", "cannot be read"),
        ("~ day", "holds dates"),
        ("~ digits", "mostly numbers"),
        ("~ outside", "no column of the data"),
        ("~ C(x):C(x + 1)", "too large"),
    ],
)
def test_bad_formulas_are_named(formula, message):
    table = simulated().assign(gappy=lambda t: t["x"].mask(t.index == 4), day=pd.Timestamp(2020, 1, 1), digits="1,5")
    outside = np.zeros(300)  # noqa: F841
    with pytest.raises(ValueError, match=message):
        table.polya.regress(formula, K3)


def test_bad_new_rows_and_unnamed_counts():
    table = simulated()
    model = table.polya.regress("~ x + C(arm)", K3)
    for new, message in (
        (table.assign(arm="z"), "level 'z' in row 0"),
        (table.drop(columns="x"), "no column 'x'"),
        (table.assign(x=np.nan), "'x' is missing in row 0"),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict(new)
    with pytest.raises(polya.CountsError, match="counts named"):
        table.polya.regress("~ x")


@pytest.mark.parametrize("formula", ["~ arm", "~ C(arm)", "~ 0 + arm"])
def test_a_test_of_one_factor_equals_compare(formula):
    table = simulated(14)
    test, comparison = table.polya.regress(formula, K3).test("arm"), table.polya.compare("arm", K3)
    assert (test.statistic, test.pvalue, test.df) == pytest.approx((comparison.statistic, comparison.pvalue, 4))


def test_a_term_goes_with_its_interactions():
    model = simulated().polya.regress("~ x * arm", K3)
    assert (model.test("arm:x").df, model.test("arm").df) == (4, 8)
    permuted = model.test("x:arm", n_resamples=200, rng=0)
    assert permuted.pvalue == pytest.approx(model.test("x:arm").pvalue, abs=0.1)
    with pytest.raises(ValueError, match="no term"):
        model.test("dose")


def rates(formula, table, **options):
    return pd.DataFrame(table).polya.regress(formula, successes="s", trials="n", **options)


NINE = {"s": [1, 4, 2, 3, 7, 5, 5, 9, 6], "n": 10}


def test_a_factor_stays_one_when_new_rows_hold_numbers():
    model = rates("~ dose", {"dose": pd.Categorical(np.arange(9) // 3), **NINE})
    wanted = model.predict(pd.DataFrame({"dose": pd.Categorical([0, 1, 2])}))
    assert_allclose(model.predict(pd.DataFrame({"dose": [0, 1, 2]})), wanted)
    with pytest.raises(ValueError, match="level 9"):
        model.predict(pd.DataFrame({"dose": [9]}))
    with pytest.raises(ValueError, match="held numbers"):
        rates("~ x", {"x": range(9), **NINE}).predict(pd.DataFrame({"x": ["low"]}))


def test_large_integers_and_declared_labels():
    sizes = np.arange(9) * 500_000
    assert rates("~ I(x**3)", {"x": sizes, **NINE}).loglik == pytest.approx(
        rates("~ I(x**3)", {"x": sizes / 1e6, **NINE}).loglik
    )
    assert list(rates("~ C(k)", {"k": list("000111222"), **NINE}).coef.index) == ["Intercept", "C(k)[T.1]", "C(k)[T.2]"]
    with pytest.raises(ValueError, match="levels= in"):
        rates("~ C(k, levels=['a', 'b'])", {"k": list("aaabbbccc"), **NINE})


def test_terms_that_depend_on_other_rows_cannot_predict_new_ones():
    table = pd.DataFrame({"x": np.arange(9.0), **NINE})
    model = rates("~ I(x - x.mean())", table)
    assert_allclose(model.predict(table), rates("~ x", table).predict(table))
    with pytest.raises(ValueError, match=r"center\(\)"):
        model.predict(table[8:])


def test_one_extreme_covariate_leaves_the_slope_finite():
    table = pd.DataFrame({"x": np.arange(9.0) - 4, **NINE})
    wanted = rates("~ x", table, method="mle").tidy()
    table.loc[9] = [1e6, 10, 10]
    columns = ["estimate", "std_error", "robust_std_error"]
    pd.testing.assert_frame_equal(rates("~ x", table, method="mle").tidy()[columns], wanted[columns], rtol=1e-3)


def test_what_the_data_leave_open_is_nan():
    table = pd.DataFrame(
        {"g": list("aaaabbbbaaaa"), "h": list("uuuuuuuuvvvv"), "s": [0] * 4 + [1, 7, 3, 9] + [0] * 4, "n": 10}
    )
    model = rates("~ g + h", table)
    assert_allclose(model.coef["success"], [-np.inf, np.inf, np.nan])
    assert_allclose(model.predict(pd.DataFrame({"g": ["a", "b"], "h": "v"}))["success"], [0, np.nan], rtol=0, atol=0)
    assert rates("~ g", table, concentration="~ g").posterior(table).mean["success"][:4].between(1e-4, 0.1).all()
    single_draws = {"g": list("aaaabbcc"), "s": [0, 5, 2, 4, 0, 4, 1, 0], "n": [5] * 6 + [1, 1]}
    assert np.isnan(rates("~ g", single_draws, concentration="~ g").concentration_coef["g[T.c]"])


def test_true_and_1_are_different_levels():
    for fitted, new in (([False, True], [0, 1]), ([0, 1], [False, True])):
        with pytest.raises(ValueError, match="never saw"):
            rates("~ C(t)", {"t": np.resize(fitted, 9), **NINE}).predict(pd.DataFrame({"t": new}))


@pytest.mark.parametrize("term", ["I(x / x.max())", "I(x - x.min())", "I(x > x.median())"])
def test_other_terms_that_depend_on_other_rows(term):
    table = pd.DataFrame({"x": [1, 9, 2, 3, 4, 5, 6, 7, 8], **NINE})
    with pytest.raises(ValueError, match="other rows"):
        rates(f"~ {term}", table).predict(table[2:4])


@pytest.mark.parametrize("term", ["I(g.cat.codes)", "I(g >= 'mid')", "np.log(`x y`)", "C(`x y`**40 > 5)"])
def test_new_rows_alone_get_what_they_get_in_the_whole(term):
    levels = ["low", "mid", "high"]
    table = pd.DataFrame(
        {"g": pd.Categorical(np.repeat(levels, 3), levels, ordered=True), "x y": [1, 4, 4] * 3, **NINE}
    )
    model = rates(f"~ {term}", table)
    assert_allclose(model.predict(table[7:].astype({"g": object})), model.predict(table)[7:])
    assert 0 < model.test(term).pvalue < 1
