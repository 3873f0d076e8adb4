import pickle
from itertools import combinations

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats

import polya
from polya._numerics.f_law import log_f_tail
from tests.generators import SPARSE_ALPHA
from tests.simulations import comparisons
from tests.simulations.comparisons import FOUR, random_labels, rate
from tests.tables import count_tables, draw, small

OUT_OF = {"successes": "x", "trials": "n"}


def flat(result):
    return " ".join(repr(result).split())


def absent_from_one():
    hits, totals = [0, 0, 0, 0, 35, 80, 22, 61], [400, 520, 610, 480, 450, 500, 390, 560]
    return pd.DataFrame({"x": hits, "n": totals, "arm": list("aaaabbbb")})


def even_table(groups, rows=6):
    arm = np.arange(groups * rows) % groups
    hits = polya.BetaBinomial(200, p=0.3 + 0.1 * arm, rho=0.1).rvs(rng=groups)
    return pd.DataFrame({"x": hits, "n": 200, "arm": arm, "pair": np.arange(len(arm)) // groups})


def test_equal_totals_and_groups_give_students_test_of_the_shares():
    table = even_table(2)
    before, after = (rows / 200 for _, rows in table.groupby("arm")["x"])
    for options, wanted in (
        ({}, stats.ttest_ind(after, before)),
        ({"cluster": "pair"}, stats.ttest_rel(after, before)),
    ):
        result = pickle.loads(pickle.dumps(table.polya.compare("arm", **OUT_OF, **options)))
        got = result.statistic, result.pvalue, result.df_denominator
        assert got == pytest.approx((wanted.statistic**2, wanted.pvalue, wanted.df))
        assert_allclose(result.categories.loc["success", ["conf_low", "conf_high"]], wanted.confidence_interval())
        assert_allclose(result.proportions["success"], [before.mean(), after.mean()])


def test_more_groups_give_the_statistic_of_the_analysis_of_variance():
    table = even_table(4)
    result = table.polya.compare("arm", **OUT_OF)
    assert result.statistic == pytest.approx(stats.f_oneway(*(x for _, x in table.groupby("arm")["x"])).statistic)
    assert result.pvalue == pytest.approx(stats.f.sf(result.statistic, result.df_numerator, result.df_denominator))
    assert result.df == 3 >= result.df_numerator


def test_the_categories_are_joined_as_in_pearsons_statistic():
    counts, group = draw(3, [2, 3, 5], np.full(12, 80)), np.arange(12) % 2
    shares = counts / np.sqrt(counts.mean(axis=0))
    halves = shares[group == 0], shares[group == 1]
    distance = ((halves[0].mean(axis=0) - halves[1].mean(axis=0)) ** 2).sum()
    variance = sum(half.var(axis=0, ddof=1).sum() / 6 for half in halves)
    assert polya.compare(counts, group).statistic == pytest.approx(distance / variance)


def test_clusters_of_equal_size_give_the_test_of_their_means():
    table = even_table(6).assign(animal=lambda t: t["arm"], arm=lambda t: t["arm"] % 2)
    means = table.groupby("animal")["x"].mean()
    result = table.polya.compare("arm", **OUT_OF, cluster="animal")
    assert result.pvalue == pytest.approx(stats.ttest_ind(means[::2], means[1::2]).pvalue)
    assert "Groups (clusters) 0 (3), 1 (3)" in flat(result)
    assert table.polya.compare("arm", **OUT_OF, cluster="animal", n_resamples=99).method == "all 20 permutations"


def test_a_cluster_for_each_row_changes_nothing():
    counts, group = draw(3, [2, 3, 5], np.arange(20, 240, 20)), np.arange(11) % 3
    alone, clustered = (polya.compare(counts, group, cluster=cluster) for cluster in (None, np.arange(11)))
    pd.testing.assert_frame_equal(alone.categories, clustered.categories)
    assert alone.pvalue == pytest.approx(clustered.pvalue)


def test_a_difference_of_spread_is_none_of_means():
    hits = [polya.BetaBinomial(20, p=0.1, rho=rho).rvs(2000, rng=0) for rho in (0.1, 0.2)]
    result = pd.DataFrame({"x": np.ravel(hits), "n": 20}).polya.compare(np.repeat(["A", "B"], 2000), **OUT_OF)
    assert_allclose(result.proportions["success"], np.mean(hits, axis=1) / 20)
    assert result.pvalue == pytest.approx(stats.ttest_ind(*hits, equal_var=False).pvalue, rel=1e-3)


@pytest.mark.parametrize("sizes", [*comparisons.SPLITS, (12, 12)])
def test_random_labels_on_a_real_table(sizes):
    pvalues = random_labels(polya.datasets.rodents().select_dtypes("number").to_numpy(), sizes, 2000)
    assert 0.03 <= np.mean(pvalues < 0.05) <= 0.085
    assert np.mean(pvalues < 0.001) <= 0.009


@pytest.mark.parametrize("proportions", [[0.12, 0.88], FOUR])
def test_the_level_holds_where_the_model_fails_or_rows_are_few(proportions):
    assert 0.03 <= rate(proportions, [0.12, 0.02], (24, 70), (50, 300), 2000) <= 0.08
    assert rate(proportions, [0.12, 0.02], (6, 16), (50, 300), 2000) <= 0.12
    assert rate(proportions, 0.012, (3, 3), [15, 60, 1500] * 2) <= 0.08
    assert 0.03 <= rate(proportions, 0.05, (3, 3), (30, 60), 6000) <= 0.065
    assert 0.03 <= comparisons.animal_rate(proportions, [2, 30, 3, 4, 20, 5, 8, 2, 12, 6], tables=1000) <= 0.09


def test_single_draws_need_their_clusters():
    table = pd.DataFrame({"x": np.arange(80) % 3 == 0, "n": 1, "arm": np.arange(80) % 2})
    assert "single draws show no overdispersion" in flat(result := table.polya.compare("arm", **OUT_OF))
    assert "cluster=" in flat(result)
    assert "cluster=" in flat(table.polya.regress("~ arm", **OUT_OF))
    assert 0.03 <= comparisons.patient_rate(1000) <= 0.07


def test_single_draws_get_pearsons_test():
    table = pd.DataFrame({"x": [1, 0, 1, 0], "w": [300, 700, 350, 650], "arm": list("aabb")})
    wanted = stats.chi2_contingency([[300, 700], [350, 650]], correction=False)
    result = table.polya.compare("arm", successes="x", trials=1, weights="w")
    assert result.pvalue == pytest.approx(wanted.pvalue, rel=1e-3)


def test_one_row_a_group_needs_rho():
    result = small()[:2].polya.compare(np.array(["a", "b"]))
    assert (result.status, np.isnan(result.pvalue)) == ("unreplicated", True)
    assert "Give rho=" in flat(result)
    deep = np.array([(5000, 3000, 2000), (5100, 2850, 2050)])
    wanted, known = stats.chi2_contingency(deep), polya.compare(deep, np.arange(2), rho=0)
    assert (known.statistic * known.df, known.pvalue) == pytest.approx((wanted.statistic, wanted.pvalue))


@pytest.mark.parametrize(
    "proportions", [[0.9, 0.1], [0.85, 0.05, 0.05, 0.05], np.ones(20) / 20, SPARSE_ALPHA / SPARSE_ALPHA.sum()]
)
@pytest.mark.parametrize("rho", [0.05, 0.2])
def test_one_row_a_group_with_a_known_rho_is_not_too_eager(proportions, rho):
    assert rate(proportions, rho, (1, 1), (100, 100), 2000, rho=rho) <= 0.065


def test_clusters_that_span_groups_give_the_repeated_measures_statistic():
    table = even_table(5, 40)
    wide = table.pivot(index="pair", columns="arm", values="x").to_numpy()
    residual = wide - wide.mean(axis=0) - wide.mean(axis=1, keepdims=True) + wide.mean()
    result = table.polya.compare("arm", **OUT_OF, cluster="pair")
    assert result.statistic == pytest.approx(40 * wide.mean(axis=0).var(ddof=1) / ((residual**2).sum() / (39 * 4)))
    assert 3.5 < result.df_numerator == pytest.approx(result.df_denominator / 39)


def test_many_groups_of_two_keep_their_degrees_of_freedom():
    counts = draw(0, [20, 20], np.full(4000, 200))
    result = polya.compare(counts, np.arange(4000) // 2)
    assert (result.df_numerator, result.df_denominator) == pytest.approx((1999, 2000), rel=0.15)


def test_pairs_without_the_category_add_no_degrees_of_freedom():
    table = even_table(2, 4)
    empty = pd.concat([table, table.assign(x=0, pair=table["pair"] + 4)])
    tests = [data.polya.regress("~ arm + C(pair)", **OUT_OF).test("arm") for data in (table, empty)]
    assert tests[1].pvalue == pytest.approx(tests[0].pvalue, rel=1e-3)


@pytest.mark.parametrize(("numerator", "denominator"), [(1, 2000), (7.5, 300.5), (900, 1e6), (1, np.inf), (40, np.inf)])
@pytest.mark.parametrize("statistic", [30, 3000, 1e7])
@mp.workdps(60)
def test_the_log_tail_against_mpmath(statistic, numerator, denominator):
    a, b = mp.mpf(numerator) / 2, mp.mpf(denominator) / 2
    if np.isinf(denominator):
        wanted = mp.log(mp.gammainc(a, a * statistic, regularized=True))
    else:
        x = b / (b + a * statistic)
        series, term, k = 0, mp.mpf(1), 0
        while term > series * 1e-14:
            series, term, k = series + term, term * x * (a + b + k) / (b + 1 + k), k + 1
        wanted = b * mp.log(x) + a * mp.log(1 - x) - mp.log(b * mp.beta(a, b) / series)
    got = log_f_tail(*np.array([[statistic], [numerator], [denominator]], float))[0]
    assert got == pytest.approx(float(wanted), rel=1e-9, abs=1e-12)


def test_a_p_value_too_small_for_a_float():
    result = even_table(2, 20_000).polya.compare("arm", **OUT_OF)
    assert result.pvalue == 0
    assert -1e4 < result.log_pvalue == pytest.approx(result.categories["log_pvalue"].iloc[0])
    assert f"e{np.floor(result.log_pvalue / np.log(10)):.0f} " in flat(result)


def test_a_category_absent_from_one_group():
    result = absent_from_one().polya.compare("arm", **OUT_OF)
    success = result.categories.loc["success"]
    assert (success["effect"], success["qvalue"]) == pytest.approx((success["proportion_b"], result.pvalue))
    assert 1 < success["ratio_low"] < success["ratio"] == success["ratio_high"] == np.inf
    assert "The groups differ" in repr(result)


def test_each_category_is_tested_against_the_rest():
    rng, group = np.random.default_rng(1), np.arange(21) % 3
    table = pd.DataFrame(draw(rng, [2, 3, 5], rng.integers(20, 90, 21)), columns=["a", "b", "c"])
    result = table.polya.compare(group)
    each = [table.polya.compare(group, successes=name, trials=table.sum(axis=1)).pvalue for name in table]
    assert_allclose(result.categories["qvalue"], stats.false_discovery_control(each))
    assert_allclose(result.categories["effect"], np.ptp(result.proportions.to_numpy(), axis=0))
    assert polya.compare(sparse.csr_array(table), group).pvalue == pytest.approx(result.pvalue)


@given(count_tables(most_rows=10), st.sampled_from([0.5, 0.8, 0.95]))
def test_intervals_hold_their_estimates_and_agree_with_the_tests(rows, level):
    rows = np.vstack([rows[-1:] + 1, rows, rows[::-1] // 2 + 1, rows[:1, ::-1] + 1])
    table = polya.compare(rows, np.arange(len(rows)) >= len(rows) // 3, confidence_level=level).categories.dropna()
    assert table["effect"].between(table["conf_low"], table["conf_high"]).all()
    assert table["ratio"].between(table["ratio_low"], table["ratio_high"]).all()
    rejects = table["pvalue"] < 1 - level
    assert (rejects == (table["conf_low"] * table["conf_high"] > 0)).all()
    assert (rejects == (table["ratio_low"] > 1) | (table["ratio_high"] < 1)).all()


def test_effects_cover():
    assert all(0.9 <= share <= 0.99 for share in comparisons.effect_coverage((0.4, 0.1), 0.05, (4, 10), 300))


def test_effects_are_measured_from_the_reference():
    table = even_table(3).assign(arm=lambda t: t["arm"].map(dict(enumerate(["low", "mid", "high"]))))
    means = table.groupby("arm")["x"].mean() / 200
    result = table.polya.compare("arm", **OUT_OF, reference="low")
    effects = result.effects.xs("success", level="category")
    assert_allclose(effects[["effect", "ratio"]], np.c_[means - means["low"], means / means["low"]][[0, 2]])
    assert result.categories["effect"].iloc[0] == max(effects["effect"], key=abs)
    two = table[table["arm"] != "mid"]
    ordered = two.astype({"arm": pd.CategoricalDtype(["none", "low", "high"])})
    for data, options, sign in ((two, {}, -1), (two, {"reference": "low"}, 1), (ordered, {}, 1)):
        wanted = pytest.approx(sign * (means["high"] - means["low"]))
        assert data.polya.compare("arm", **OUT_OF, **options).effects["effect"].iloc[0] == wanted
        assert (
            data.polya.compare_by("n", "arm", successes="x", trials=200, **options)["effect_success"].iloc[0] == wanted
        )
    with pytest.raises(ValueError, match=r"'lo' is no group with counts\. The groups are 'high', 'low', 'mid'"):
        table.polya.compare("arm", **OUT_OF, reference="lo")


def test_permutations_are_of_the_tests_own_p_value():
    rows, group = draw(0, SPARSE_ALPHA, np.full(9, 500)), np.arange(9) < 4
    result = polya.compare(rows, group, n_resamples=999)
    labellings = [np.isin(np.arange(9), some) for some in combinations(range(9), 4)]
    others = comparisons.pvalues(np.tile(rows, (126, 1, 1)), labellings)
    assert (result.method, result.pvalue) == ("all 126 permutations", np.mean(others <= others[0] + 1e-9))
    assert polya.compare_by(rows, 0 * group, group, n_resamples=999)["pvalue"].iloc[0] == result.pvalue
    with pytest.raises(ValueError, match="whole numbers"):
        polya.compare(rows, group, weights=np.full(9, 1.5), n_resamples=99)


def test_a_seed_gives_one_p_value_in_any_order():
    rows, group = draw(2, SPARSE_ALPHA, np.full(30, 200)), np.arange(30) % 2
    result = polya.compare(rows, group, n_resamples=200, rng=0)
    assert result.pvalue == polya.compare(rows[::-1, ::-1], group[::-1], n_resamples=200, rng=0).pvalue
    assert result.method == "200 random permutations"


@pytest.mark.parametrize("n_resamples", [None, 0, 99])
def test_a_regression_on_the_groups_gives_the_same_p_value(n_resamples):
    table = pd.DataFrame(draw(4, SPARSE_ALPHA[:20], np.arange(100, 900, 100))).assign(arm=list("aaabbbbb"))
    test = table.polya.regress("~ arm", range(20)).test("arm", n_resamples=n_resamples)
    assert test.pvalue == pytest.approx(table.polya.compare("arm", n_resamples=n_resamples).pvalue)


def test_each_site_equals_a_comparison_of_its_own():
    base = absent_from_one()
    sites = {
        "differs": base,
        "quiet": base.assign(x=base["n"] // 4)[1:],
        "never": base.assign(x=0),
        "lonely": base[:4],
        "single": base[3:5],
        "blank": base.assign(x=0, n=0),
    }
    table = pd.concat(sites, names=["site", "row"]).sample(frac=1, random_state=0)
    for cluster in (None, "row"):
        result = table.polya.compare_by("site", "arm", **OUT_OF, cluster=cluster, rho="own").loc[list(sites)]
        assert " ".join(result["status"]) == "separated multinomial constant one-group unreplicated empty"
        own = [sites[name].polya.compare("arm", **OUT_OF) for name in list(sites)[:3]]
        assert_allclose(result["pvalue"], [each.pvalue for each in own] + [np.nan] * 3, rtol=1e-7)
        assert_allclose(result["qvalue"][:3], stats.false_discovery_control(result["pvalue"][:3]))
        assert_allclose(result["effect_success"][:3], [each.categories["effect"].iloc[0] for each in own], atol=1e-9)
        assert list(result["effect_success"].isna()) == [False, False, False, True, False, True]


def test_what_cannot_be_compared():
    with pytest.raises(polya.CountsError, match="Only one group"):
        small().assign(arm="a").polya.compare("arm")
    table = small().assign(arm=["a", "b", None, "a", "b", "a"])
    with pytest.raises(polya.CountsError, match="Row 2 has no group"):
        table.polya.compare("arm")
    with pytest.raises(polya.CountsError, match="Row 2 has no cluster"):
        table.polya.compare(np.arange(6) % 2, cluster="arm")
    table.loc[2] = np.nan
    assert table.polya.compare("arm").pvalue == table.dropna().polya.compare("arm").pvalue
    assert "no two groups have a second cluster" in flat(table.polya.compare("arm", cluster="arm"))
    with pytest.raises(ValueError, match="either rho= or cluster="):
        table.polya.compare("arm", cluster="arm", rho=0.1)


def test_three_rows_a_group_can_show_a_clear_difference():
    rows = [(50, 40, 10, 0, 0, 3), (55, 35, 10, 0, 2, 0), (48, 42, 10, 1, 0, 0)]
    rows += [(5, 5, 90, 0, 0, 0), (4, 8, 88, 0, 0, 0), (6, 5, 89, 0, 0, 0)]
    assert polya.compare(rows, np.arange(6) // 3).pvalue < 1e-3
    assert rate(np.ones(30) / 30, 0.05, (3, 3), (30, 100), 2000) <= 0.065


def test_effects_keep_their_sign_and_groups_their_labels():
    arms = list("xxxyyyxxx") + ["z" * 99] * 3
    table = pd.DataFrame(
        {"site": np.arange(12) // 6, "arm": arms, "x": [1, 2, 3, 20, 22, 25, 20, 22, 25, 1, 2, 3], "n": 30}
    )
    assert list(np.sign(table.polya.compare_by("site", "arm", **OUT_OF)["effect_success"])) == [1, -1]
    assert "proportion_" + "z" * 99 in table.polya.compare("arm", **OUT_OF).categories


@pytest.mark.parametrize(("reference", "named"), [("a", False), ("b", True)])
def test_the_caption_names_the_reference_only_if_the_effect_is_from_it(reference, named):
    table = pd.DataFrame({"x": [39, 3, 5, 9, 12, 20, 15], "g": list("abbbccc")})
    summary = polya.compare(table, "g", successes="x", trials=40, reference=reference).summary()
    assert ("one is the reference" in " ".join(summary.split())) == named
