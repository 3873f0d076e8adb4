"""The structured forms of the information give what the dense one gives, which other tests hold to SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear

from polya._regression.fitting.separation import _is_inside
from tests.generators import subjects, wide
from tests.memory import peak_memory

CODED = "C(subject, contr.treatment)"


def plain(frame):
    """With one name for the factor, however it is coded."""

    def name(label):
        return label.replace(CODED, "C(subject)") if isinstance(label, str) else label

    frame = frame.rename(index=name, columns=name)
    return frame.assign(term=frame["term"].map(name)) if "term" in frame else frame


def same(first, second, rtol=1e-5, atol=1e-7):
    pd.testing.assert_frame_equal(plain(first), plain(second), rtol=rtol, atol=atol)


def assert_one_model(model, dense, table):
    assert model.converged
    assert model.loglik == pytest.approx(dense.loglik, abs=1e-6)
    same(model.coef, dense.coef)
    same(model.std_error, dense.std_error)
    same(model.predict(table), dense.predict(table))
    same(model.cov(), dense.cov())


@pytest.mark.parametrize("formula", ["~ arm", "~ arm + I(x > 0)"])
@pytest.mark.parametrize("absent", [[], [5, 6], [0, 5]])
def test_blocks_by_category(formula, absent):
    table = wide(48, 60).assign(x=np.sin(np.arange(48)), negligible=np.arange(48) * 2e-12)
    table.loc[table["arm"] == "b", absent] = 0
    options = {"concentration": "~ arm", "reference": 0}
    model = table.polya.regress(formula, range(60), **options)
    assert model._estimates.found.layout.by_category
    # The blocks need rows that share their covariates, and under this offset none do.
    dense = table.polya.regress(formula, range(60), offset={1: "negligible"}, **options)
    assert not dense._estimates.found.layout.by_category
    assert_one_model(model, dense, table)
    if 0 not in absent:
        same(model.tidy(), dense.tidy(), 1e-4)
        same(model.predict_interval(table)[1], dense.predict_interval(table)[1], 1e-4)


@pytest.mark.parametrize(
    ("formula", "width", "cluster", "empty"),
    [
        ("~ arm + C(subject) + x", 2, None, [3, 4]),
        ("~ arm + C(subject) + x", 2, None, [0, 4]),
        ("~ 0 + C(subject) + arm + x", 3, None, [3]),
        ("~ 0 + arm + x + C(subject)", 2, "subject", []),
        ("~ x + C(subject) + arm", 3, "batch", []),
    ],
)
def test_an_absorbed_factor(formula, width, cluster, empty):
    row = np.arange(65 * 6)
    table = subjects(65, 6, width).assign(x=np.sin(row), batch=row % 11, w=row % 5 + 1)
    table.loc[table["subject"].isin(empty), 0] = 0
    options = {"cluster": cluster, "weights": "w", "reference": width - 1}
    # A factor that names its coding is never absorbed.
    dense = table.polya.regress(formula.replace("C(subject)", CODED), range(width), **options)
    assert not dense._estimates.found.layout.levels
    model = table.polya.regress(formula, range(width), **options)
    assert model._estimates.found.layout.levels
    assert_one_model(model, dense, table)
    for term in ("arm", "x", "subject"):
        if (term, cluster) != ("subject", "subject"):
            assert model.test(term).log_pvalue == pytest.approx(dense.test(term).log_pvalue, rel=1e-4)
    same(model.test_categories("x").loc[:, :"effect"], dense.test_categories("x").loc[:, :"effect"], 1e-4)
    others = ~dense.tidy()["term"].str.startswith("C(")
    same(model.tidy()[others], dense.tidy()[others], 1e-4)
    assert model.test("x", n_resamples=20, rng=0).pvalue == pytest.approx(
        dense.test("x", n_resamples=20, rng=0).pvalue, abs=0.3
    )
    sides = table.assign(arm="a"), table.assign(arm="b")
    same(model.contrast(*sides).iloc[:, :8], dense.contrast(*sides).iloc[:, :8], 0.02, 1e-3)
    if cluster is None:
        same(model.tidy(), dense.tidy(), 0.05, 0.02)
        same(model.predict_interval(table)[1], dense.predict_interval(table)[1], 0.05)


def test_a_covariate_of_the_absorbed_levels_is_named():
    with pytest.raises(ValueError, match=r"'age' is a combination of .*the levels of C\(subject\)"):
        subjects(80).assign(age=lambda t: t["subject"] ** 2).polya.regress("~ C(subject) + age", [0, 1])


@pytest.mark.parametrize(("table", "formula"), [(subjects(5000), "~ arm + C(subject)"), (wide(20, 3000), "~ arm")])
def test_nothing_is_as_large_as_the_square_of_the_coefficients(table, formula):
    def analyse():
        model = table.polya.regress(formula, [name for name in table if isinstance(name, int)])
        assert model.converged
        assert len(model.tidy()) > 5000
        assert len(model.summary()) < 3000
        assert model.test("arm").pvalue < 0.05
        assert model.predict_interval(table)[0].notna().all(axis=None)

    # The dense information alone would take 190 MiB or more.
    assert peak_memory(analyse) < 100


def test_the_cone_against_scipy():
    rng = np.random.default_rng(0)
    for _ in range(100):
        vectors = rng.normal(size=(rng.integers(2, 9), 3))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        cone = np.vstack([vectors[1:], vectors[1:]])
        assert _is_inside(vectors[0], cone) == (lsq_linear(cone.T, vectors[0], (0, np.inf), "bvls").cost < 5e-7)
