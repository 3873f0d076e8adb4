"""Slips that would give a plausible, wrong answer."""

import numpy as np
import pandas as pd
import pytest

import polya

LITTERS = pd.DataFrame({"dead": [0, 3, 1, 7, 2, 9], "pups": [12, 11, 9, 13, 10, 12], "dose": [0, 0, 1, 1, 2, 3]})
OUT_OF = {"successes": "dead", "trials": "pups"}


@pytest.mark.parametrize("other", ["Café ", " Café", "café", "Cafe\u0301", "Ｃａｆé"])
def test_one_label_typed_in_two_ways(other):
    rows = LITTERS.assign(arm=["Café", "Café", other, "b", "b", "b"])
    for call in (
        lambda table: polya.compare(table, "arm", **OUT_OF),
        lambda table: polya.compare(table, "dose", **OUT_OF, cluster="arm"),
        lambda table: polya.regress(table, "~ arm", **OUT_OF),
    ):
        with pytest.raises(polya.CountsError, match="differ only in spaces, case"):
            call(rows)
        assert call(rows.astype({"arm": "category"})).summary()


def test_a_formula_may_mend_the_labels_itself():
    rows = LITTERS.assign(sex=["Male", "male", "male", "female", "Female", "female"])
    assert len(polya.regress(rows, "~ C(sex.str.lower())", **OUT_OF).coef) == 2
    with pytest.raises(polya.CountsError, match="differ only"):
        polya.regress(rows.rename(columns={"sex": "the sex"}), "~ `the sex`", **OUT_OF)


def test_limits_that_rounding_would_hide():
    rows = pd.DataFrame(
        {"g": np.repeat(list("abc"), 4), "k": np.array([5, 12, 9, 3, 0, 0, 0, 0, 10, 14, 6, 8]) * 10**12}
    )
    with pytest.raises(ValueError, match="rounding hides"):
        polya.regress(rows, "~ g", successes="k", trials=30 * 10**12)


def test_genotypes_are_not_slips():
    assert len(polya.compare(LITTERS, np.repeat(["AA", "Aa", "aa"], 2), **OUT_OF).proportions) == 3


@pytest.mark.parametrize(
    ("table", "weights"), [(LITTERS, "pups"), (LITTERS, LITTERS["pups"].to_numpy()), (LITTERS.assign(pups=20), "pups")]
)
def test_the_totals_as_weights(table, weights):
    with pytest.raises(polya.CountsError, match="count twice"):
        polya.compare(table, "dose", **OUT_OF, weights=weights)


@pytest.mark.parametrize("term", ["dose**2", "dose ^ 2", "scale(dose)^2", "(dose - dose.mean())**2 + pups"])
def test_a_power_that_a_formula_would_drop(term):
    with pytest.raises(ValueError, match="Write a power inside I"):
        polya.regress(LITTERS, f"~ dose + {term}", **OUT_OF)


def test_powers_that_mean_what_they_say():
    assert len(polya.regress(LITTERS, "~ dose + I(dose**2)", **OUT_OF).coef) == 3
    assert len(polya.regress(LITTERS, "~ (dose + pups)**2", **OUT_OF, rho=0).coef) == 4


def test_a_feature_that_is_the_total_of_the_others():
    plots = polya.datasets.rodents()
    species = plots.drop(columns="treatment")
    with pytest.raises(polya.CountsError, match="'all' is the sum of the others"):
        polya.regress_features(species.assign(all=species.sum(axis=1)).T, plots[["treatment"]], "~ treatment")


def test_a_confidence_level_for_the_level_of_a_test():
    with pytest.raises(ValueError, match=r"such as 0\.05"):
        polya.power(0.1, 0.12, n=10, nobs=100, rho=0.1, level=0.95)


def test_too_many_resamples():
    with pytest.raises(ValueError, match="limited to 10,000,000"):
        polya.compare(LITTERS, "dose", **OUT_OF, n_resamples=10**9)


def test_too_many_features():
    from scipy import sparse

    with pytest.raises(ValueError, match="over the limit of 1,000,000,000"):
        polya.regress_features(sparse.eye(10**6, 2000), pd.DataFrame({"x": np.arange(2000)}), "~ x")


def test_spaces_in_a_saved_formula_do_not_matter(tmp_path):
    model = polya.regress(LITTERS, "~dose", **OUT_OF)
    model.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(polya.load(tmp_path / "model.json", "~ dose").coef, model.coef)


@pytest.mark.parametrize("labels", [[0, 0, 0, 1, 1, 1], list(range(6)), list("aaabbb"), list("uvwxyz")])
@pytest.mark.parametrize("width", [3, 20])
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("call", [polya.compare, polya.fit_by])
def test_a_list_of_the_rows_labels_is_not_taken_for_columns(call, form, width, labels):
    counts = np.random.default_rng(0).integers(1, 40, (6, width))
    with pytest.raises(polya.CountsError, match="For one label a row, pass np"):
        call(form(counts), labels)


@pytest.mark.parametrize("named", [{}, {"successes": "included", "failures": "skipped"}])
@pytest.mark.parametrize(
    ("cells", "advice", "harmful"),
    [
        (["139,152,42", "3,4,5", "10,0,2"], "str.split", "thousands="),
        (["139,152", "212,340", "12,7"], "str.split", "thousands="),
        (["139,152", "0,340", "121,700"], "str.split", "thousands="),
        (["139,152", "1,212,340", "12"], "thousands=", "str.split"),
    ],
)
def test_cells_with_a_count_for_each_replicate(cells, advice, harmful, named):
    with pytest.raises(polya.CountsError, match=advice) as error:
        polya.fit(pd.DataFrame({"included": cells, "skipped": cells}), **named)
    assert harmful not in str(error.value)


@pytest.mark.parametrize("days", [30, 365, 1500])
@pytest.mark.parametrize("rows", [8, 24, 240])
def test_serial_dates_in_no_order(rows, days):
    rng = np.random.default_rng(0)
    table = polya.datasets.rodents().sample(rows, replace=rows > 24, random_state=0)
    with pytest.raises(polya.CountsError, match="not clear which columns are counts: column 'day'"):
        polya.fit(table.assign(day=44_000 + rng.integers(0, days, rows)))


@pytest.mark.parametrize("totals", [(44_000, 44_001), (43_990, 44_010), (30_000, 60_000)])
def test_a_dominant_count_is_no_date(totals):
    rng = np.random.default_rng(0)
    counts = polya.DirichletMultinomial(rng.integers(*totals, 8), [980, 10, 10]).rvs(rng=rng)
    assert polya.fit(pd.DataFrame(np.asarray(counts), columns=list("abc"))).nobs == 8


@pytest.mark.parametrize("total", [200, 1000])
@pytest.mark.parametrize("rows", [8, 40])
def test_rare_events_in_small_and_nearly_equal_totals_are_no_dates(rows, total):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(rng.integers(0.98 * total, total, rows), [0.997, 0.002, 0.001])
    assert polya.fit(pd.DataFrame(counts, columns=["none", "mild", "severe"])).nobs == rows


@pytest.mark.parametrize(
    ("first", "step"), [(1948, 10), (18_000, 7), (202_001, 1), (20_200_101, 1), (16 * 10**8, 86_400)]
)
def test_dates_in_any_form_and_under_any_name_are_no_counts(first, step):
    table = pd.DataFrame({"mild": [3, 9, 1, 14, 6, 2, 8, 5], "severe": [7, 2, 4, 11, 0, 9, 3, 6]})
    with pytest.raises(polya.CountsError, match="published"):
        polya.fit(table.assign(published=first + step * np.array([0, 4, 3, 6, 5, 1, 3, 2])))


@pytest.mark.parametrize("rows", [4, 6])
def test_a_year_is_not_proposed_as_the_successes(rows):
    years = [1969, 2004, 2001, 2010, 2008, 2015]
    studies = pd.DataFrame({"pubyear": years, "events": [3, 5, 9, 2, 30, 11], "n": [25, 30, 41, 22, 90, 50]})[:rows]
    with pytest.raises(polya.CountsError, match=r"successes='events', trials='n'\. "):
        polya.fit(studies.assign(n=100 * studies["n"]))
    with pytest.raises(polya.CountsError, match="successes='passed', trials='n'"):
        polya.fit(pd.DataFrame({"passed": 1000 - studies["events"], "n": 1000}))


@pytest.mark.parametrize("cells", [[[1, 2], [3]], [{"a": 1}, {"a": 2}]])
@pytest.mark.parametrize("arrow", [False, True])
def test_lists_and_records_are_no_labels(cells, arrow):
    table = LITTERS.assign(tags=cells * 3)
    table = pytest.importorskip("pyarrow").table(table) if arrow else table
    for call, argument in ((polya.fit_by, "tags"), (polya.compare, "tags"), (polya.regress, "~ tags")):
        with pytest.raises(polya.CountsError, match="holds lists or records"):
            call(table, argument, **OUT_OF)


def test_tuples_are_labels_and_keys_may_differ_only_in_case():
    for keys in ([("a", 1), ("a", 2)], ["Abc1", "ABC1"]):
        assert set(polya.fit_by(LITTERS.assign(key=keys * 3), "key", **OUT_OF)) == set(keys)


def test_a_contrast_of_bare_levels_is_shown_its_form():
    for model in (
        polya.regress(LITTERS, "~ C(dose)", **OUT_OF),
        polya.regress_by(LITTERS, np.zeros(6), "~ C(dose)", **OUT_OF),
    ):
        with pytest.raises(TypeError, match="a dict such as"):
            model.contrast(0, 1)
        with pytest.raises(ValueError, match="Name one of 'dose'"):
            model.pairwise(["dose"])
