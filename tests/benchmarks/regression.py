"""`regress`, formula included, against L-BFGS-B, glmmTMB and MGLM; and the calibration of what follows it."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import digamma, expit, gammaln
from scipy.stats import kstest

import polya
from tests.benchmarks.harness import Race, best_time, duration, figure
from tests.benchmarks.peers import rscript_with, run_r
from tests.generators import subjects, wide
from tests.memory import peak_memory
from tests.simulations.regression import band_coverage, simulated_power
from tests.tables import reference_table

COVARIATES = [f"x{k}" for k in range(8)]
FORMULA = "~ " + " + ".join(COVARIATES)


def rates(rows):
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=(rows, 8)), rng.integers(10, 101, rows)
    p = expit(x @ rng.normal(0, 0.3, 8) - 0.5)
    return pd.DataFrame(x, columns=COVARIATES).assign(y=rng.binomial(n, rng.beta(10 * p, 10 * (1 - p))), n=n)


def regress_rates(table):
    return table.polya.regress(FORMULA, successes="y", trials="n", method="mle").coef["success"]


def lbfgs(table):
    x, y, n = np.c_[np.ones(len(table)), table[COVARIATES]], table["y"].to_numpy(), table["n"].to_numpy()

    def cost(z):
        p, total = expit(x @ z[:-1]), np.exp(z[-1])
        a, b = p * total, (1 - p) * total
        value = gammaln(a + y) - gammaln(a) + gammaln(b + n - y) - gammaln(b) - gammaln(total + n) + gammaln(total)
        up, down = digamma(a + y) - digamma(a), digamma(b + n - y) - digamma(b)
        spread = a @ up + b @ down - total * (digamma(total + n) - digamma(total)).sum()
        return -value.sum(), -np.append(((up - down) * a * (1 - p)) @ x, spread)

    return minimize(cost, np.zeros(10), jac=True, method="L-BFGS-B", options={"ftol": 1e-14, "gtol": 1e-8}).x[:-1]


def compositions(rows):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 5, rows)
    shares = rng.gamma(rng.uniform(0.5, 4, (5, 10))[level])
    counts = rng.multinomial(rng.integers(20, 201, rows), shares / shares.sum(axis=1, keepdims=True))
    return pd.DataFrame(counts, columns=[f"c{k}" for k in range(10)]).assign(level=level)


def regress_compositions(table):
    return table.polya.regress("~ C(level)", table.columns[:10], concentration="~ C(level)", method="mle").loglik


def regress_by_arm(table):
    counts = [name for name in table if isinstance(name, int)]
    return table.polya.regress("~ arm" + " + C(subject)" * ("subject" in table), counts).std_error


def paired_coverage(levels, each, tables=800):
    """With a level for each subject: of the subjects' own bands, and of the average effect of the arm."""
    rng, (subject, place), held = np.random.default_rng(0), np.divmod(np.arange(levels * each), each), []
    for _ in range(tables):
        level = rng.normal(-0.7, 0.6, levels)[subject]
        rate, effect = expit(level + place % 2 / 2), (expit(level + 0.5) - expit(level)).mean()
        counts = polya.BetaBinomial(40, p=rate, rho=0.05).rvs(rng=rng)
        table = pd.DataFrame({"subject": subject, "arm": place % 2, "y": counts})
        model = table.polya.regress("~ arm + C(subject)", successes="y", trials=40)
        low, high = (end["success"] for end in model.predict_interval(table))
        found = model.contrast(table.assign(arm=0), table.assign(arm=1)).iloc[0]
        held.append([((low <= rate) & (rate <= high)).mean(), found["conf_low"] <= effect <= found["conf_high"]])
    return np.mean(held, axis=0)


POWER_CASES = [
    ([0.3, 0.7], [0.5, 0.5], [30], 3, 0),
    ([0.3, 0.7], [0.5, 0.5], [8, 30, 100], 6, 0.05),
    ([0.1, 0.2, 0.3, 0.4], [0.2, 0.2, 0.25, 0.35], [50], 10, 0.1),
    ([0.01, 0.99], [0.035, 0.965], [1, 3, 40], 101, 0.2),
    ([0.1, 0.2, 0.7], [0.13, 0.2, 0.67], [2, 20, 500], 101, 0.05),
    ([0.1, 0.9], [0.12, 0.88], [5, 20, 60], 400, 0.1),
]
# The table, its successes and trials, and a covariate for both formulas.
REAL = [("cbpp", "incidence", "size", "period"), ("lirat", "R", "N", "hb"), ("orob2", "y", "n", "seed")]


def differences_from_glmmtmb(name, successes, trials, covariate):
    """With an offset: the greatest in a coefficient, in a covariance over its errors, and in the likelihood ratio."""
    table = reference_table(name)
    table = pd.DataFrame({"y": table[successes], "n": table[trials], "x": table[covariate]})
    table["o"] = 0.3 * np.log(table["n"])
    model = table.polya.regress("~ x", successes="y", trials="n", offset="o", concentration="~ x", method="mle")
    call = "glmmTMB(cbind(y, n - y) ~ x + offset(o), dispformula = ~ {}, data = d, family = betabinomial())"
    result = f"fit$fit$par, vcov(fit, full = TRUE), 2 * (logLik(fit) - logLik({call.format(1)}))"
    found, cov = run_r("glmmTMB", call.format("x"), result, table)[1], model.cov().to_numpy()
    errors = np.sqrt(np.diag(cov))
    return (
        np.abs(found[: len(cov)] - model.tidy()["estimate"]).max(),
        np.abs((found[len(cov) : -1].reshape(cov.shape) - cov) / np.outer(errors, errors)).max(),
        abs(found[-1] - model.test("x", part="concentration").statistic),
    )


def percents(values):
    return ", ".join(f"{value:.1%}" for value in values)


def calibration():
    for size, width, rho, paired in (
        (20, 2, 0.1, 0),
        (20, 2, 0.02, 0),
        (20, 4, 0.1, 0),
        (100, 2, 0.1, 0),
        (20, 2, 0.1, 1),
    ):
        units = "clusters" if paired else "rows"
        name = f"Coverage of a band, an effect and a ratio: {size} {units}, K = {width}, rho {rho}"
        yield figure(name, percents(band_coverage(size, width, rho, paired)), "92 to 98%")
    for levels, each in ((10, 2), (100, 2), (70, 6)):
        name = f"Coverage of a subject's band and of the arm's effect: {levels} subjects of {each} rows"
        yield figure(name, percents(paired_coverage(levels, each)), "92 to 98%")
    table = rates(20_000)
    found = table.polya.regress(FORMULA, successes="y", trials="n").residuals(table, rng=0)["success"]
    moments = f"{found.mean():.3f}, {found.std():.3f}, {kstest(found, 'norm').statistic:.3f}"
    yield figure("Residuals of 20,000 rows: mean, standard deviation, Kolmogorov distance", moments, "0, 1, under 0.01")
    ours = [polya.power(first, second, n=n, nobs=size, rho=rho) for first, second, n, size, rho in POWER_CASES]
    yield figure("`power` in six designs of 3 to 400 rows a group", percents(ours))
    yield figure(
        "The same, by simulating `compare`", percents(simulated_power(*c) for c in POWER_CASES), "within 5 points"
    )
    if rscript_with("glmmTMB") and reference_table("cbpp") is not None:
        worst = np.max([differences_from_glmmtmb(*case) for case in REAL], axis=0)
        name = "Greatest difference from glmmTMB on cbpp, lirat and orob2: coefficients, `cov()`, likelihood ratio"
        yield figure(name, ", ".join(f"{value:.0e}" for value in worst))


def widths():
    for name, tables in (
        ("70 rows, `~ arm`: 1,200 and 12,000 categories", (wide(70, 1200), wide(70, 12_000))),
        ("`~ arm + C(subject)`, 4 rows a level: 1,500, 10,000 and 100,000 levels", map(subjects, (1500, 10**4, 10**5))),
    ):
        times = [duration(best_time(partial(regress_by_arm, table))[0]) for table in tables]
        yield figure(name, ", ".join(times), "linear")


def rows():
    yield from races()
    yield from widths()
    yield from calibration()


def races():
    same = partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-4)
    table, name = rates(100_000), "K = 2, 100,000 rows, 8 covariates"
    yield Race(name, partial(regress_rates, table), "L-BFGS-B", partial(lbfgs, table), 2, same)
    if rscript_with("glmmTMB"):
        call = f"glmmTMB(cbind(y, n - y) {FORMULA}, data = d, family = betabinomial())"
        peer = partial(run_r, "glmmTMB", call, "fixef(fit)$cond", table)
        yield Race(name, partial(regress_rates, table), "glmmTMB", peer, 50, same, peer_times_itself=True)
    for size, goal in ((1000, 2), (10_000, 10)) if rscript_with("MGLM") else ():
        wide = compositions(size)
        call = f'MGLMreg(cbind({", ".join(wide.columns[:10])}) ~ factor(level), data = d, dist = "DM")'
        peer, name = partial(run_r, "MGLM", call, "fit@logL", wide), f"K = 10, {size:,} rows, a factor in both formulas"
        yield Race(name, partial(regress_compositions, wide), "MGLMreg", peer, goal, same, peer_times_itself=True)
    jobs = [partial(regress_rates, size) for size in (rates(1_000_000), table)]
    time, memory = (large / small for large, small in ([best_time(job, 2)[0] for job in jobs], map(peak_memory, jobs)))
    yield figure("1,000,000 rows: time and memory, over those at 100,000", f"{time:.1f} and {memory:.1f}", "about 10")
