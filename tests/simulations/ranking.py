"""Posteriors and outliers on small tables, and `"map"` fits of text."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln, softmax

import polya

PROPORTIONS = {2: np.array([0.2, 0.8]), 5: np.array([0.4, 0.3, 0.15, 0.1, 0.05])}


def draw(rng, width, rho, totals):
    """Each row's true proportions, and its counts."""
    truth = rng.dirichlet(PROPORTIONS[width] * (1 / rho - 1), len(totals))
    return truth, rng.multinomial(totals, truth)


def small_tables(width, nobs, rho, tables, seed=0):
    """The coverage of 95% intervals, the squared error over that of the plug-in means, and the tables all tied."""
    rng, covered, errors, tied = np.random.default_rng(seed), [], np.zeros(2), 0
    for _ in range(tables):
        truth, x = draw(rng, width, rho, rng.integers(20, 200, nobs))
        fit = polya.fit(x)
        posterior = fit.posterior(x)
        (low, high), mean = posterior.interval(), posterior.mean.to_numpy()
        plug_in = polya.shrink(x, proportions=fit.proportions.to_numpy(), rho=fit.rho).to_numpy()
        covered.append((low.to_numpy() <= truth) & (truth <= high.to_numpy()))
        errors += ((mean - truth) ** 2).sum(), ((plug_in - truth) ** 2).sum()
        tied += np.ptp(mean[:, 0]) < 1e-9
    return np.mean(covered), errors[0] / errors[1], tied


def regression_coverage(width, nobs, rho, tables, concentration="~ 1"):
    """Of the posteriors of the fitted rows and as many new ones, with one covariate. Refused tables are left out."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(tables):
        z = rng.normal(size=2 * nobs)
        gammas = rng.gamma(softmax(np.outer(z, np.linspace(0.5, 0, width)), axis=1) * (1 / rho - 1))
        truth = gammas / gammas.sum(axis=1, keepdims=True)
        table = pd.DataFrame(rng.multinomial(rng.integers(20, 200, len(z)), truth)).assign(z=z)
        posterior = polya.regress(table[:nobs], "~ z", range(width), concentration=concentration).posterior(table)
        if posterior.has_intervals:
            low, high = posterior.interval()
            covered.append((low.to_numpy() <= truth) & (truth <= high.to_numpy()))
    return np.mean(covered)


def false_alarms(width, nobs, runs, seed=0):
    """The share of runs in which any of 40 clean new rows has q < 0.05."""
    rng = np.random.default_rng(seed)
    tables = (draw(rng, width, 0.02, np.full(nobs + 40, 200))[1] for _ in range(runs))
    return np.mean([(polya.fit(x[:nobs]).outliers(x[nobs:])["qvalue"] < 0.05).any(axis=None) for x in tables])


def found(runs, seed=0):
    """The share of runs in which 120 of 200, fitted with nine rows near 40 of 200, has q < 0.05."""
    rng = np.random.default_rng(seed)
    tables = (np.vstack([[120, 80], draw(rng, 2, 0.02, np.full(9, 200))[1]]) for _ in range(runs))
    return np.mean([polya.fit(x).outliers(x)["qvalue"].iloc[0, 0] < 0.05 for x in tables])


def text(folder, seed=0):
    """Held-out perplexity and accuracy on 30% of reuters, of a fit a topic and of naive Bayes with 0.1 added."""
    words = sparse.csr_array(sparse.load_npz(folder / "features/reuters.npz"))
    topic = pd.read_csv(folder / "features/reuters_topics.csv")["topic"].to_numpy()
    held = np.random.default_rng(seed).random(len(topic)) < 0.3
    train, test, entries = words[~held], words[held], words[held].tocoo()
    orders = gammaln(test.sum(axis=1) + 1) - np.bincount(entries.row, gammaln(entries.data + 1.0))
    ours = polya.fit_by(train, topic[~held], method="map").logpmf(test).to_numpy() - orders[:, None]
    sums = np.array([train[topic[~held] == each].sum(axis=0) for each in np.unique(topic)]) + 0.1
    for logs in (ours, test @ np.log(sums / sums.sum(axis=1, keepdims=True)).T):
        guess = (logs + np.log(np.bincount(topic[~held]))).argmax(axis=1)
        yield np.exp(-logs[np.arange(len(logs)), topic[held]].sum() / test.sum()), np.mean(guess == topic[held])
