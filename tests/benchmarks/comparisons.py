"""Error rates, power and coverage of comparisons and regressions."""

from itertools import product

import numpy as np
import pandas as pd

from tests.benchmarks.calibration import percents
from tests.benchmarks.coverage import merged, real_tables
from tests.benchmarks.harness import figure
from tests.generators import SPARSE_ALPHA
from tests.simulations.calibration import rejected
from tests.simulations.comparisons import (
    FOUR,
    SPLITS,
    TABLES,
    animal_rate,
    effect_coverage,
    patient_rate,
    pvalues,
    random_labels,
    rate,
    regression_coverage,
    term_rate,
)
from tests.tables import reference_table


def mouse_rates(mice, tables=TABLES):
    """The mice of each diet, labelled at random, whole and merged."""
    rng, rates = np.random.default_rng(0), []
    for _, diet in mice.groupby("diet"):
        mouse, counts = pd.factorize(diet["mouseID"])[0], diet.iloc[:, 4:].to_numpy()
        group = rng.permuted(np.tile(np.arange(mouse.max() + 1) % 2, (tables, 1)), axis=1)[:, mouse]
        for table in (counts, merged(counts, 8), merged(counts, 2)):
            rates.append(rejected(pvalues(np.broadcast_to(table, (tables, *table.shape)), group, mouse)))
    return rates


def level_rows():
    tables = dict(real_tables(fewest_rows=10))
    forms = {f"{name} merged to {k}": merged(x, k) for name, x in tables.items() for k in (2, 4, 8) if x.shape[1] > k}
    for sizes in (*SPLITS, (4, 4, 4)):
        found = {name: random_labels(x, sizes) for name, x in (tables | forms).items() if len(x) >= sum(sizes)}
        rates = pd.DataFrame({name: (np.mean(p < 0.05), np.mean(p < 0.001)) for name, p in found.items()}).T
        worst = [f"{rates[k].max():.{1 + k}%} ({rates[k].idxmax()})" for k in (0, 1)]
        result = f"mean {rates[0].mean():.1%}, worst {worst[0]}; under 0.001, worst {worst[1]}"
        name = f"Random labels, {' v '.join(map(str, sizes))}, {len(rates)} tables"
        yield figure(name, result, "6%, 8.5%; 0.9%" * (sizes in SPLITS))
    for sizes, goal in (((20, 20), "8%"), ((24, 70), "8%"), ((70, 24), "8%"), ((6, 16), "12%"), ((16, 6), "12%")):
        rates = [rate(p, [0.12, 0.02], sizes, (50, 300)) for p in ([0.12, 0.88], FOUR)]
        yield figure(
            f"Equal means, rho 0.12 in {sizes[0]} rows and 0.02 in {sizes[1]}; K = 2, 4", percents(rates), goal
        )
    rates = [rate(p, [0.12] + [0.02] * 4, [10] * 5, (50, 300)) for p in ([0.12, 0.88], FOUR)]
    yield figure("Equal means, five groups of 10, rho 0.12 in one; K = 2, 4", percents(rates))
    cases = product(
        ([0.3, 0.7], FOUR), (0.001, 0.012, 0.1), (3, 4, 5), ([15, 1500, 60], [1500, 15, 15], [15, 1500, 1500])
    )
    rates = [rate(p, rho, (size, size), [*np.resize(n, size)] * 2) for p, rho, size, n in cases]
    result = f"mean {np.mean(rates):.1%}, worst {max(rates):.1%}"
    yield figure(f"Three to five rows a group with totals of 15 to 1,500, {len(rates)} cases", result, "8%")
    skewed = SPARSE_ALPHA / SPARSE_ALPHA.sum()
    rates = [rate(p, 0.05, (1, 1), (100, 100), rho=0.05) for p in ([0.5, 0.5], [0.9, 0.1], np.ones(20) / 20, skewed)]
    yield figure("One row a group, rho 0.05 given; K = 2, 2 (0.9 to 0.1), 20, 130", percents(rates))
    rates = [term_rate(width, rows) for width in (2, 5) for rows in (15, 200)]
    yield figure("`Regression.test` beside a strong, correlated term; K = 2, 5 by 15, 200 rows", percents(rates))


def cluster_rows():
    if (mice := reference_table("features/mouse")) is not None:
        yield figure("Mice of each diet as clusters; whole, merged to 8 and to 2", percents(mouse_rates(mice)), "9%")
    for name, samples in (("6 samples each", 6), ("2 to 30 samples each", [2, 30, 3, 4, 20, 5, 8, 2, 12, 6])):
        rates = [animal_rate(p, samples, paired) for paired in (False, True) for p in ([0.2, 0.8], FOUR)]
        yield figure(f"Ten animals, {name}; groups between and within animals, by K = 2, 4", percents(rates), "9%")
    yield figure("A row for each of 500 cells of 8 patients, as clusters", percents([patient_rate()]))


def power_rows():
    ten, sizes = np.full(10, 0.1), ((3, 3), (5, 5), (10, 10), (6, 18))
    for name, proportions, rho, totals in (
        ("0.3 against 0.5, rho 0.05", [[0.3, 0.7], [0.5, 0.5]], 0.05, (30, 100)),
        ("K = 4, rho 0.03", [FOUR, [0.16, 0.26, 0.26, 0.32]], 0.03, (30, 100)),
        ("K = 10, rho 0.03", [ten, ten * np.tile([1.3, 0.7], 5)], 0.03, (100, 300)),
    ):
        rates = [rate(proportions, rho, each, totals) for each in sizes]
        yield figure(f"Power, {name}; 3 v 3, 5 v 5, 10 v 10, 6 v 18", percents(rates))
    skewed = rate([[0.03, 0.97], [0.09, 0.91]], 0.1, (12, 12), (100, 300))
    yield figure("Power, 0.03 against 0.09, rho 0.1, 12 v 12", percents([skewed]))
    if (twins := reference_table("twins")) is not None:
        fit = twins.polya.fit()
        alpha = np.tile(np.sort(fit.alpha.to_numpy())[::-1], (2, 1))
        alpha[1, 1:20:2] *= 3
        power = rate(alpha / alpha.sum(axis=1, keepdims=True), fit.rho, (4, 4), (1000, 3000))
        yield figure("Power, every other of the 20 largest genera of twins tripled, 4 v 4", percents([power]), "30%")


def interval_rows():
    for rates, sizes in (((0.3, 0.5), (3, 3)), ((0.05, 0.15), (10, 10)), ((0.5, 0.1), (6, 18)), ((0.1, 0.5), (6, 18))):
        name = f"Coverage of the difference and ratio of {rates[0]} and {rates[1]}, {sizes[0]} v {sizes[1]}"
        yield figure(name, percents(effect_coverage(rates, 0.05, sizes)), "90 to 99%")
    for (rows, paired), (width, rho, totals) in product(
        ((5, False), (6, True)), ((2, 0.05, [60]), (2, 0.02, [15, 60, 1500]), (4, 0.1, [100]))
    ):
        name = f"{rows // 2} pairs" if paired else f"{rows} rows"
        name = f"Regression, {name}, K = {width}, rho {rho}, totals {totals}: slope, concentration, agreement"
        yield figure(name, percents(regression_coverage(rows, paired, width, rho, totals)), "90 to 99%")


def rows():
    for part in (level_rows, cluster_rows, power_rows, interval_rows):
        yield from part()
