import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polya
from polya._data.tables import as_table
from polya._regression.formula import Formula


def study():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 4, 30), "z": rng.normal(50, 9, 30), "k": np.arange(30) % 3})
    return table.assign(g=table["k"].map(dict(enumerate("uvw"))), s=rng.integers(1, 20, 30))


def fitted(formula, table, **options):
    return polya.regress(table, formula, successes="s", trials=20, **options)


@pytest.mark.parametrize(
    ("formula", "plain"),
    [
        ("~ scale(`A+`) + scale(`A-`)", "~ scale(x) + scale(z)"),
        ("~ I(center(`A+`) * center(`A-`))", "~ I(center(x) * center(z))"),
        ("~ k.astype(str)", "~ g"),
        ("~ np.where(x > 2, 'yes', 'no')", "~ I(x > 2)"),
        ("~ g.astype('string')", "~ g"),
        ("~ Q('A+')", "~ x"),
        ("~ np.where(g == '`v`', 0, x)", "~ x"),
    ],
)
def test_spellings_of_one_model(formula, plain):
    table = study().assign(**{"A+": lambda t: t["x"], "A-": lambda t: t["z"]})
    model, wanted = fitted(formula, table), fitted(plain, table)
    assert_allclose(model.coef, wanted.coef, rtol=1e-7)
    assert_allclose(model.predict(table[4:5]), wanted.predict(table)[4:5], rtol=1e-7)


@pytest.mark.parametrize("term", ["I(g.astype('category').cat.codes)", "C(pd.qcut(x, 3, labels=False))", "x.rank()"])
def test_codes_that_depend_on_the_rows_present_cannot_predict(term):
    model = fitted(f"~ {term}", table := study())
    assert len(model.predict(table)) == 30
    with pytest.raises(ValueError, match="other rows"):
        model.predict(table[table["g"] != "u"])


@pytest.mark.parametrize(
    "term",
    [
        "I(tied.clip(upper=tied.quantile(0.9)))",
        "I(tied.clip(lower=tied.quantile(0.2)))",
        "I(k.clip(upper=k.quantile(0.9)))",
        "I(x * np.minimum(tied, tied.median()))",
    ],
)
def test_a_limit_that_the_rows_set_cannot_predict(term):
    table = study().assign(tied=[1, 2, 3, 4] * 7 + [9, 0])
    with pytest.raises(ValueError, match="other rows"):
        fitted(f"~ {term}", table).predict(table[:5])


def test_a_constant_limit_can_predict():
    model = fitted("~ I(x.clip(1, 3) * (g == 'u'))", table := study())
    assert_allclose(model.predict(table[:5]), model.predict(table)[:5])


@pytest.mark.parametrize("formula", ["~ `1`", "~ 0 + `1`", "~ z + z:`1`"])
def test_a_column_named_as_the_intercept_is(formula):
    with pytest.raises(ValueError, match=r"Q\('1'\)"):
        fitted(formula, study().rename(columns={"x": "1"}))


@pytest.mark.parametrize("term", ["Q('1')", "I(`1`)", "`0`", "`2`"])
def test_columns_named_by_numbers(term):
    table = study().assign(**dict.fromkeys("012", lambda table: table["x"]))
    assert_allclose(fitted(f"~ {term}", table).coef, fitted("~ x", table).coef)


def test_no_filter_of_warnings_is_set(monkeypatch):
    """The filters are shared by all threads, so even a passing change could be left behind."""
    from formulaic import ModelSpec

    seen, encode = [], ModelSpec.get_model_matrix
    monkeypatch.setattr(
        ModelSpec, "get_model_matrix", lambda *a, **k: seen.append(list(warnings.filters)) or encode(*a, **k)
    )
    fitted("~ C(g, levels=['w', 'v', 'u'])", study())
    assert seen
    assert all(filters == warnings.filters for filters in seen)


def test_a_callers_variable_hides_no_function():
    C, scale = [], 2.0  # noqa: F841
    model = polya.regress(study(), "~ C(k) + scale(x * scale)", successes="s", trials=20)
    assert_allclose(model.coef, fitted("~ g + scale(x)", study()).coef)


def test_a_covariate_may_be_a_level_of_the_index():
    table = study().set_index(["g", "x"])
    assert_allclose(fitted("~ g + x", table).predict(table), fitted("~ g + x", study()).predict(study()))


def test_a_coefficient_names_its_one_column():
    formula = Formula.fit("~ x * g", as_table(study()), slice(None), {}, 1, absorb=False)[0]

    def named(term):
        return [formula.names[column] for column in formula.columns_of(term)]

    for name in ("Intercept", "g[T.w]", "x:g[T.v]"):
        assert named(name) == [name]
    # This is a term and a coefficient, and the term wins.
    assert named("x") == ["x", "x:g[T.v]", "x:g[T.w]"]
    with pytest.raises(ValueError, match=r"no term.*'x:g'.*coefficients.*'g\[T.v\]'"):
        named("g[T.u]")


def test_each_factor_runs_once_on_the_table():
    sizes = []

    def noted(x):
        sizes.append(len(x))
        return x

    polya.regress(study(), "~ noted(x) * g", successes="s", trials=20)
    assert sizes.count(30) == 1


def test_small_tables_with_a_rare_category_are_all_fitted():
    rng = np.random.default_rng(0)
    for _ in range(25):
        table = pd.DataFrame(rng.multinomial(8, [0.02, 0.4, 0.58], 12), columns=list("abc"))
        table = table.assign(x=rng.normal(size=12), y=rng.normal(size=12), g=np.resize(list("uvw"), 12))
        assert table.polya.regress("~ x + y + g", list("abc")).converged


@pytest.mark.parametrize("rho", [0, 0.1])
def test_a_level_of_zeros_among_huge_totals(rho):
    table = pd.DataFrame({"k": np.arange(4000) % 4, "s": polya.BetaBinomial(10**8, p=0.3, rho=rho).rvs(4000, rng=0)})
    table.loc[table["k"] == 2, "s"] = 0
    model = table.polya.regress("~ C(k)", successes="s", trials=10**8)
    assert model.converged
    assert list(model.coef["success"]) == pytest.approx([np.log(3 / 7), 0, -np.inf, 0], abs=0.1)
    assert "C(k)[T.2]" in list(model.unbounded["term"])


@pytest.mark.parametrize("method", ["mle", "quasi"])
@pytest.mark.parametrize("far", [1e7, 1e9, 1e11])
def test_a_far_row_that_is_predicted_perfectly_changes_nothing(far, method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "z": rng.normal(size=200)})
    table["s"] = polya.BetaBinomial(20, p=1 / (1 + np.exp(-table["x"].to_numpy())), rho=0.1).rvs(rng=rng)
    wanted = fitted("~ x + z", table, method=method)
    table.loc[200] = [far, 0, 20]
    model = fitted("~ x + z", table, method=method)
    assert model.converged
    assert_allclose(model.coef, wanted.coef, rtol=1e-5)
    # The quasi-likelihood's rho has one more row to count.
    assert_allclose(model.std_error, wanted.std_error, rtol=1e-5 if method == "mle" else 1 / len(table))
