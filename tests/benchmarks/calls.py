"""Every call on a table, small and large, where there is no peer to race."""

import tempfile
from pathlib import Path

import numpy as np

import polya
from tests.benchmarks.harness import best_time, duration, figure
from tests.generators import table


def calls(rows, width, file):
    frame = table(rows, width, lambda rng, size: rng.lognormal(4.5, 1, size), seed=rows)
    arm, site, columns = np.arange(rows) % 2, np.arange(rows) // 10, list(frame)
    fit, dosed = frame.polya.fit(), frame.assign(dose=np.linspace(0, 1, rows))
    model, mixture = dosed.polya.regress("~ dose", columns), frame.polya.fit_mixture(2, rng=0)

    def regressed():
        return dosed.polya.regress("~ dose", columns)

    pairs = dosed.assign(n=frame.sum(axis=1), site=site, arm=np.array(list("abc"))[np.arange(rows) % 3])

    def with_levels():
        return pairs.polya.regress("~ dose + (1 | site)", successes="c0", trials="n")

    levels = with_levels()

    def reloaded():
        frame.polya.fit().save(file)
        return polya.load(file)

    return {
        "`df.polya.fit()`": lambda: frame.polya.fit().alpha,
        "`polya.fit(array)`": lambda: polya.fit(frame.to_numpy()).alpha,
        "`fit`, with weights": lambda: frame.polya.fit(weights=arm + 0.5).alpha,
        "`fit`, fixed point": lambda: frame.polya.fit(method="fixed-point").alpha,
        "`fit`, moments": lambda: frame.polya.fit(method="moments").alpha,
        "`fit`, `loglik` and `std_error`": lambda: [(fresh := frame.polya.fit()).loglik, fresh.std_error],
        "`fit`, printed": lambda: str(frame.polya.fit()),
        "`crlb`": fit.crlb,
        "`logpmf`": lambda: fit.logpmf(frame),
        "`shrink`": frame.polya.shrink,
        "`shrink(by=)`": lambda: frame.polya.shrink(by=site),
        "`posterior`, `rank`": lambda: fit.posterior(frame).rank("c0", rng=0),
        "`posterior`, `interval`": lambda: fit.posterior(frame).interval(),
        "`posterior`, `score`": lambda: fit.posterior(frame).score(range(width)),
        "`histogram`": lambda: fit.histogram(frame),
        "`fit`, `save` and `load`": reloaded,
        "`fit`, `predict_interval`": lambda: frame.polya.fit().predict_interval(),
        "`fit_tree`": frame.polya.fit_tree,
        "`fit_tree`, printed": lambda: str(frame.polya.fit_tree()),
        "`select_model`": frame.polya.select_model,
        "`outliers`": lambda: fit.outliers(frame),
        "`test_overdispersion`": fit.test_overdispersion,
        "`goodness_of_fit`": lambda: fit.goodness_of_fit(frame, rng=0),
        "`fit_by`, groups of ten, `to_frame`": lambda: frame.polya.fit_by(site).to_frame(),
        "`fit_by`, shared rho": lambda: frame.polya.fit_by(site, rho="shared"),
        "`compare`": lambda: frame.polya.compare(arm),
        "`compare`, on log odds": lambda: frame.polya.compare(arm, scale="log odds"),
        "`compare_by`": lambda: frame.polya.compare_by(site, arm),
        "`regress`": regressed,
        "`regress`, printed": lambda: str(regressed()),
        "`regress`, `posterior`": lambda: regressed().posterior(dosed).mean,
        "`Regression.predict`": lambda: model.predict(dosed),
        "`Regression.predict_interval`": lambda: model.predict_interval(dosed),
        "`Regression.contrast`": lambda: model.contrast(dosed.assign(dose=0), dosed),
        "`Regression.residuals`": lambda: model.residuals(dosed, rng=0),
        "`Regression.predict_interval`, of rows": lambda: model.predict_interval(dosed, "row"),
        "`regress`, `pairwise` of three levels": lambda: pairs.polya.regress("~ arm", columns).pairwise("arm"),
        "`regress` of one category, with random levels of ten rows": with_levels,
        "The same, printed": lambda: str(with_levels()),
        "Its `random_effects`": lambda: levels.random_effects("site"),
        "Its `predict_interval`": lambda: levels.predict_interval(pairs),
        "`regress_by`, `test`": lambda: dosed.polya.regress_by(site, "~ dose", columns).test("dose"),
        "`regress_features`, `test`": lambda: frame.T.polya.regress_features(dosed[["dose"]], "~ dose").test("dose"),
        "`Regression.test`": lambda: model.test("dose"),
        "`fit_mixture`, two components": lambda: frame.polya.fit_mixture(2, rng=0),
        "The same, of trees": lambda: frame.polya.fit_mixture(2, tree="learned", rng=0),
        "`select_mixture`, one or two": lambda: frame.polya.select_mixture([1, 2], rng=0),
        "`Mixture.predict_proba`": lambda: mixture.predict_proba(frame),
    }


def rows():
    with tempfile.TemporaryDirectory() as folder:
        small, large = (calls(*shape, Path(folder) / "fit.json") for shape in ((60, 3), (200_000, 7)))
        for name in small:
            times = (duration(best_time(jobs[name], 0.3)[0]) for jobs in (small, large))
            yield figure(f"{name}: 60 × 3, and 200,000 × 7", " and ".join(times))
