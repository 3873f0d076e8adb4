"""The coverage of a regression's bands, and the power of a comparison."""

import numpy as np
import pandas as pd
from scipy.special import softmax

import polya


def band_coverage(size, width, rho, paired=False, tables=400):
    """Of the first category: the band at three doses, the effect and the ratio of the least to the greatest dose."""
    rng, held, doses = np.random.default_rng(0), [], pd.DataFrame({"dose": [0.0, 1.5, 3.0]})

    def truth(dose):
        return softmax(np.outer(0.5 * dose - 1.2, np.arange(width) == 0), axis=1)

    dose, wanted = np.arange(size) % 4, truth(doses["dose"])[:, 0]
    for _ in range(tables):
        law = polya.DirichletMultinomial(rng.integers(8, 60, size), proportions=truth(dose), rho=rho)
        table = pd.DataFrame(law.rvs(rng=rng)).assign(dose=dose, animal=np.arange(size))
        table = pd.concat([table] * (1 + paired))
        model = table.polya.regress("~ dose", range(width), cluster="animal" if paired else None)
        low, high = (end[0] for end in model.predict_interval(doses))
        found = model.contrast(doses[:1], doses[2:]).iloc[0]
        effect = found["conf_low"] <= wanted[2] - wanted[0] <= found["conf_high"]
        ratio = found["ratio_low"] <= wanted[2] / wanted[0] <= found["ratio_high"]
        held.append([((low <= wanted) & (wanted <= high)).mean(), effect, ratio])
    return np.mean(held, axis=0)


def simulated_power(first, second, totals, size, rho, tables=2000):
    """By `compare_by`, on tables that NumPy draws."""
    rng, site, arm = np.random.default_rng(1), np.arange(tables).repeat(2 * size), np.arange(2 * size * tables) % 2
    shares = np.array([first, second])[arm]
    shares = rng.gamma(shares * (1 / rho - 1)) + 1e-300 if rho else shares
    counts = rng.multinomial(rng.choice(totals, len(arm)), shares / shares.sum(axis=1, keepdims=True))
    return (polya.compare_by(counts, site, arm, rho="own")["pvalue"] < 0.05).mean()
