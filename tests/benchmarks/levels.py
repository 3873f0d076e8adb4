"""Random intercepts: against glmmTMB and lme4, at scale, and the coverage of their intervals."""

from functools import partial

import numpy as np
import pandas as pd

from tests.benchmarks.harness import Race, best_time, duration, figure
from tests.benchmarks.peers import rscript_with, run_r
from tests.memory import peak_memory
from tests.regression.hierarchies import COUNTS, crossed, litters, stores, with_counts
from tests.tables import reference_table

NESTED = "~ x + (1 | region/store)"


def fitted(table, formula, **options):
    model = table.polya.regress(formula, **COUNTS, **options)
    return np.append(model.coef["success"], model.loglik)


def agree(ours, theirs):
    np.testing.assert_allclose(ours[:-1], theirs[:-1], atol=0.005)
    np.testing.assert_allclose(ours[-1], theirs[-1], atol=0.05)


def race(name, table, formula, goal=2, package="glmmTMB"):
    call = f"(cbind(y, n - y) {formula.replace('C(', 'factor(')}, d, family = "
    if package == "lme4":
        peer, options = partial(run_r, package, f"glmer{call}binomial)", "fixef(fit), logLik(fit)"), {"rho": 0}
    else:
        peer, options = partial(run_r, package, f"glmmTMB{call}betabinomial)", "fixef(fit)$cond, logLik(fit)"), {}
    ours = partial(fitted, table, formula, **options)
    return Race(name, ours, package, partial(peer, table), goal, agree, peer_times_itself=True)


def mouse_genera(count):
    """The commonest, each against the rest."""
    table = reference_table("features/mouse")
    genera = table.select_dtypes("number").drop(columns=["relativeTime", "status"], errors="ignore")
    for name in genera.sum().nlargest(count).index:
        yield name, table[["mouseID", "diet"]].assign(y=genera[name], n=genera.sum(axis=1))


def races():
    rng = np.random.default_rng(0)
    table = stores(rng)
    yield race("20,000 rows of 2,000 stores in 20 regions", table, NESTED, 5)
    yield race("The same, binomial", table, NESTED, package="lme4")
    yield race("600 rows, crossed 40 × 12", crossed(rng), "~ x + (1 | a) + (1 | b)")
    yield race("20,000 rows, crossed 1,000 × 200", crossed(rng, 20_000, (1000, 200)), "~ x + (1 | a) + (1 | b)")
    if (cbpp := reference_table("cbpp")) is not None:
        cbpp = cbpp.rename(columns={"incidence": "y", "size": "n"})
        yield race("cbpp", cbpp, "~ C(period) + (1 | herd)")
        yield race("cbpp, binomial", cbpp, "~ C(period) + (1 | herd)", package="lme4")
        for name, genus in mouse_genera(4):
            yield race(f"Mouse, {name}", genus, "~ diet + (1 | mouseID)")


def holds(low, high, truth):
    return ((np.asarray(low) <= np.asarray(truth)) & (np.asarray(truth) <= np.asarray(high))).mean()


def predicted(model, table, truth, **options):
    return holds(*(end["success"] for end in model.predict_interval(table, **options)), table[truth])


def of_stores(rng, **design):
    table = stores(rng, **design)
    size = table.groupby("store")["n"].transform("mean")
    new = table["store"] % 5 == 0
    old = table[~new]
    model = old.polya.regress(NESTED, **COUNTS)
    effects = model.random_effects("store")
    regions = model.random_effects("region")
    posterior = model.posterior(old).interval("success")
    return {
        "small stores": predicted(model, table[~new & (size < size.median())], "mean"),
        "large stores": predicted(model, table[~new & (size >= size.median())], "mean"),
        "new stores": predicted(model, table[new], "mean"),
        "their rows": predicted(model, table[new], "own", kind="row"),
        "stores' effects": holds(effects["conf_low"], effects["conf_high"], old.groupby("store")["of_store"].first()),
        "regions' effects": holds(
            regions["conf_low"], regions["conf_high"], old.groupby("region")["of_region"].first()
        ),
        "rows' posteriors": holds(*posterior, old["own"]),
    }


def of_litters(rng, **design):
    table = litters(rng, **design)
    model = table.polya.regress("~ arm + (1 | g)", **COUNTS)
    return {"false": model.test("arm").pvalue < 0.05, "levels": predicted(model, table, "mean")}


def of_studies(rng, std, count=5):
    table = pd.DataFrame({"g": range(count + 200), "n": rng.integers(30, 300, count + 200)})
    table = with_counts(table, rng.normal(-1.5, std, len(table)), 0, rng)
    model = table[:count].polya.regress("~ (1 | g)", **COUNTS, rho=0)
    tidy = model.tidy().set_index("term")
    return {
        "a new study": predicted(model, table[count:], "mean"),
        "those fitted": predicted(model, table[:count], "mean"),
        "the intercept": holds(*tidy.loc["Intercept", ["conf_low", "conf_high"]], -1.5),
        "the standard deviation": holds(*tidy.loc["g", ["conf_low", "conf_high"]], std),
    }


def of_rare_events(rng):
    table = pd.DataFrame({"g": np.arange(600) // 3, "x": rng.normal(size=600)})
    table["n"] = np.geomspace(5, 3000, 600).astype(int)[rng.permutation(600)]
    table = with_counts(table, -6 + 0.5 * table["x"] + rng.normal(0, 0.4, 200).repeat(3), 0.002, rng)
    model = table.polya.regress("~ x + (1 | g)", **COUNTS)
    return {
        "levels": predicted(model, table, "mean"),
        "the slope": holds(*model.tidy().loc[1, ["conf_low", "conf_high"]], 0.5),
        "rows' posteriors": holds(*model.posterior(table).interval("success"), table["own"]),
    }


def of_mice(rng):
    """Random labels on the real table."""
    genera = [genus for _, genus in mouse_genera(30)]
    table = genera[rng.integers(len(genera))]
    mice = table["mouseID"].unique()
    table = table.assign(between=table["mouseID"].isin(rng.permutation(mice)[:6]), within=rng.random(len(table)) < 0.5)
    model = table.polya.regress("~ between + within + (1 | mouseID)", **COUNTS)
    return {f"false {term} mice": model.test(term).pvalue < 0.05 for term in ("between", "within")}


def of_batters(rng):
    """Real rates as the levels' truth, which no normal law fits."""
    table = reference_table("lahman_career").query("AB >= 100").sample(100, random_state=rng)
    rows = pd.DataFrame({"g": np.arange(100).repeat(3), "n": rng.integers(5, 300, 100).repeat(3)})
    rows = with_counts(rows, np.log(table["H"] / (table["AB"] - table["H"])).repeat(3), 0.002, rng)
    return {"levels": predicted(rows.polya.regress("~ (1 | g)", **COUNTS), rows, "mean")}


STUDIES = {
    "20 regions of 20 stores": (partial(of_stores, each=20, months=6), 20),
    "5 regions of 5 stores": (partial(of_stores, regions=5, each=5, months=4), 200),
    "5 v 5 levels": (of_litters, 400),
    "5 v 5, which barely vary": (partial(of_litters, std=(0.15, 0.15)), 400),
    "5 v 5, standard deviations 0.3 and 1.2": (partial(of_litters, std=(0.3, 1.2)), 400),
    "5 v 15, standard deviations 1.2 and 0.4": (partial(of_litters, arms=(5, 15), std=(1.2, 0.4)), 400),
    "5 v 5, of 12 single draws": (partial(of_litters, each=12, totals=(1, 2), std=(1, 1)), 400),
    "200 levels of rare events": (of_rare_events, 100),
    "Five studies, standard deviation 0.3": (partial(of_studies, std=0.3), 300),
    "Five studies, standard deviation 1": (partial(of_studies, std=1.0), 300),
}
REAL_STUDIES = {"Mouse, random labels": (of_mice, 400), "100 of Lahman's rates": (of_batters, 50)}


def studied(name, study, tables):
    rng = np.random.default_rng(0)
    means = pd.DataFrame(study(rng) for _ in range(tables)).mean()
    return figure(f"{name}, {tables} tables", "; ".join(f"{what} {share:.1%}" for what, share in means.items()))


def rows():
    if rscript_with("glmmTMB"):
        yield from races()
    for each in (500, 5000):
        call = partial(fitted, stores(np.random.default_rng(0), each=each), NESTED)
        seconds = best_time(call)[0]
        yield figure(
            f"{200 * each:,} rows of {20 * each:,} stores", f"{duration(seconds)}, {peak_memory(call):.0f} MiB"
        )
    for name, study in (STUDIES | REAL_STUDIES if reference_table("cbpp") is not None else STUDIES).items():
        yield studied(name, *study)
