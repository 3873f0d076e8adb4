import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import expit

import polya
from tests import experiments
from tests.experiments import methylation, transcripts
from tests.memory import peak_memory
from tests.tables import count_tables, draw, reference_folder

OUT_OF = {"successes": "x", "trials": "n"}


def samples_of(size):
    arm = np.arange(2 * size) % 2
    return pd.DataFrame({"arm": arm, "age": np.sin(np.arange(2 * size))}, [f"s{k}" for k in range(2 * size)])


def reads(sites, size, rho=0.03, shift=0.0, seed=0):
    """Successes, trials and samples. `rho` and `shift` may differ by site."""
    rng, samples = np.random.default_rng(seed), samples_of(size)
    trials = rng.integers(30, 90, (sites, 2 * size))
    p = expit(rng.normal(0, 0.7, (sites, 1)) + np.reshape(shift, (-1, 1)) * samples["arm"].to_numpy())
    hits = polya.BetaBinomial(trials, p=p, rho=np.reshape(rho, (-1, 1))).rvs(rng=rng)
    index = pd.Index([f"cg{k:05}" for k in range(sites)], name="site")
    return pd.DataFrame(hits, index, samples.index), pd.DataFrame(trials, index, samples.index), samples


def long(hits, trials, samples):
    table = pd.DataFrame({"x": hits.stack(), "n": trials.stack()}).rename_axis(["site", "sample"]).reset_index()
    return table.join(samples, on="sample")


def genes():
    rng, samples = np.random.default_rng(0), samples_of(4)
    blocks = {f"g{k:02}": draw(rng, np.full(2 + k % 4, 9.0), rng.integers(50, 400, 8)).T for k in range(24)}
    table = pd.concat({gene: pd.DataFrame(x, columns=samples.index) for gene, x in blocks.items()})
    table = table.set_axis(pd.MultiIndex.from_tuples([(g, f"{g}.{t}") for g, t in table.index], names=["gene", "tx"]))
    return table.sample(frac=1, random_state=0), samples


def test_every_layout_gives_one_test():
    hits, trials, samples = reads(60, 4, shift=np.arange(60) < 6)
    table, formula = long(hits, trials, samples).sample(frac=1, random_state=0), "~ age + arm"
    wanted = hits.polya.regress_features(samples, formula, trials=trials).test("arm")
    for fits in (
        table.polya.regress_by("site", formula, **OUT_OF),
        polya.regress_features(hits.iloc[:, ::-1].assign(note="x"), samples, formula, trials=trials[::-1]),
        polya.regress_features(hits.reset_index(), samples.reset_index(), formula, trials=trials[::-1].reset_index()),
        polya.regress_features(sparse.coo_array(hits), samples, formula, trials=sparse.csc_matrix(trials)),
        polya.regress_features(hits.astype("Sparse[int]"), samples, formula, trials=trials.astype("Int32")),
    ):
        pd.testing.assert_frame_equal(
            pickle.loads(pickle.dumps(fits)).test("arm").set_axis(hits.index), wanted, rtol=1e-5
        )
    one_way, compared = (
        table.polya.regress_by("site", "~ arm", **OUT_OF),
        table.polya.compare_by("site", "arm", **OUT_OF),
    )
    assert_allclose(one_way.test("arm")[["pvalue", "rho", "effect"]], compared[["pvalue", "rho", "effect_success"]])


@pytest.mark.parametrize("cluster", [None, "animal"])
@pytest.mark.parametrize("formula", ["~ arm", "~ age"])
def test_a_sites_own_test_of_one_term_is_that_of_its_regression(cluster, formula):
    table = long(*reads(4, 8, shift=0.5)).assign(animal=lambda t: t.index % 16 // 2).drop([3, 17, 18])
    fits = table.polya.regress_by("site", formula, **OUT_OF, rho="own", cluster=cluster)
    for site, rows in table.groupby("site"):
        own = rows.polya.regress(formula, **OUT_OF, cluster=cluster).test_categories(formula[2:])
        # The weights come from a first fit, which along a quantity is on another scale.
        within = 1e-7 if formula == "~ arm" else 1e-3
        assert_allclose(
            fits.test_categories(formula[2:]).loc[site, ["pvalue", "effect"]], own[["pvalue", "effect"]], within
        )


def test_beside_covariates_it_is_least_squares_on_the_shares():
    hits, trials, samples = reads(5, 6, rho=0.2, shift=0.5)
    fits = hits.polya.regress_features(samples, "~ age + arm", trials=trials, rho="own", per="row")
    x = np.column_stack([np.ones(12), samples["age"], samples["arm"]])
    wanted = np.linalg.lstsq(x, (hits / trials).T - 0.5, rcond=None)[0].T
    assert_allclose(fits.tidy()["estimate"], wanted.ravel(), atol=1e-12)
    assert_allclose(fits.test("arm")["effect"], wanted[:, 2], atol=1e-12)


def test_effects_and_coefficients_of_two_even_groups_have_closed_forms():
    _, _, samples = reads(1, 6)
    hits = pd.DataFrame(
        polya.BetaBinomial(200, p=0.3 + 0.1 * samples["arm"].to_numpy(), rho=0.1).rvs(rng=0)[None],
        columns=samples.index,
    )
    fits, shares = hits.polya.regress_features(samples, "~ arm", trials=hits * 0 + 200), hits.to_numpy()[0] / 200
    wanted, (before, after) = stats.ttest_ind(shares[1::2], shares[::2]), (shares[::2].mean(), shares[1::2].mean())
    found = fits.test_categories("arm").loc[0]
    assert_allclose(found["pvalue"], wanted.pvalue)
    low, high = wanted.confidence_interval()
    assert_allclose(
        found[["effect", "conf_low", "conf_high"]], [[after - before, low, high], [before - after, -high, -low]]
    )
    tidy = fits.tidy()
    assert_allclose(tidy["estimate"], [before - 0.5, after - before])
    assert_allclose(tidy.iloc[1][["conf_low", "conf_high", "pvalue"]].astype(float), [low, high, wanted.pvalue])
    assert tidy["std_error"].iloc[0] == pytest.approx(stats.sem(shares[::2]))


def test_moderated_coefficients_cover():
    hits, trials, samples = reads(2000, 3, shift=0.8)
    slope = hits.polya.regress_features(samples, "~ arm", trials=trials, scale="log odds").tidy().query("term == 'arm'")
    assert 0.92 < np.mean((slope["conf_low"] < 0.8) & (slope["conf_high"] > 0.8)) < 0.98


def test_strong_effects_are_not_taken_for_spread():
    samples = pd.DataFrame({"dose": np.arange(12.0)})
    dose, trials = samples["dose"].to_numpy(), np.full((1, 12), 10**6)
    fits = polya.regress_features(trials * (0.05 + 0.08 * dose), samples, "~ dose", trials=trials)
    assert fits.rho.iloc[0] == 0
    assert_allclose(fits.tidy()[["estimate", "conf_low", "conf_high"]], [[-0.45] * 3, [0.08] * 3], rtol=3e-3)
    fits = polya.regress_features(trials * expit(dose / 2 - 3), samples, "~ dose", trials=trials, scale="log odds")
    assert_allclose(fits.tidy()[["estimate", "conf_low", "conf_high"]], [[-3] * 3, [0.5] * 3], rtol=3e-3)


def test_effects_cover_beside_a_batch_and_stay_in_range():
    samples = pd.DataFrame({"batch": [0, 1] * 3, "arm": [0] * 3 + [1] * 3})
    p = np.tile(expit(2 * samples.sum(axis=1).to_numpy() - 2), (2000, 1))
    hits = polya.BetaBinomial(30, p=p, rho=0.03).rvs(rng=0)
    fits = polya.regress_features(hits, samples, "~ batch + arm", trials=hits * 0 + 30)
    effects = fits.test_categories("arm").iloc[::2]
    assert 0.91 < np.mean((effects["conf_low"] < expit(2) - 0.5) & (expit(2) - 0.5 < effects["conf_high"])) < 0.99
    assert effects["conf_high"].max() <= 1
    assert fits.rho.median() == pytest.approx(0.03, rel=0.5)


def test_moderation_finds_more_and_keeps_noisy_sites_noisy():
    site = np.arange(6000)
    noisy, changed = site % 10 == 0, site % 10 == 1
    hits, trials, samples = reads(6000, 3, np.where(noisy, 0.3, 0.005), 1.5 * changed)
    own, moderated = (
        hits.polya.regress_features(samples, "~ arm", trials=trials, rho=rho) for rho in ("own", "moderated")
    )
    found = moderated.test("arm")["qvalue"].to_numpy() < 0.05
    assert found[changed].sum() > max(2 * (own.test("arm")["qvalue"] < 0.05).sum(), 400)
    assert np.mean(~changed[found]) < 0.065
    assert moderated.rho[noisy].median() > 0.15 > 0.02 > moderated.rho[~noisy].median()


@pytest.mark.parametrize(("sites", "size", "within"), [(1, 3, 1e-12), (3, 4, 0.25), (300, 150, 0.05)])
def test_with_few_sites_or_many_rows_it_is_the_sites_own_test(sites, size, within):
    hits, trials, samples = reads(sites, size, np.geomspace(0.02, 0.3, sites), 0.3)
    tests = [
        hits.polya.regress_features(samples, "~ arm", trials=trials, rho=rho).test("arm")
        for rho in ("own", "moderated")
    ]
    assert_allclose(tests[1]["log_pvalue"], tests[0]["log_pvalue"], rtol=within, atol=within)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("rho", ["own", "moderated"])
def test_full_separation_is_no_weaker_than_partial(size, rho):
    hits, trials, samples = reads(500, size)
    arm, first = samples["arm"].to_numpy(), np.arange(2 * size) == 0
    trials.iloc[:8] = 40
    hits.iloc[:4] = [40 * arm + k * first for k in range(4)]
    hits.iloc[4:8] = [20 * arm + k * first for k in range(4)]
    test = hits.polya.regress_features(samples, "~ arm", trials=trials, rho=rho).test("arm")
    assert (np.diff(test["log_pvalue"].to_numpy()[:8].reshape(2, 4)) >= 0).all()
    assert list(test["status"].iloc[[0, 4]]) == ["separated"] * 2


def test_odd_sites_get_a_status_and_leave_the_others_alone():
    hits, trials, samples = reads(40, 3)
    wanted = hits.polya.regress_features(samples, "~ arm", trials=trials, rho="own").test("arm")["pvalue"].iloc[6:]
    hits, trials, treated = hits.astype(float), trials.astype(float), samples["arm"].to_numpy() == 1
    hits.iloc[0], trials.iloc[0], hits.iloc[1] = np.nan, np.nan, 0
    hits.iloc[2, ~treated] = 0
    for site, lacking in ((3, treated), (4, np.arange(6) > 1), (5, np.arange(6) == 0)):
        hits.iloc[site, lacking], trials.iloc[site, lacking] = 0, 0
    fits = hits.polya.regress_features(samples, "~ arm", trials=trials, rho="own")
    test = fits.test("arm")
    assert list(test["status"][:5]) == ["empty", "constant", "separated", "one-group", "unreplicated"]
    assert list(test["nobs"][:6]) == [0, 6, 6, 3, 2, 5]
    assert list(np.isfinite(test["effect"][:6])) == [False, True, True, False, True, True]
    assert_allclose(test["pvalue"].iloc[6:], wanted)
    tidy = fits.tidy()["estimate"].to_numpy().reshape(-1, 2)
    assert_allclose(tidy[:3], [[np.nan, np.nan], [-0.5, 0], [-0.5, test["effect"].iloc[2]]])
    assert list(np.isnan(tidy[3])) == [False, True]
    assert "1 separated" in " ".join(repr(fits).split())


def test_genes_differ_in_width_and_keep_their_labels():
    table, samples = genes()
    fits = table.polya.regress_features(samples, "~ arm", by="gene", rho="own")
    test, each = fits.test("arm"), fits.test_categories("arm")
    assert each.index.equals(table.index)
    assert each.index.names == ["gene", "tx"]
    for gene in ("g00", "g03", "g05"):
        own = table.loc[gene].T.polya.compare(samples["arm"])
        assert (test.loc[gene, "pvalue"], test.loc[gene, "df"]) == pytest.approx((own.pvalue, own.df))
        assert_allclose(each.loc[gene, "pvalue"], own.categories["pvalue"])
    flat = polya.regress_features(table.reset_index("gene"), samples, "~ arm", by="gene", rho="own")
    pd.testing.assert_frame_equal(flat.test_categories("arm"), each)
    assert len(fits.tidy()) == 2 * len(table)


def test_a_feature_alone_is_a_part_of_its_sample():
    plots = polya.datasets.rodents()
    species = plots.drop(columns="treatment").T
    for options in ({"scale": "proportion"}, {"scale": "log odds", "against": "rest"}):
        fits = species.polya.regress_features(plots[["treatment"]], "~ treatment", rho="own", **options)
        compared = plots.polya.compare("treatment", scale=options["scale"])
        assert_allclose(fits.test("treatment")["pvalue"], compared.categories["pvalue"])
        pairs = fits.pairwise("treatment").loc["Control"]
        assert_allclose(pairs["pvalue"], compared.effects["pvalue"], rtol=1e-6)


def test_estimated_counts_are_not_rounded():
    table, samples = genes()
    shares = (table + 0.4).div((table + 0.4).groupby("gene").transform("sum"))
    effect = (
        (table + 0.4)
        .polya.regress_features(samples, "~ arm", by="gene", rho=1 - 1e-12)
        .test_categories("arm")["effect"]
    )
    assert_allclose(effect, shares.iloc[:, 1::2].mean(axis=1) - shares.iloc[:, ::2].mean(axis=1), atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t / t.sum(), "look like shares"),
        (lambda t: t / t.groupby("gene").transform("sum"), "look like shares"),
        (lambda t: (1e6 * t / t.sum()).round(2)[2:], "look like TPM"),
        (lambda t: 100 * t / t.sum(), "look like percentages"),
        (lambda t: 5000 * t / t.sum(), "normalised values"),
        (lambda t: np.log(t / 50), "not logs"),
        (lambda t: t.drop(columns="s1"), "no column for the samples 's1'"),
        (lambda t: t.assign(length=900), "no row for 'length'"),
        (lambda t: t.assign(s2=t["s2"].mask(np.arange(len(t)) == 3)), "of sample 's2' is missing"),
        (lambda t: t.assign(s2=t["s2"].astype(str)), "not stored as a number"),
        (lambda t: t * 0, "no counts"),
    ],
)
def test_what_is_no_table_of_counts_is_refused(change, message):
    table, samples = genes()
    with pytest.raises(polya.CountsError, match=message):
        polya.regress_features(change(table), samples, "~ arm", by="gene")


def test_other_mistakes_are_named():
    hits, trials, samples = reads(5, 2)
    for arguments, options, message in (
        ((hits.T, samples), {}, r"pass counts\.T"),
        ((hits, samples.reset_index(drop=True)), {}, "set_index"),
        ((hits.reset_index(), samples.reset_index(drop=True)), {}, "set_index"),
        ((hits.set_axis(list("0123"), axis=1), samples.reset_index(drop=True)), {}, r"astype\(str\)"),
        ((hits, samples), {"trials": 100}, "a table like counts"),
        ((trials, samples), {"trials": hits}, "successes but only"),
        ((hits, samples), {"trials": trials[1:]}, "the features of counts"),
        ((hits, samples), {"trials": trials, "by": "site"}, "not both"),
        ((hits.to_numpy()[:, 1:], samples), {}, "3 columns, but samples has 4"),
    ):
        with pytest.raises(polya.CountsError, match=message):
            polya.regress_features(*arguments, "~ arm", **options)
    with pytest.raises(polya.CountsError, match="counts named"):
        long(hits, trials, samples).polya.regress_by("site", "~ arm")


def test_polars_tables_give_the_same():
    pl = pytest.importorskip("polars")
    table, samples = genes()
    wanted = table.polya.regress_features(samples, "~ arm", by="gene").test_categories("arm")
    tables = (pl.from_pandas(frame.reset_index()) for frame in (table, samples))
    found = polya.regress_features(*tables, "~ arm", by="gene").test_categories("arm")
    pd.testing.assert_frame_equal(found, wanted, check_index_type=False)


def test_results_do_not_follow_later_changes_to_the_data():
    hits, trials, samples = reads(20, 4)
    hits = hits.to_numpy(float, copy=True)
    fits = [polya.regress_features(hits, samples, "~ age + arm", trials=trials.to_numpy()) for _ in range(2)]
    wanted = fits[0].test("age")
    hits[:] = 0
    pd.testing.assert_frame_equal(fits[1].test("age"), wanted)


def test_dask_gives_what_memory_does(capsys):
    dd = pytest.importorskip("dask.dataframe")
    hits, trials, samples = reads(90, 4)
    table = genes()[0].sort_index(ascending=False).reset_index("gene")
    parts = dd.from_map(lambda k: table[table["gene"].str[1] == k], list("210"))
    split = [dd.from_pandas(frame, npartitions=3) for frame in (hits, trials)]
    for lazy, plain in (
        (polya.regress_features(split[0], samples, "~ arm", trials=split[1], progress=True), {"trials": trials}),
        (polya.regress_features(split[0], samples, "~ arm"), {}),
        (polya.regress_features(parts, samples, "~ arm", by="gene"), {"by": "gene"}),
    ):
        wanted = polya.regress_features(table if "by" in plain else hits, samples, "~ arm", **plain)
        for method in (
            lambda fits: fits.test("arm"),
            lambda fits: fits.test_categories("arm"),
            lambda fits: fits.tidy(),
        ):
            pd.testing.assert_frame_equal(method(lazy), method(wanted), check_index_type=False)
    assert "90/90" in capsys.readouterr().err
    shuffled = dd.from_pandas(table, chunksize=7, sort=False).shuffle("gene")
    found = polya.regress_features(shuffled, samples, "~ arm", by="gene").test_categories("arm")["pvalue"]
    assert_allclose(found[wanted.test_categories("arm").index], wanted.test_categories("arm")["pvalue"])
    with pytest.raises(polya.CountsError, match="several partitions"):
        polya.regress_features(dd.from_pandas(table, chunksize=7, sort=False), samples, "~ arm", by="gene")


@settings(max_examples=15, phases=[Phase.generate])
@given(count_tables(most_rows=12))
def test_any_counts_give_p_values_in_any_order(rows):
    table = pd.DataFrame(np.tile(rows, (4, 1))).assign(site=lambda t: t.index % 3, arm=lambda t: t.index // 3 % 2)
    if table[table.iloc[:, :-2].any(axis=1)]["arm"].nunique() == 2:
        fits = [t.polya.regress_by("site", "~ arm", range(rows.shape[1])) for t in (table, table[::-1])]
        tests = [each.test_categories("arm") for each in fits]
        assert tests[0]["pvalue"].dropna().between(0, 1).all()
        assert_allclose(tests[0]["pvalue"], tests[1]["pvalue"], rtol=1e-5)
        tidy = fits[0].tidy().dropna()
        assert tidy["estimate"].between(tidy["conf_low"], tidy["conf_high"]).all()


def test_the_plot_shows_both_estimates():
    plt = pytest.importorskip("matplotlib.pyplot")
    hits, trials, samples = reads(50, 3)
    fits = hits.polya.regress_features(samples, "~ arm", trials=trials)
    own, moderated = (dots.get_offsets()[:, 1] for dots in fits.plot().collections)
    plt.close("all")
    assert_allclose(moderated, fits.rho)
    assert moderated.std() < own.std()


def test_real_noise():
    reference_folder()
    for experiment, least in ((methylation(4, "turn", 0), 400), (transcripts(3, True, 0), 570)):
        found = experiments.qvalues(experiments.pvalues(experiment)) < 0.05
        assert np.mean(~experiment.changed[found]) <= 0.065
        assert found[experiment.changed].sum() >= least
    for experiment in (methylation(3, None, 0), transcripts(3, None, 0)):
        assert np.nanmean(experiments.pvalues(experiment) < 0.05) <= 0.065


def test_with_clusters_rho_is_still_that_of_rows():
    rng = np.random.default_rng(0)
    samples = pd.DataFrame({"mouse": np.arange(60) // 6, "arm": np.arange(60) // 30})
    reads = rng.binomial(50, rng.beta(8, 8, (40, 10)).repeat(6, axis=1))
    fits = polya.regress_features(reads, samples, "~ arm", trials=0 * reads + 50, cluster="mouse")
    assert fits.rho.median() == pytest.approx(1 / 17, abs=0.025)


def test_a_wide_design_takes_fewer_sites_at_a_time():
    samples = pd.DataFrame({"arm": np.arange(120) % 2, "pair": np.arange(120) // 2})
    fits = polya.regress_features(
        np.random.default_rng(0).poisson(20, (600, 120)), samples, "~ arm + C(pair)", workers=1
    )
    assert peak_memory(lambda: fits.test("arm")) < 60
