"""Seeded simulations of the checks of a fit, and of the shared rho."""

import itertools

import numpy as np

import polya
from tests.benchmarks.harness import figure
from tests.generators import SPARSE_ALPHA
from tests.simulations.calibration import goodness_rate, overdispersion_rate
from tests.tables import draw


def shared_rho_ratio(spread, rho):
    """The estimate over the truth, for 2,000 groups of three rows whose proportions are drawn from Beta(*spread)."""
    rng = np.random.default_rng(0)
    p, n = np.repeat(rng.beta(*spread, 2000), 3), rng.integers(20, 91, 6000)
    x = rng.binomial(n, rng.beta(p * (1 / rho - 1), (1 - p) * (1 / rho - 1)))
    return polya.fit_by(np.c_[x, n - x], np.arange(6000) // 3, rho="shared").rho.iloc[0] / rho


def percents(rates):
    return ", ".join(f"{rate:.1%}" for rate in rates)


def held_out(alpha, fitted, new, tables=300):
    rng = np.random.default_rng(0)
    tables = (draw(rng, alpha, rng.integers(8, 151, fitted + new)) for _ in range(tables))
    tests = (polya.fit(x[:fitted]).goodness_of_fit(x[fitted:], n_resamples=99, rng=rng) for x in tables)
    return np.mean([test.pvalue <= 0.05 for test in tests])


def rows():
    cases = itertools.product(([2, 3], [2, 3, 4, 6]), ((15, 15), (100, 100), (15, 400)))
    shares = (held_out(alpha, *sizes) for alpha, sizes in cases)
    name = "`goodness_of_fit` of new rows, K = 2 and then 4; 15 after 15, 100 after 100, 400 after 15"
    yield figure(name, ", ".join(f"{share:.1%}" for share in shares), "near 5%")
    for proportions in ([0.3, 0.7], [0.1, 0.1, 0.2, 0.2, 0.4], SPARSE_ALPHA / SPARSE_ALPHA.sum()):
        rates = [overdispersion_rate(proportions, np.resize([5, 200], size), 1000) for size in (6, 20, 100)]
        yield figure(
            f"`test_overdispersion`, K = {len(proportions)}, totals 5 or 200; 6, 20, 100 rows",
            percents(rates),
            "2 to 7%",
        )
    power = overdispersion_rate([0.3, 0.7], np.resize([5, 200], 20), 500, 0.01)
    yield figure("`test_overdispersion`, power at rho 0.01, K = 2, 20 rows", percents([power]))
    for alpha in ([2, 5], [0.3, 1, 2, 6]):
        rates = [goodness_rate(alpha, np.resize([8, 40, 150], size), 600) for size in (15, 60, 300)]
        yield figure(
            f"`goodness_of_fit`, K = {len(alpha)}, totals 8 to 150; 15, 60, 300 rows", percents(rates), "near 5%"
        )
    for spread in ((1, 1), (50, 50), (1, 10)):
        ratios = ", ".join(f"{shared_rho_ratio(spread, rho):.2f}" for rho in (0.02, 0.1, 0.3))
        yield figure(
            f"Shared rho over the true 0.02, 0.1, 0.3; 2,000 groups of 3 rows, p from Beta{spread}",
            ratios,
            "within 15%",
        )
