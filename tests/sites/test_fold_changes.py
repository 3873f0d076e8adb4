"""The scale of log odds: large changes, their size, and what a feature is set against."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import logit

import polya
from tests.tables import reference_folder, reference_table

FOLDS = ["log2_fold", "log2_fold_low", "log2_fold_high"]


def arms(size):
    return pd.DataFrame({"arm": np.repeat([0, 1], size)})


def community(seed, features=200, size=5, fold=1.0, depth=1.0, shape=4.0):
    """Features by samples. `fold` multiplies each feature in the second arm, and `depth` each sample."""
    rng = np.random.default_rng(seed)
    means = rng.lognormal(5, 1, (features, 1)) * np.where(arms(size)["arm"], np.reshape(fold, (-1, 1)), 1)
    means *= means.sum(axis=0)[0] / means.sum(axis=0) * depth
    return rng.poisson(rng.gamma(shape, means / shape))


def compared(first, second, trials, scale="log odds"):
    table = pd.DataFrame({"x": [*first, *second], "arm": [0] * len(first) + [1] * len(second)})
    return table.polya.compare("arm", successes="x", trials=trials, scale=scale)


def test_with_deep_counts_it_is_students_test_of_the_logits():
    hits = np.random.default_rng(0).integers(10**7, 10**8, 12)
    wanted = stats.ttest_ind(logit(hits[6:] / 1e9), logit(hits[:6] / 1e9))
    found = compared(hits[:6], hits[6:], 10**9).categories.loc["success"]
    assert found["pvalue"] == pytest.approx(wanted.pvalue, rel=1e-5)
    assert_allclose(found[FOLDS[1:]] * np.log(2), wanted.confidence_interval(), rtol=1e-5)


def test_a_ten_thousandfold_change_is_clear():
    result = compared([3, 8, 5, 4], [25_000, 50_000, 90_000, 55_000], 10**6)
    assert result.pvalue < 1e-5
    assert_allclose(result.categories.loc["success", FOLDS[1:]] * np.log(2), [8.5, 10.2], atol=0.1)
    assert_allclose(result.effects[FOLDS], result.categories[FOLDS])


def test_zeros_claim_no_more_than_they_show():
    counts = [0] * 10, [15, 22, 30, 41, 60, 85, 120, 200, 400, 3000], 20_000
    result = compared(*counts)
    assert result.pvalue < 0.001
    # Ten zeros allow a mean count of 0.3, by the rule of three.
    assert 30 < 2 ** result.categories.loc["success", "log2_fold_low"] < stats.gmean(counts[1]) / 0.3
    assert "scale='log odds'" in repr(compared(*counts, scale="proportion"))
    assert "scale='log odds'" not in repr(compared([5, 9, 7], [6, 8, 11], 100, scale="proportion"))


@pytest.mark.parametrize("fold", [2, 10, 100])
def test_fold_changes_are_unbiased_and_covered(fold):
    changed = np.arange(2000) < 200
    # As many fall as rise, so that the typical feature is one that stays.
    folds = np.where(changed, float(fold) ** np.resize([1, -1], 2000), 1)
    tests = polya.regress_features(community(0, 2000, fold=folds, depth=20), arms(5), "~ arm").test("arm")[changed]
    truth = np.log2(folds[changed])
    assert np.mean(tests["log2_fold"] / truth) == pytest.approx(1, abs=0.1)
    assert 0.9 <= np.mean((tests["log2_fold_low"] < truth) & (truth < tests["log2_fold_high"])) <= 0.98


@pytest.mark.parametrize("depth", [1.0, np.repeat([1, 1 / 7], 5) / 50, np.tile([1, 0.02, 0.02, 0.02, 0.02], 2)])
def test_the_level_holds_at_any_depths(depth):
    tests = polya.regress_features(community(1, 4000, depth=depth, shape=1), arms(5), "~ arm").test("arm")
    assert np.mean(tests["pvalue"] < 0.05) < 0.065
    assert (tests["qvalue"] < 0.05).sum() <= 1


def test_one_cell_type_that_grows_does_not_change_the_others():
    rng = np.random.default_rng(0)
    found = []
    for _ in range(20):
        cells = rng.gamma(np.array([[46, 60, 30, 20, 16, 12, 10, 6]]).T, size=(8, 10))
        cells[0, 5:] *= 4
        counts = rng.multinomial(3000, (cells / cells.sum(axis=0)).T).T
        found.append(polya.regress_features(counts, arms(5), "~ arm").test("arm")["qvalue"] < 0.05)
    assert np.mean(found, axis=0)[0] == 1
    assert np.mean(found, axis=0)[1:].sum() < 0.5


@pytest.mark.parametrize("against", [None, list(range(7000, 7100))])
def test_guides_that_take_over_leave_the_others_alone(against):
    counts = community(0, 8000, 3, np.where(np.arange(8000) < 40, 500, 1), shape=20)
    found = polya.regress_features(counts, arms(3), "~ arm", against=against).test("arm")["qvalue"] < 0.05
    assert found[:40].all()
    assert found[40:].sum() <= 8
    rest = polya.regress_features(counts, arms(3), "~ arm", against="rest").test("arm")
    assert (rest["qvalue"] < 0.05).sum() > 4000


def test_named_features_are_a_sum_of_failures():
    counts = pd.DataFrame(community(0, 12), list("abcdefghijkl"))
    found = counts.polya.regress_features(arms(5), "~ arm", against=["k", "l"]).test("arm")
    trials = counts + counts.loc[["k", "l"]].sum()
    wanted = counts.polya.regress_features(arms(5), "~ arm", trials=trials, scale="log odds").test("arm")
    assert_allclose(found[["pvalue", *FOLDS]], wanted[["pvalue", *FOLDS]])


def test_the_effect_and_status_are_the_same_on_either_scale():
    counts = community(0, 40, fold=np.arange(40) % 4)
    folds, shares = (polya.regress_features(counts, arms(5), "~ arm", scale=s) for s in ("log odds", "proportion"))
    same = ["effect", "conf_low", "conf_high", "status", "rho", "nobs"]
    pd.testing.assert_frame_equal(folds.test("arm")[same], shares.test("arm")[same])
    assert_allclose(folds.tidy().query("term == 'arm'")["estimate"], folds.test("arm")["log2_fold"] * np.log(2))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rho", ["moderated", "own"])
def test_intervals_agree_with_tests_in_any_order_and_under_any_names(seed, rho):
    rng = np.random.default_rng(seed)
    counts = pd.DataFrame(community(seed, 60, 6, rng.choice([0, 0.2, 1, 1, 1, 9], 60), depth=0.05, shape=0.7))
    samples = pd.DataFrame({"arm": list("aaaabbbbcccc"), "age": rng.normal(size=12)})
    tests = counts.polya.regress_features(samples, "~ age + arm", rho=rho).contrast({"arm": "a"}, {"arm": "c"})
    tested = tests.dropna(subset="log2_fold")
    assert tested["log2_fold"].between(tested["log2_fold_low"], tested["log2_fold_high"]).all()
    assert ((tested["log2_fold_low"] * tested["log2_fold_high"] > 0) == (tested["pvalue"] < 0.05)).all()
    shuffled = counts.sample(frac=1, random_state=0).iloc[:, ::-1]
    renamed = samples.replace({"arm": {"a": "z"}}).sample(frac=1, random_state=0)
    other = shuffled.polya.regress_features(renamed, "~ arm + age", rho=rho).contrast({"arm": "c"}, {"arm": "z"})
    assert_allclose(other["pvalue"].sort_index(), tests["pvalue"], rtol=1e-4)
    assert_allclose(-other["log2_fold_high"].sort_index(), tests["log2_fold_low"], atol=1e-4)


def test_every_layout_and_call_gives_one_fold_change():
    counts = community(0, 30, fold=np.arange(30) % 3 + 1)
    samples = arms(5).assign(pair=np.arange(10) % 5)
    wanted = polya.regress_features(counts, samples, "~ arm", against="rest", cluster="pair").test("arm")
    table = pd.DataFrame({"x": counts.ravel(), "site": np.arange(300) // 10, "n": np.tile(counts.sum(axis=0), 30)})
    table = table.join(samples, on=table.index % 10)
    options = {"successes": "x", "trials": "n", "scale": "log odds", "cluster": "pair"}
    for found in (
        table.polya.regress_by("site", "~ arm", **options).test("arm"),
        table.polya.compare_by("site", "arm", **options).rename(columns=lambda name: name.removesuffix("_success")),
        polya.regress_features(sparse.csr_array(counts), samples, "~ arm", against="rest", cluster="pair").test("arm"),
    ):
        columns = ["pvalue", "effect", "conf_low", "conf_high", *FOLDS]
        assert_allclose(found[columns], wanted[columns], rtol=1e-5)


def test_dask_picks_one_column_of_labels_and_finds_the_named_features():
    dd = pytest.importorskip("dask.dataframe")
    samples = arms(5).rename("s{}".format)
    counts = pd.DataFrame(community(0, 30), columns=samples.index)
    counts = counts.assign(name=[f"n{k % 29}" for k in range(30)], code=[f"c{k}" for k in range(30)])
    for against in ("typical", ["c0", "c29"]):
        found, wanted = (
            polya.regress_features(table, samples, "~ arm", against=against).test("arm")
            for table in (dd.from_pandas(counts, npartitions=3), counts)
        )
        assert found.index.name == "code"
        pd.testing.assert_frame_equal(found, wanted, check_index_type=False, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "logit"}, "'proportion' or 'log odds'"),
        ({"scale": "log odds", "rho": 0.1}, "are for scale='proportion'"),
        ({"scale": "proportion", "against": "rest"}, "against= is for scale='log odds'"),
        ({"against": "median"}, "or a list of features"),
        ({"against": []}, "or a list of features"),
        ({"against": [0, 99]}, "names 99"),
        ({"expected": 0.5}, "needs trials="),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        polya.regress_features(community(0, 5), arms(5), "~ arm", **options)


def test_a_reference_that_a_sample_lacks_is_refused():
    counts = community(0, 5)
    counts[0, 3] = 0
    with pytest.raises(polya.CountsError, match="no counts in the samples 3"):
        polya.regress_features(counts, arms(5), "~ arm", against=[0])


@pytest.mark.parametrize("scale", ["proportion", "log odds"])
def test_a_feature_that_both_groups_lack_has_no_test_in_any_order(scale):
    samples = pd.DataFrame({"arm": np.repeat(list("abc"), 10)})
    counts = pd.DataFrame(community(0, 100, 15, depth=np.repeat([0.1, 1, 1], 10)))
    counts.iloc[:30, :20] = 0
    tests = [
        counts.polya.regress_features(rows, "~ arm", scale=scale).contrast({"arm": "a"}, {"arm": "b"})
        for rows in (samples, samples[::-1])
    ]
    columns = ["statistic", "pvalue", "effect", "conf_low", "status", "rho"]
    pd.testing.assert_frame_equal(tests[0][columns], tests[1][columns], rtol=1e-4)
    assert list(tests[0]["status"] == "constant") == [True] * 30 + [False] * 70
    assert (tests[0]["pvalue"][:30] == 1).all()
    assert tests[0].filter(like="log2")[:30].isna().all(axis=None)


def test_real_differences():
    reference_folder()
    lungs = reference_table("features/lung_cells").set_index("donor")
    fits = lungs.drop(columns="group").T.polya.regress_features(lungs, "~ group")
    assert fits.contrast({"group": "healthy"}, {"group": "severe"}).loc["Neutrophil", "qvalue"] < 0.05
    places = reference_table("features/global_patterns").set_index("sample").query("habitat in ['Soil', 'Feces']")
    genera = places.drop(columns="habitat").T
    tests = genera[(genera > 0).mean(axis=1) >= 0.25].polya.regress_features(places, "~ habitat").test("habitat")
    # voom finds 307.
    assert (tests["qvalue"] < 0.05).sum() > 307 * 2 / 3
    mice = reference_table("features/mouse").set_index("sample")
    tests = mice.select_dtypes("number").T.polya.regress_features(mice, "~ mouseID + diet").test("diet")
    assert_allclose(tests.loc[["Prevotella", "Enterococcus"], "effect"], [-0.26, 0.13], atol=0.01)


def test_a_mask_is_not_taken_for_the_features_numbered_0_and_1():
    with pytest.raises(ValueError, match="not a mask"):
        polya.regress_features(community(0), arms(5), "~ arm", against=np.arange(200) >= 190)


def absent_from_two_groups():
    hits = np.array([0, 0, 0, 0, 0, 0, 5, 9, 7])
    totals = np.array([10, 12, 15, 300, 400, 500, 50, 50, 50])
    return pd.DataFrame({"a": hits, "b": totals - hits, "g": list("uuuvvvwww")})


def test_zeros_of_unequal_totals_have_no_fold_by_any_call():
    fits = polya.regress_by(absent_from_two_groups(), np.zeros(9), "~ g", ["a", "b"], scale="log odds")
    folds = [fits.test(name)["log2_fold"].item() for name in ("g[T.v]", "g[T.w]")]
    assert np.isnan(folds).tolist() == [True, False]
    assert_allclose(fits.tidy()["estimate"][1:] / np.log(2), folds)


def test_the_summary_of_three_groups_shows_no_interval_from_another_scale():
    table = absent_from_two_groups()
    assert "95% interval" in polya.compare(table, "g").summary()
    assert "95% interval" in polya.compare(table[3:], "g", scale="log odds").summary()
    summary = polya.compare(table, "g", scale="log odds").summary()
    assert "interval" not in summary
    assert "`effects`" in summary


def test_many_levels_neither_widen_the_summary_nor_start_hours_of_pairs():
    samples = pd.DataFrame({"plot": np.arange(102) // 2})
    fits = polya.regress_features(community(0, features=3, size=51), samples, "~ C(plot)")
    assert max(map(len, fits.summary().splitlines())) <= 88
    with pytest.raises(ValueError, match="limited to 50 levels"):
        fits.pairwise("plot")


def test_no_samples_are_refused():
    with pytest.raises(ValueError, match=r"(?i)no (counts|rows|samples)"):
        polya.regress_features(pd.DataFrame(index=list("abc")), arms(0), "~ arm")
