"""The test of mean proportions for groups of independent rows, written to be read beside docs/inference.md.

It uses dense hat matrices and no code of polya's. Every category must occur, and every group have two rows or more.
Each rule can be switched off by its name.
"""

import numpy as np
from scipy import stats


def hat(columns, w):
    scaled = columns * np.sqrt(w)[:, None]
    return scaled @ np.linalg.pinv(scaled)


def group_means(shares, groups, w):
    """At each row."""
    return groups @ ((groups.T * w) @ shares / (groups.T @ w)[:, None])


def weights(shares, n, groups, without):
    typical = stats.hmean(n)
    first = n / (1 + (n - 1) / (1 + typical))
    means = group_means(shares, groups, first)
    pooled = first @ shares / first.sum()
    freedom = 1 - np.diag(hat(groups, first))
    observed = first @ ((shares - means) ** 2 / pooled).sum(axis=1)
    at_zero = first * freedom * (means * (1 - means) / pooled).sum(axis=1) / n
    rho = np.clip((observed - at_zero.sum()) / (at_zero @ (n - 1)), 0, 1)
    if "addition" not in without:
        rho = min(rho + np.sqrt(2 / freedom.sum()) / typical, 1)
    return n / (1 + (n - 1) * rho)


def pvalue(counts, group, without=()):
    n = counts.sum(axis=1)
    shares = counts / n[:, None]
    groups = (group[:, None] == np.unique(group)).astype(float)
    rows, q, width = len(n), groups.shape[1] - 1, counts.shape[1]
    w = weights(shares, n, groups, without)

    # The null fit, and Pearson's residuals about it.
    pooled = w @ shares / w.sum()
    z = (shares - pooled) * np.sqrt(w[:, None] / pooled)
    full, null = hat(groups, w), hat(np.ones((rows, 1)), w)
    h, g = np.diag(full), np.diag(full - null)

    # The statistic.
    explained = (((full - null) @ z) ** 2).sum()
    variances = (z - full @ z) ** 2 / (1 - h)[:, None]
    sandwich = g @ variances
    if "skew" not in without:
        means = group_means(shares, groups, w)
        v = means * (1 - means)
        sandwich = sandwich * ((1 - h) @ v / (1 - h).sum()) / (g @ v / q)

    # Satterthwaite's degrees of freedom.
    terms = (np.eye(rows) - full) ** 2 * np.outer(g / (1 - h), g / (1 - h))
    nu = max(q**2 / terms.sum(), 1)

    # The evenness of the contrasts' covariance, from products of different rows.
    others = 1 - np.eye(rows)
    evenness = 1
    if q > 1 and "evenness" not in without:
        linked = (g**2 * h / (1 - h)).sum()
        trace = np.einsum("ik,ij,jk->", variances, np.outer(g, g) * others, variances)
        square = np.einsum("ik,ij,jk->", variances, (full - null) ** 2 * others, variances)
        evenness = trace / (q**2 - g @ g + 2 * linked) / (square / (q - g @ g + 2 * linked))
        evenness = np.clip(evenness, 1 / q, 1)

    # The effective number of categories, likewise.
    d = 1
    if width > 2:
        gram, residual = z @ z.T, np.eye(rows) - null
        x, y = (gram**2 * others).sum(), np.diag(gram) @ others @ np.diag(gram)
        m, pairs = (residual**2 * others).sum(), np.diag(residual) @ others @ np.diag(residual)
        a, b = np.linalg.solve([[m, m + pairs], [pairs, 2 * m]], [x, y])
        inverse = np.clip(b / a, 1 / ((width - 1) * (rows - 1)), 1)
        if "imbalance" not in without:
            inverse += rows * g.var() / (2 * q) * max(stats.variation(np.diag(gram)) ** 2 - 2 * inverse, 0)
        d = max(1 / inverse, 1)

    robust = stats.f.sf(explained / sandwich.sum(), d * q * evenness, d * max(nu * evenness, 1))
    multinomial = stats.chi2.sf(explained / (g @ (w / n)) * q, q * (width - 1))
    return robust if "floor" in without else max(robust, multinomial)
