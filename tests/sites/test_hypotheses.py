"""Contrasts, expected shares, joined categories and designs at many sites."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import polya
from tests.memory import peak_memory
from tests.sites.test_regress_by import OUT_OF, genes, long, reads


def simulated(p, depths, rho, seed=0):
    trials = np.broadcast_to(depths, np.shape(p))
    return polya.BetaBinomial(trials, p=p, rho=rho).rvs(rng=seed), trials


def words(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize("scale", ["proportion", "log odds"])
def test_a_contrast_is_the_coefficient_of_another_coding(scale):
    hits, trials, samples = reads(50, 6)
    samples = samples.assign(geno=list("aaaabbbbcccc"), drug=["no", "yes"] * 6)
    fits = hits.polya.regress_features(samples, "~ geno * drug", trials=trials, scale=scale)
    nested = hits.polya.regress_features(samples, "~ geno + geno:drug", trials=trials, scale=scale)
    wanted = nested.test("geno[b]:drug[T.yes]")
    sides = {"geno": "b", "drug": "no"}, {"geno": "b", "drug": "yes"}
    pd.testing.assert_frame_equal(fits.contrast(*sides), wanted, rtol=1e-5)
    pd.testing.assert_frame_equal(fits.contrast(*(pd.DataFrame([side]) for side in sides)), wanted, rtol=1e-5)
    assert "drug drug[T.yes], geno[T.b]:drug[T.yes]" in words(fits)


def test_a_contrast_along_a_quantity_scales_its_slope():
    hits, trials, samples = reads(20, 4)
    fits = hits.polya.regress_features(samples, "~ age + arm", trials=trials)
    found, slope = fits.contrast({"age": 3}, {"age": 1}), fits.test("age")
    assert_allclose(found[["effect", "conf_low", "conf_high"]], -2 * slope[["effect", "conf_high", "conf_low"]])
    assert_allclose(found["pvalue"], slope["pvalue"])
    with pytest.raises(ValueError, match="nothing changes"):
        fits.contrast({"age": 1}, {"age": 1})


def test_pairwise_has_each_contrast_with_one_family_of_q_values():
    hits, trials, samples = reads(30, 6)
    fits = hits.polya.regress_features(samples.assign(dose=list("lmh") * 4), "~ dose", trials=trials)
    pairs = fits.pairwise("dose")
    assert pairs.index.names == ["baseline", "other", "site"]
    assert_allclose(pairs.loc[("l", "m"), "effect"], fits.contrast({"dose": "l"}, {"dose": "m"})["effect"])
    assert_allclose(pairs["qvalue"], stats.false_discovery_control(pairs["pvalue"]))


def test_a_contrast_among_eight_small_groups_uses_all_the_sites():
    samples = pd.DataFrame({"group": np.repeat(list("abcdefgh"), [2, 3] * 4), "batch": ["x", "y"] * 10})
    changed = np.arange(5000) < 500
    shift = np.log(2.5) * changed[:, None] * (samples["group"] == "c").to_numpy()
    hits, trials = simulated(expit(-1.5 + 0.5 * (samples["batch"] == "y").to_numpy() + shift), 200, 0.01)
    fits = polya.regress_features(hits, samples, "~ batch + group", trials=trials)
    rejected = fits.contrast({"group": "b"}, {"group": "c"})["pvalue"] < 0.05
    assert rejected[changed].mean() > 0.6
    assert rejected[~changed].mean() < 0.065


@pytest.mark.parametrize("scale", ["proportion", "log odds"])
def test_one_deep_sample_an_arm_holds_its_level(scale):
    hits, trials = simulated(np.full((5000, 8), 0.3), [5000, 20, 20, 20] * 2, 0.02)
    samples = pd.DataFrame({"arm": np.repeat([0, 1], 4)})
    tests = polya.regress_features(hits, samples, "~ arm", trials=trials, scale=scale).test("arm")
    assert np.mean(tests["pvalue"] < 0.05) < 0.065
    assert not (tests["qvalue"] < 0.05).any()


@pytest.mark.parametrize("scale", ["proportion", "log odds"])
def test_a_group_of_one_is_left_out(scale):
    hits, trials, samples = reads(200, 5, rho=0.2)
    fits = hits.polya.regress_features(samples.assign(arm=list("aaaabbbbbc")), "~ arm", trials=trials, scale=scale)
    assert (fits.test("arm")["df"] == 1).all()
    assert not (fits.test("arm")["qvalue"] < 0.05).any()
    assert (fits.contrast({"arm": "a"}, {"arm": "c"})["status"] == "unreplicated").all()


def test_one_allele_only_is_the_strongest_evidence():
    trials = np.tile([115, 130, 109], (3, 1))
    hits = trials - np.array([[0, 0, 0], [1, 0, 0], [50, 70, 55]])
    tests = polya.regress_features(hits, pd.DataFrame(index=range(3)), "~ 1", trials=trials).test("Intercept")
    assert tests["effect"].iloc[0] == pytest.approx(0.5)
    assert tests["log_pvalue"].is_monotonic_increasing
    assert tests["conf_low"].iloc[0] < 0.5


def test_an_expected_share_is_students_null_in_any_form():
    hits, trials, samples = reads(6, 3, rho=0.3)
    hits, trials = hits.clip(upper=30), trials * 0 + 30
    expected = pd.Series(np.linspace(0.3, 0.6, 6), hits.index)
    wanted = stats.ttest_1samp((hits / trials).sub(expected, axis=0), 0, axis=1)
    table = long(hits, trials, samples).join(expected.rename("null"), on="site")
    for fits in (
        hits.polya.regress_features(samples, "~ 1", trials=trials, expected=expected[::-1], rho="own"),
        hits.polya.regress_features(
            samples, "~ 1", trials=trials, expected=(hits * 0).add(expected, axis=0), rho="own"
        ),
        table.polya.regress_by("site", "~ 1", **OUT_OF, expected="null", rho="own"),
    ):
        tests = fits.test("Intercept")
        robust = (tests["method"] == "robust F test").to_numpy()
        assert robust.sum() > 3
        assert_allclose(tests["pvalue"][robust], wanted.pvalue[robust])
        assert_allclose(tests["effect"], (hits / trials).mean(axis=1) - expected)
    for wrong in (1.0, expected[1:]):
        with pytest.raises(ValueError, match="above 0 and below 1"):
            hits.polya.regress_features(samples, "~ 1", trials=trials, expected=wrong)


@pytest.mark.parametrize("scale", ["proportion", "log odds"])
@pytest.mark.parametrize(
    ("share", "depth", "size", "rho"), [(0.5, 2, 3, 0), (0.5, 30, 2, 0.1), (0.7, 30, 3, 0.1), (0.9, 30, 40, 0.1)]
)
def test_balanced_sites_hold_their_level(scale, share, depth, size, rho):
    hits, trials = simulated(np.full((3000, size), share), depth, rho)
    fits = polya.regress_features(
        hits, pd.DataFrame(index=range(size)), "~ 1", trials=trials, expected=share, scale=scale
    )
    tests = fits.test("Intercept")
    assert np.mean(tests["pvalue"] < 0.05) < 0.065
    assert not (tests["qvalue"] < 0.05).any()


@pytest.mark.parametrize(
    ("share", "depth", "size", "rho"),
    [(0.9, 30, 3, 0.1), (0.9, 300, 3, 0.1), (0.98, 100, 4, 0.05), (0.005, 1000, 6, 0.02), (0.98, 100, 20, 0.05)],
)
def test_an_expected_share_near_a_limit_holds_its_level(share, depth, size, rho):
    hits, trials = simulated(np.full((4000, size), share), depth, rho)
    fits = polya.regress_features(hits, pd.DataFrame(index=range(size)), "~ 1", trials=trials, expected=share)
    tests = fits.test("Intercept")
    assert np.mean(tests["pvalue"] < 0.05) < 0.065
    assert np.mean(tests["pvalue"] < 0.001) < 0.003
    assert (tests["qvalue"] < 0.05).sum() <= 1
    assert ((tests["conf_low"] * tests["conf_high"] > 0) == (tests["pvalue"] < 0.05)).all()


@pytest.mark.parametrize("truth", [0.9, 0.5])
def test_a_share_far_from_an_expected_one_near_a_limit_is_covered(truth):
    shares = np.where(np.arange(4000) < 400, truth, 0.98)
    hits, trials = simulated(shares[:, None].repeat(4, axis=1), 100, 0.05)
    fits = polya.regress_features(hits, pd.DataFrame(index=range(4)), "~ 1", trials=trials, expected=0.98)
    tests = fits.test("Intercept")[:400]
    assert np.mean((tests["conf_low"] < truth - 0.98) & (truth - 0.98 < tests["conf_high"])) > 0.9


def test_without_replicates_rho_comes_from_the_bulk_of_the_sites():
    imbalanced = np.arange(5000) < 500
    depths = np.random.default_rng(0).integers(30, 200, (5000, 1))
    hits, trials = simulated(np.where(imbalanced, 0.75, 0.5)[:, None], depths, 0.01)
    fits = polya.regress_features(hits, pd.DataFrame(index=[0]), "~ 1", trials=trials, expected=0.5)
    found = fits.test("Intercept")["qvalue"].to_numpy() < 0.05
    assert 0.01 < fits.rho.iloc[0] < 0.02
    assert found[imbalanced].sum() > 250
    assert np.mean(~imbalanced[found]) < 0.05
    assert "learned from the bulk" in words(fits)


def test_a_gene_joins_its_transcripts_by_simes_rule():
    table, samples = genes()
    table.loc[("g02", "g02.0"), ["s1", "s3", "s5", "s7"]] *= 4
    fits = table.polya.regress_features(samples, "~ arm", by="gene")
    sites, each = fits.test("arm"), fits.test_categories("arm")
    simes = each["pvalue"].dropna().groupby("gene").agg(lambda p: stats.false_discovery_control(p).min())
    assert_allclose(sites["pvalue"], simes)
    assert each["qvalue"].ge(sites["qvalue"], level="gene").all()
    assert sites.loc["g02", "qvalue"] < 0.05


@pytest.mark.parametrize("scale", ["proportion", "log odds"])
def test_each_site_may_have_pairs_of_its_own(scale):
    table = long(*reads(1000, 3, shift=0.5)).assign(pair=lambda t: "p" + (t.index % 6 // 2).astype(str))
    shared = table.polya.regress_by("site", "~ pair + arm", **OUT_OF, scale=scale)
    table = table.assign(pair=table["site"] + table["pair"]).sample(frac=1, random_state=0)
    fits = table.polya.regress_by("site", "~ pair + arm", **OUT_OF, scale=scale)
    assert peak_memory(lambda: fits.test("arm")) < 20
    for term in ("arm", "pair"):
        assert_allclose(fits.test(term)["pvalue"], shared.test(term)["pvalue"], rtol=1e-4)
    assert_allclose(fits.rho, shared.rho, rtol=1e-4, atol=1e-9)
    assert set(fits.tidy()["term"]) == {"arm"}
    with pytest.raises(ValueError, match="only as a whole"):
        fits.test("Intercept")


def test_a_summary_says_that_a_label_was_taken_as_a_number():
    table = long(*reads(3, 4)).assign(pair=lambda t: t.index % 8 // 2 + 1)
    for fit in (table.polya.regress, lambda formula, **counts: table.polya.regress_by("site", formula, **counts)):
        text = words(fit("~ pair + arm", **OUT_OF))
        assert "pair was taken as a number" in text
        assert "C(pair)" in text
        assert "taken as a number" not in words(fit("~ C(pair) + arm", **OUT_OF))


def test_clusters_of_one_row_leave_a_test_of_several_expected_shares_as_it_is():
    counts = np.random.default_rng(0).integers(1, 30, (24, 3))
    table = pd.DataFrame(counts).assign(site=np.arange(24) // 8, animal=np.arange(24))
    options = {"columns": [0, 1, 2], "rho": "own", "per": "row"}
    clustered = table.polya.regress_by("site", "~ 1", cluster="animal", **options).test("Intercept")
    plain = table.polya.regress_by("site", "~ 1", **options).test("Intercept")
    assert_allclose(clustered["pvalue"], plain["pvalue"])


@pytest.mark.parametrize("rho", ["moderated", "own"])
@pytest.mark.parametrize(("shares", "depths"), [((0.002, 0.03), (900, 15)), ((0.98, 0.9), (30, 5))])
def test_an_effect_is_covered_where_a_shallow_group_often_has_one_category(rho, shares, depths):
    samples = pd.DataFrame({"arm": np.repeat([0, 1], 3)})
    hits, trials = simulated(np.tile(np.repeat(shares, 3), (2000, 1)), np.repeat(depths, 3), 0.01)
    tests = polya.regress_features(hits, samples, "~ arm", trials=trials, rho=rho).test("arm")
    change = shares[1] - shares[0]
    assert np.mean((tests["conf_low"] < change) & (change < tests["conf_high"])) > 0.93


def test_a_site_of_one_category_has_one_interval_by_any_call():
    table = pd.DataFrame({"x": 0, "n": [5, 50, 20, 9, 30, 14], "arm": list("aaabbb"), "site": 0})
    counts = {"successes": "x", "trials": "n"}
    wanted = polya.compare(table, "arm", **counts).categories.loc["success", ["conf_low", "conf_high"]]
    assert wanted["conf_high"] > 0.05
    found = polya.regress_by(table, "site", "~ arm", **counts).test("arm")
    assert_allclose(found.loc[0, wanted.index].astype(float), wanted.astype(float))


def test_in_a_balanced_design_each_sites_own_interval_is_that_of_compare():
    hits = simulated(np.full((200, 6), 0.3), 20, 0.01)[0]
    table = pd.DataFrame({"x": hits.ravel(), "site": np.arange(1200) // 6, "arm": np.arange(1200) % 2})
    options = {"successes": "x", "trials": 20, "rho": "own"}
    wanted = polya.compare_by(table, "site", "arm", **options)
    found = polya.regress_by(table, "site", "~ arm", **options).test("arm")
    assert set(found["method"]) == {"chi-square", "robust F test"}
    assert_allclose(found[["conf_low", "conf_high"]], wanted[["conf_low_success", "conf_high_success"]], atol=0.01)


def test_a_sparse_frame_may_lack_a_sample_at_a_site():
    hits, trials, samples = reads(20, 3)
    tables = [table.astype(float).mask(np.eye(20, 6, dtype=bool)) for table in (hits, trials)]
    stored = [table.astype(pd.SparseDtype(float, np.nan)) for table in tables]
    wanted, found = (polya.regress_features(x, samples, "~ arm", trials=n).test("arm") for x, n in (tables, stored))
    assert (wanted["nobs"] == 5).any()
    pd.testing.assert_frame_equal(found, wanted)


@pytest.mark.parametrize(("size", "rho"), [(3, 0.01), (3, "own"), (1, "moderated")])
@pytest.mark.parametrize("expected", [0.02, 0.98])
def test_an_interval_has_the_variance_at_its_estimate_whatever_is_expected(expected, size, rho):
    shares = np.where(np.arange(3000) < 300, 0.3, expected)
    hits, trials = simulated(shares[:, None].repeat(size, axis=1), 40, 0.01)
    fits = polya.regress_features(
        hits, pd.DataFrame(index=range(size)), "~ 1", trials=trials, expected=expected, rho=rho
    )
    ends = fits.test("Intercept")[:300][["conf_low", "conf_high"]] + expected
    assert np.mean((ends["conf_low"] < 0.3) & (ends["conf_high"] > 0.3)) > 0.88


def test_one_sample_in_the_long_tail_of_its_law_holds_its_level():
    hits, trials = simulated(np.full((5000, 1), 0.98), 40, 0.01)
    fits = polya.regress_features(hits, pd.DataFrame(index=[0]), "~ 1", trials=trials, expected=0.98, rho=0.01)
    assert np.mean(fits.test("Intercept")["pvalue"] < 0.05) < 0.05
