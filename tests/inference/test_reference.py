"""The batched test is the plain one, and each of its rules holds a level that would be lost without it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import polya
from tests.inference.reference import pvalue


def tables(proportions, rhos, sizes, totals, count):
    """Groups of one mean, in which every category occurs."""
    rng = np.random.default_rng(0)
    group = np.repeat(range(len(sizes)), sizes)
    alpha = np.multiply.outer(1 / np.broadcast_to(rhos, len(sizes))[group] - 1, proportions)
    shares = rng.gamma(alpha, size=(count, *alpha.shape)) + 1e-300
    counts = rng.multinomial(np.resize(totals, len(group)), shares / shares.sum(axis=2, keepdims=True))
    return counts[counts.any(axis=1).all(axis=1)], group


def batched(counts, group):
    site = np.arange(len(counts)).repeat(len(group))
    tests = polya.compare_by(np.concatenate(counts), site, np.tile(group, len(counts)), rho="own")
    return tests["pvalue"].where(tests["per"] == "auto").to_numpy()


@pytest.mark.parametrize("sizes", [(3, 3), (4, 12), (2, 5, 9), (4, 4, 4, 4)])
@pytest.mark.parametrize("proportions", [[0.2, 0.8], [0.1, 0.2, 0.3, 0.4], [0.05] * 20])
@pytest.mark.parametrize("rho", [0.001, 0.1])
def test_the_batched_test_is_the_reference(sizes, proportions, rho):
    counts, group = tables(proportions, rho, sizes, [60, 900, 150, 45, 300], 20)
    found = batched(counts, group)
    weighted = ~np.isnan(found)
    assert weighted.mean() > 0.8
    assert_allclose(found[weighted], [pvalue(table, group) for table in counts[weighted]], rtol=1e-7)


@pytest.mark.parametrize(
    ("rule", "design", "level", "most"),
    [
        ("addition", ([0.3, 0.7], 0.012, (3, 3), [15, 1500, 60]), 0.05, 0.065),
        ("skew", ([0.03, 0.97], 0.1, (6, 18), [300]), 0.05, 0.065),
        ("evenness", ([0.3, 0.7], [0.1] + [0.01] * 5, [15] * 6, [200]), 0.05, 0.08),
        # A hard case, which the rule only half mends: a few of forty categories hold each row.
        ("imbalance", ([0.025] * 40, 0.3, (4, 20), [300, 5]), 0.05, 0.12),
        ("floor", ([0.1, 0.9], 1e-6, (2, 2), [12]), 0.001, 0.002),
    ],
)
def test_each_rule_holds_a_level(rule, design, level, most):
    counts, group = tables(*design, 1500)
    with np.errstate(divide="ignore", invalid="ignore"):
        lax = np.mean([pvalue(table, group, [rule]) < level for table in counts])
    ours = np.mean(batched(counts, group) < level)
    assert ours <= most
    assert lax >= ours + 0.01
