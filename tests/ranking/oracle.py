"""The posterior of a beta-binomial's (p, theta) under the weak prior, by brute force on a grid of SciPy's laws."""

import numpy as np
from scipy import stats
from scipy.special import expit, softmax


def grid(x, n, typical=None, matching=False):
    """Weights, a and b, each (points,). `matching` is the prior of outliers."""
    x, n = np.asarray(x), np.asarray(n)
    typical = typical or stats.gmean(n)
    p, theta = np.meshgrid(expit(np.linspace(-14, 6, 260)), np.exp(np.linspace(-11, 14, 70)) / typical)
    p, theta = p.ravel(), theta.ravel()
    prior = np.sqrt(p * (1 - p)) * theta / (1 + typical * theta) / (1 + (1 if matching else typical) * theta)
    a, b = p / theta, (1 - p) / theta
    weights = softmax(np.log(prior) + stats.betabinom.logpmf(x[:, None], n[:, None], a, b).sum(axis=0))
    kept = weights > 1e-12
    return weights[kept], a[kept], b[kept]
