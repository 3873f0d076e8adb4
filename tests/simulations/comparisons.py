"""Error rates, power and coverage of comparisons and regressions."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import polya
from tests.generators import alpha_of
from tests.simulations.calibration import rejected

TABLES = 4000
SPLITS = ((4, 4), (10, 10), (6, 18))
FOUR = [0.1, 0.2, 0.3, 0.4]


def draw(rng, proportions, rho, totals):
    """Counts (*totals.shape, K), for proportions and rho that broadcast."""
    gammas = rng.gamma(np.multiply(proportions, 1 / np.maximum(rho, 1e-12)[..., None] - 1) + 0 * totals[..., None])
    return rng.multinomial(totals, (gammas + 1e-300) / (gammas + 1e-300).sum(axis=-1, keepdims=True))


def pvalues(tables, group, cluster=None, rho="own"):
    """Of (tables, rows, K) counts, with labels that broadcast to (tables, rows)."""
    count, rows, width = tables.shape
    group, cluster = (None if x is None else np.broadcast_to(x, (count, rows)).ravel() for x in (group, cluster))
    site = np.arange(count).repeat(rows)
    return polya.compare_by(tables.reshape(-1, width), site, group, cluster=cluster, rho=rho)["pvalue"].to_numpy()


def random_labels(table, sizes, tables=10_000):
    rng = np.random.default_rng(0)
    rows = np.array([rng.choice(len(table), sum(sizes), replace=False) for _ in range(tables)])
    return pvalues(table[rows], np.repeat(range(len(sizes)), sizes))


def simulated(proportions, rhos, sizes, totals, tables=TABLES):
    """Groups with their own `proportions` and `rhos`. `totals` is a range, or a list of one for each row."""
    rng, group = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    shape = tables, len(group)
    totals = (
        rng.integers(totals[0], totals[1] + 1, shape) if isinstance(totals, tuple) else np.broadcast_to(totals, shape)
    )
    proportions = np.broadcast_to(proportions, (len(sizes), np.shape(proportions)[-1]))
    return draw(rng, proportions[group], np.broadcast_to(rhos, len(sizes))[group], totals), group


def rate(*design, rho="own", **more):
    return rejected(pvalues(*simulated(*design, **more), rho=rho))


def animal_rate(proportions, samples, paired=False, tables=TABLES):
    """Five animals a group, with rho 0.1 between animals and 0.02 between one animal's samples."""
    rng, animal = np.random.default_rng(0), np.repeat(np.arange(10), samples)
    own = rng.dirichlet(alpha_of(proportions, 0.1), (tables, 10))[:, animal]
    counts = draw(rng, own, np.array(0.02), rng.integers(30, 300, own.shape[:2]))
    return rejected(pvalues(counts, (np.arange(len(animal)) if paired else animal) % 2, animal))


def patient_rate(tables=TABLES):
    """One row for each of 500 cells of 8 patients."""
    rng, patient = np.random.default_rng(0), np.arange(500) % 8
    hits = rng.random((tables, 500)) < rng.beta(3, 6, (tables, 8))[:, patient]
    return rejected(pvalues(np.stack([hits, ~hits], axis=2).astype(int), patient % 2, patient))


def effect_coverage(rates, rho, sizes, tables=TABLES // 2):
    """Of the difference, and of the ratio."""
    counts, group = simulated([[p, 1 - p] for p in rates], rho, sizes, (30, 100), tables)
    ends = pd.DataFrame([polya.compare(table, group).categories.iloc[0] for table in counts]).dropna(subset="ratio")
    effect, ratio = rates[1] - rates[0], rates[1] / rates[0]
    held = (
        (ends.conf_low <= effect) & (effect <= ends.conf_high),
        (ends.ratio_low <= ratio) & (ratio <= ends.ratio_high),
    )
    return [each.mean() for each in held]


def regression_coverage(rows, paired, width, rho, totals, tables=TABLES // 2):
    """Of the first category's coefficient of arm, and of the concentration's; and how often the test agrees."""
    rng, arm, pair = np.random.default_rng(0), np.arange(rows) % 2, np.arange(rows) // 2
    held = []
    for _ in range(tables):
        ratios = np.zeros((rows, width)) + paired * rng.normal(0, 0.5, (rows, width))[pair]
        ratios[:, 0] += 0.8 * arm - 0.5
        frame = pd.DataFrame(draw(rng, softmax(ratios, axis=1), np.array(rho), np.resize(totals, rows)))
        model = frame.assign(arm=arm, pair=pair).polya.regress(
            "~ arm" + " + C(pair)" * paired, list(frame), reference=width - 1
        )
        (_, slope), (_, spread) = model.tidy().iloc[[1, -1]].iterrows()
        ends = [(slope, 0.8), (spread, np.log(1 / rho - 1))]
        held.append(
            [row.conf_low <= truth <= row.conf_high if row.conf_low < np.inf else np.nan for row, truth in ends]
        )
        held[-1].append((slope.conf_low * slope.conf_high > 0) == (model.test("arm").pvalue < 0.05))
    return np.nanmean(np.array(held, float), axis=0)[: 3 if width == 2 else 2]


def term_rate(width, rows, tables=TABLES // 2):
    """A null covariate beside a strong one that it is correlated with, and on which the spread depends."""
    rng, found = np.random.default_rng(0), []
    for _ in range(tables):
        z, noise = rng.normal(size=(2, rows))
        shares = softmax(np.outer(z, np.linspace(1, -1, width)) + np.linspace(-1, 0, width), axis=1)
        frame = pd.DataFrame(draw(rng, shares, expit(z / 2 - 3), rng.integers(20, 200, rows)))
        found.append(frame.assign(x=z + noise, z=z).polya.regress("~ x + z", list(frame)).test("x").pvalue)
    return rejected(found)
