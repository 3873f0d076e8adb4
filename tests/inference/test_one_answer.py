"""One question has one answer, whichever call asks it and however the table is labelled."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit, softmax

import polya
from tests.generators import OUT_OF, unequal_arms, uneven_users
from tests.simulations.answers import ab_rate, slope_coverage
from tests.tables import reference_folder

EFFECTS = ["effect", "conf_low", "conf_high", "ratio", "ratio_low", "ratio_high", "pvalue"]
SEEDS = range(12)


def flat(result):
    return " ".join(repr(result).split())


def study(seed, groups=2):
    """Uneven groups, totals and spread. The seed also picks the categories, the clusters and the weights."""
    rng = np.random.default_rng(seed)
    width = 2 + seed % 2 * 2
    arm = np.repeat(list("abcd")[:groups], rng.integers(5, 14, groups))
    code = np.unique(arm, return_inverse=True)[1]
    shares = rng.gamma((rng.dirichlet(np.full(width, 9.0), groups) * rng.uniform(3, 40, (groups, 1)))[code])
    table = pd.DataFrame(rng.multinomial(rng.integers(10, 300, len(arm)), shares / shares.sum(axis=1)[:, None]))
    table = table.assign(arm=arm, x=rng.normal(size=len(arm)), animal=np.arange(len(arm)) % 7, site=0)
    options = {"columns": list(range(width)), "per": ["auto", "row", "draw"][seed % 3]}
    return table, options | {"cluster": "animal" if seed % 4 > 1 else None}


def assert_agree(frame, estimate="effect", level=0.95):
    frame = frame.dropna(subset="pvalue")
    assert len(frame)
    assert frame[estimate].between(frame["conf_low"], frame["conf_high"]).all()
    rejects = frame["pvalue"] < 1 - level
    assert (rejects == (frame["conf_low"] * frame["conf_high"] > 0)).all()
    if "ratio" in frame:
        assert (rejects == (frame["ratio_low"] > 1) | (frame["ratio_high"] < 1)).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_two_groups_have_one_answer(seed):
    table, options = study(seed)
    comparison, model = table.polya.compare("arm", **options), table.polya.regress("~ arm", **options)
    sites = table.polya.regress_by("site", "~ arm", **options, rho="own")
    by_site = table.polya.compare_by("site", "arm", **options, rho="own")
    joint = [model.test("arm").pvalue, model.test("arm[T.b]").pvalue, *sites.test("arm")["pvalue"], *by_site["pvalue"]]
    assert_allclose(joint, comparison.pvalue, rtol=1e-6)
    wanted = comparison.categories
    for frame in (
        comparison.tidy(),
        model.contrast({"arm": "a"}, {"arm": "b"}),
        model.contrast(table[:1], table[-1:]),
        model.pairwise("arm"),
    ):
        assert_allclose(frame[EFFECTS], wanted[EFFECTS], rtol=1e-5)
    assert_allclose(model.test_categories("arm")[EFFECTS[:3]], wanted[EFFECTS[:3]], rtol=1e-5)
    assert_allclose(sites.test_categories("arm")["pvalue"], wanted["pvalue"], rtol=1e-6)
    assert_allclose(model.predict(table.iloc[[0, -1]]), comparison.proportions, rtol=1e-6)
    if len(wanted) == 2:
        assert model.tidy()["pvalue"][1] == pytest.approx(comparison.pvalue)
        assert_allclose(by_site[["effect_0", "conf_low_0", "conf_high_0"]], wanted[EFFECTS[:3]][:1])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pair_of_three_groups_has_one_answer(seed):
    table, options = study(seed, 3)
    effects = table.polya.compare("arm", **options, reference="b").effects.loc["c"]
    pairs = table.polya.regress("~ arm", **options).pairwise("arm")
    assert_allclose(pairs.loc["b", "c"][EFFECTS], effects[EFFECTS], rtol=1e-5)
    assert_allclose(pairs["qvalue"], stats.false_discovery_control(pairs["pvalue"]))


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("method", ["quasi", "mle"])
def test_beside_a_covariate_too(seed, method):
    table, options = study(seed)
    options |= {"per": "auto"} if method == "mle" else {}
    model = table.polya.regress("~ arm + x", **options, method=method, concentration="~ x")
    tidy = model.tidy()
    for row, (term, before, after) in enumerate([("arm", "a", "b"), ("x", -1, 0.5)], 1):
        found = [tidy["pvalue"][row], *model.test_categories(term)["pvalue"]]
        found += [*model.contrast({term: before}, {term: after})["pvalue"]]
        found += [*model.contrast(table[:2].assign(**{term: after}), table[:2].assign(**{term: before}))["pvalue"]]
        assert_allclose(found, model.test(term).pvalue, rtol=1e-6)
    assert tidy["pvalue"].iloc[-1] == pytest.approx(model.test("x", part="concentration").pvalue)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("level", [0.5, 0.95])
def test_intervals_agree_with_their_tests(seed, level):
    table, options = study(seed, 3)
    comparison = table.polya.compare("arm", **options, confidence_level=level)
    model = table.polya.regress("~ arm + x", **options)
    for frame in (
        comparison.categories,
        comparison.effects,
        model.pairwise("arm", confidence_level=level),
        model.test_categories("x", confidence_level=level),
    ):
        assert_agree(frame, level=level)
    sites = table.polya.regress_by("site", "~ arm + x", **options)
    for fitted in (model, sites):
        assert_agree(fitted.tidy(confidence_level=level), "estimate", level)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("method", ["quasi", "mle"])
def test_names_and_orders_change_nothing(seed, method):
    table, options = study(seed, 3)
    options |= {"per": "auto"} if method == "mle" else {}
    other = table.assign(arm=table["arm"].map({"a": "z", "b": "y", "c": "x"})).sample(frac=1, random_state=0)
    studies = [(table, options), (other, options | {"columns": options["columns"][::-1]})]
    first, second = (rows.polya.compare("arm", **own).pvalue for rows, own in studies)
    assert first == pytest.approx(second, rel=1e-7)
    first, second = (rows.polya.regress("~ arm + x", **own, method=method) for rows, own in studies)
    assert first.test("arm").pvalue == pytest.approx(second.test("arm").pvalue, rel=1e-4)
    renamed = second.contrast({"arm": "y"}, {"arm": "x"}).sort_index()
    assert_allclose(first.contrast({"arm": "b"}, {"arm": "c"}), renamed, rtol=1e-4)


@pytest.mark.parametrize("lone", ["a", "c"])
@pytest.mark.parametrize("cluster", [None, "animal"])
def test_a_group_of_one_is_left_out_and_named(lone, cluster):
    table = study(0, 3)[0].assign(animal=lambda t: np.where(t["arm"] == lone, -1, t.index // 2))
    table[1] = 400 - table[0]
    if cluster is None:
        table = table[(table["arm"] != lone) | ~table["arm"].duplicated()]
    options = {"columns": [0, 1], "cluster": cluster, "per": "row"}
    others = table[table["arm"] != lone]
    comparison, model = table.polya.compare("arm", **options), table.polya.regress("~ arm", **options)
    assert_allclose([comparison.pvalue, model.test("arm").pvalue], others.polya.compare("arm", **options).pvalue)
    assert f"leave out {lone}:" in flat(comparison)
    assert f"leave out arm = {lone}:" in flat(model)
    for method in ("quasi", "mle"):
        pairs = table.polya.regress("~ arm + x", [0, 1], cluster=cluster, method=method).pairwise("arm").reset_index()
        assert (pairs["pvalue"].isna() == (pairs[["baseline", "other"]] == lone).any(axis=1)).all()


def test_permutations_test_a_group_of_one():
    table = pd.DataFrame({"y": [*np.arange(20) % 4, 12], "n": 20_000, "arm": np.arange(21) // 20})
    result = table.polya.compare("arm", **OUT_OF)
    assert (result.status, np.isnan(result.pvalue)) == ("unreplicated", True)
    assert table.polya.compare("arm", **OUT_OF, n_resamples=99).pvalue == pytest.approx(1 / 21)
    assert table.polya.regress("~ arm", **OUT_OF).test("arm", n_resamples=99).pvalue == pytest.approx(1 / 21)


def test_the_estimate_is_what_is_tested_under_unequal_spread():
    table = unequal_arms(3000, 0)
    means = table.groupby("arm")["y"].mean() / 60
    slope = table.polya.regress("~ arm", **OUT_OF).tidy().iloc[1]
    assert slope["estimate"] == pytest.approx(logit(means[1]) - logit(means[0]))
    assert 0.3 < slope["conf_low"] < logit(0.15) - logit(0.1) < slope["conf_high"] < 0.6
    assert 0.92 <= slope_coverage(30, 150) <= 0.98


def test_quasi_solves_the_score_equations_and_then_fits_rho():
    table = unequal_arms(60, 1).assign(x=np.sin(np.arange(120)), n=60 + np.arange(120))
    model = table.polya.regress("~ x", **OUT_OF, per="draw")
    design = np.c_[np.ones(120), table["x"]]
    wanted = optimize.root(lambda b: design.T @ (table["y"] - table["n"] * expit(design @ b)), [0, 0]).x
    assert_allclose(model.coef["success"], wanted, rtol=1e-6)
    p = expit(design @ wanted)
    peak = optimize.minimize_scalar(
        lambda a: -stats.betabinom.logpmf(table["y"], table["n"], p * np.exp(a), (1 - p) * np.exp(a)).sum(), (0, 3)
    )
    assert model.concentration_coef.item() == pytest.approx(peak.x, abs=1e-5)
    assert model.aic == pytest.approx(table.polya.regress("~ x", **OUT_OF, method="mle").aic)


def test_an_intercept_by_maximum_likelihood_has_the_intervals_of_fit():
    plots = polya.datasets.rodents().drop(columns="treatment")
    fit, model = plots.polya.fit(), plots.polya.regress("~ 1", plots.columns, method="mle")
    wanted = fit.tidy().query("parameter == 'proportion'")
    low, high = (end.iloc[0] for end in model.predict_interval(plots))
    assert_allclose(high - low, wanted["conf_high"] - wanted["conf_low"], rtol=0.06)
    ends = model.tidy()[["conf_high", "conf_low"]].iloc[-1].astype(float)
    assert_allclose(expit(-ends), fit.rho_interval(), rtol=0.03)


def test_visits_that_change_are_no_change_of_rate():
    assert ab_rate(200, 600) <= 0.07
    assert ab_rate(5000, 150) <= 0.07


def test_both_rates_are_named():
    users = uneven_users(0)
    sums = users.groupby("arm")[["y", "n"]].sum()
    pooled, per_user = sums["y"] / sums["n"], (users["y"] / users["n"]).groupby(users["arm"]).mean()
    for result in (users.polya.compare("arm", **OUT_OF), users.polya.regress("~ arm", **OUT_OF)):
        assert result.per == "row"
        assert all(text in flat(result) for text in ("per row", "per draw", f"{pooled[0]:.3f} {pooled[1]:.4f}"))
    for per, wanted in (("auto", per_user), ("draw", pooled)):
        assert_allclose(users.polya.compare("arm", **OUT_OF, per=per).proportions["success"], wanted)


def test_what_the_summaries_say():
    plots = polya.datasets.rodents()
    assert "rho was taken as known" in flat(known := plots.polya.compare("treatment", rho=0))
    assert "variation between" not in flat(known)
    assert "Long-term Krat Exclosure less Control" in flat(plots.polya.compare("treatment", reference="Control"))
    for options, message in (({"rho": "moderated"}, "compare_by"), ({"per": "user"}, "'row' or 'draw'")):
        with pytest.raises(ValueError, match=message):
            plots.polya.compare("treatment", **options)


def test_the_conclusion_agrees_with_the_table():
    cells = pd.read_csv(reference_folder() / "features/lung_cells.csv")
    result = cells.polya.compare(cells.select_dtypes(exclude="number").columns[-1])
    assert (result.categories["qvalue"] < 0.05).any()
    assert "The groups differ" in flat(result)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_loaded_model_gives_the_same_contrasts(seed, tmp_path):
    table, options = study(seed, 3)
    model = table.polya.regress("~ arm + x", **options)
    model.save(tmp_path / "model.json")
    loaded = polya.load(tmp_path / "model.json", "~ arm + x")
    for sides in ([table.assign(arm="b"), table.assign(arm="c")], [table.assign(x=0), table.assign(x=2)]):
        pd.testing.assert_frame_equal(loaded.contrast(*sides), model.contrast(*sides))


def test_a_category_that_rises_and_falls_is_not_judged_by_its_trend():
    x, rng, held = np.linspace(-1, 3, 40), np.random.default_rng(0), []
    shares = softmax(np.c_[-1.5 * x, np.ones(40), 1.5 * x], axis=1)
    for _ in range(40):
        table = pd.DataFrame([rng.multinomial(100, rng.dirichlet(30 * p)) for p in shares]).assign(x=x)
        # The middle category has one share at both ends.
        found = table.polya.regress("~ x", range(3)).contrast({"x": -1}, {"x": 1}).loc[1]
        held.append(found["conf_low"] < 0 < found["conf_high"])
    assert np.mean(held) >= 0.85


@pytest.mark.parametrize("seed", SEEDS[:4])
@pytest.mark.parametrize("coding", ["0 + arm", "C(arm, Sum)", "C(arm, Helmert)", "C(arm, Poly)"])
@pytest.mark.parametrize("more", ["", " + x"])
def test_the_coding_of_a_factor_changes_no_pair(seed, coding, more):
    table, options = study(seed, 3)
    first, second = (table.polya.regress(f"~ {own}{more}", **options).pairwise("arm") for own in ("arm", coding))
    assert_allclose(first, second, rtol=1e-4)


def test_an_unbounded_baseline_changes_no_other_pair():
    table = study(0, 3)[0]
    table.loc[table["arm"] == "b", 0] = 0
    first, second = (
        rows.polya.regress("~ arm", [0, 1], method="mle").contrast({"arm": "a"}, {"arm": "c"})
        for rows in (table, table.replace({"b": "A"}))
    )
    assert_allclose(first, second, rtol=1e-4)


def test_one_cluster_has_no_test_in_any_coding():
    table = study(0, 3)[0].assign(animal=lambda t: np.where(t["arm"] == "c", -1, t.index // 2))
    table["dose"] = 5 * (table["arm"] == "c")
    for formula, term, method in (("~ dose + x", "dose", "quasi"), ("~ arm + x", "arm", "mle")):
        with pytest.raises(ValueError, match="clusters are too few"):
            table.polya.regress(formula, [0, 1], cluster="animal", method=method).test(term)
    tidy = table.polya.regress("~ arm * x", [0, 1], cluster="animal", method="mle").tidy()
    assert tidy["pvalue"][tidy["term"].str.contains("T.c")].isna().all()


@pytest.mark.parametrize("reference", [None, "a", "c"])
@pytest.mark.parametrize("cluster", [None, "unit"])
def test_the_effect_at_a_site_passes_over_a_group_of_one(reference, cluster):
    table = pd.DataFrame({"x": [3, 5, 9, 12, 20, 15, 39, 38], "g": list("aaabbbcc"), "unit": [0, 1, 2, 3, 4, 5, 6, 6]})
    table = table if cluster else table[:-1]
    options = {"successes": "x", "trials": 40, "reference": reference, "cluster": cluster}
    whole = polya.compare(table, "g", **options).categories.loc["success", ["effect", "conf_low", "conf_high"]]
    site = polya.compare_by(table, np.zeros(len(table)), "g", rho="own", **options).filter(like="_success").iloc[0]
    assert whole["effect"] == pytest.approx((47 - 17) / 120)
    assert_allclose(site, whole.astype(float))


@pytest.mark.parametrize("level", [0.9, 0.95])
def test_a_category_that_never_occurs_has_one_interval(level):
    table = pd.DataFrame({"a": [3, 5, 9, 12, 20], "b": [30, 2, 11, 40, 9], "never": 0, "g": list("uuuvv")})
    ends = ["conf_low", "conf_high"]
    wanted = polya.compare(table, "g", confidence_level=level).categories.loc["never", ends].astype(float)
    model = polya.regress(table, "~ g", ["a", "b", "never"])
    assert wanted["conf_high"] > 0.05
    assert_allclose(model.contrast({"g": "u"}, {"g": "v"}, confidence_level=level).loc["never", ends], wanted)
    assert_allclose(model.pairwise("g", confidence_level=level).iloc[2][ends], wanted)
    assert_allclose(model.test_categories("g", confidence_level=level).loc["never", ends].astype(float), wanted)


def test_a_table_so_long_that_its_categories_go_one_at_a_time():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.multinomial(9, rng.dirichlet([2, 3, 4], 140_000))).assign(arm=np.arange(140_000) % 2)
    wanted = polya.compare(table, "arm").pvalue
    assert polya.regress(table, "~ arm", [0, 1, 2]).test("arm").pvalue == pytest.approx(wanted)
