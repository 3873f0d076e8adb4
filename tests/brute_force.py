"""A slow, independent maximum of the likelihood, and random tables that are hard to fit."""

import numpy as np
from scipy.special import digamma, gammaln, xlogy, zeta


def uneven_table(rng, rows, categories):
    """Totals over four orders of magnitude. Deep rows are often less dispersed, which makes a second peak."""
    totals = np.exp(rng.uniform(0, rng.uniform(2, 9.5), rows)).astype(int) + 1
    proportions = rng.dirichlet(np.full(categories, rng.choice([0.5, 2, 10]))) + 1e-3
    concentration = np.full(rows, np.exp(rng.uniform(-1, 9)))
    if rng.random() < 0.5:
        concentration[totals > np.median(totals)] = np.exp(rng.uniform(3, 12))
    return np.array(
        [rng.multinomial(n, rng.dirichlet(a * proportions)) for n, a in zip(totals, concentration, strict=True)]
    )


def profile_maximum(tables, points=120):
    """The highest log-likelihood on a grid of A that is refined twice, for (tables, rows, K) counts."""
    x = tables[:, None].astype(float)
    n = x.sum(axis=3)
    coefficient = (gammaln(n + 1).sum(axis=2) - gammaln(x + 1).sum(axis=(2, 3)))[:, 0]
    sums = tables.sum(axis=1)
    pooled = sums / sums.sum(axis=1, keepdims=True)
    best = xlogy(sums, pooled).sum(axis=1)
    present = (sums > 0)[:, None]
    grid = np.tile(np.linspace(-5, 14, points), (len(tables), 1))
    for _ in range(3):
        total = np.exp(grid)[..., None]
        alpha = np.where(present, total * pooled[:, None], 1.0)
        for _ in range(14):
            a = alpha[:, :, None]
            gradient = (digamma(a + x) - digamma(a)).sum(axis=2)
            inverse_information = present / np.where(present, (zeta(2, a) - zeta(2, a + x)).sum(axis=2), 1)
            level = (gradient * inverse_information).sum(axis=2, keepdims=True) / inverse_information.sum(
                axis=2, keepdims=True
            )
            alpha = np.maximum(alpha + inverse_information * (gradient - level), alpha / 4) * present
            alpha = np.where(present, alpha * total / alpha.sum(axis=2, keepdims=True), 1.0)
        a = alpha[:, :, None]
        loglik = (gammaln(a + x) - gammaln(a)).sum(axis=(2, 3)) - (gammaln(total + n) - gammaln(total)).sum(axis=2)
        best = np.maximum(best, loglik.max(axis=1))
        centre = np.take_along_axis(grid, loglik.argmax(axis=1)[:, None], axis=1)
        grid = centre + (grid[:, 1:2] - grid[:, :1]) * np.linspace(-1, 1, 21)
    return best + coefficient
