"""How often the checks of a fit reject tables that follow the model."""

import numpy as np

import polya
from tests.generators import alpha_of
from tests.tables import draw


def rejected(pvalues):
    return float(np.mean(np.asarray(pvalues) <= 0.05))


def overdispersion_rate(proportions, totals, tables, rho=0.0):
    rng = np.random.default_rng(0)
    fits = (polya.fit(draw(rng, alpha_of(proportions, rho), totals)) for _ in range(tables))
    return rejected([fit.test_overdispersion().pvalue for fit in fits if fit.status != "unidentified"])


def goodness_rate(alpha, totals, tables):
    rng = np.random.default_rng(0)
    samples = (draw(rng, alpha, totals) for _ in range(tables))
    return rejected([polya.fit(x).goodness_of_fit(x, n_resamples=199, rng=rng).pvalue for x in samples])
