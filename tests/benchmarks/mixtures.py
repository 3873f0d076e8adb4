"""`fit_mixture` against Bioconductor's `dmn`, and as the table grows."""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import polya
from tests.benchmarks.harness import Race, best_time, figure
from tests.benchmarks.peers import rscript_with, run_r
from tests.generators import topics
from tests.tables import draw, reference_table


def at_least_as_high(table, mixture, theirs):
    size = len(mixture.weights)
    weights, alphas = theirs[:size], theirs[size:].reshape(size, -1)
    x = table.to_numpy()
    logs = [
        np.log(w) + polya.DirichletMultinomial(x.sum(axis=1), a).logpmf(x) for w, a in zip(weights, alphas, strict=True)
    ]
    assert mixture.loglik >= np.logaddexp.reduce(logs).sum()


def races(name, table, sizes, goal):
    table = table.select_dtypes("number")
    for size in sizes if rscript_with("DirichletMultinomial") else ():
        peer = partial(
            run_r, "DirichletMultinomial", f"dmn(x, {size}, seed = 1)", "mixturewt(fit)$pi, fitted(fit)", table
        )
        ours, check = partial(table.polya.fit_mixture, size, rng=0), partial(at_least_as_high, table)
        yield Race(f"{name}, {size} components", ours, "dmn, one start", peer, goal, check, peer_times_itself=True)


def picked(count, nobs, width, tables):
    """The components that each criterion picks, by table. The clusters have n = 500 and a concentration of 100."""
    rng, picks = np.random.default_rng(0), []
    for _ in range(tables):
        x = np.vstack([draw(rng, 100 * rng.dirichlet(np.full(width, 2)), np.full(nobs, 500)) for _ in range(count)])
        picks.append(
            polya.select_mixture(x, range(1, count + 2), n_starts=2, rng=0).table.drop(columns="loglik").idxmin()
        )
    return pd.DataFrame(picks)


def rows():
    for count, nobs, width in ((3, 20, 6), (1, 12, 30)):
        right = (picked(count, nobs, width, 30) == count).sum()
        text = ", ".join(f"{name} {times}" for name, times in right.items())
        yield figure(f"{count} × {nobs} rows, K = {width}: tables of 30 with the right number", text)
    yield from races("Rodents, 24 × 8", polya.datasets.rodents(), [2, 4], 2)
    twins = reference_table("twins")
    if twins is not None:
        yield from races("Twins, 278 × 130", twins, [3, 4], 20)
        targets = json.loads((Path(os.environ["POLYA_REFERENCE_DATA"]) / "twins.json").read_text())["dmn_loglik"]
        margins = [
            min(twins.polya.fit_mixture(int(size), rng=seed).loglik for seed in range(20)) - target
            for size, target in targets.items()
        ]
        yield figure(
            "Twins, 1 to 7 components: least lead over dmn's log-likelihood in 20 seeds",
            ", ".join(f"{m:.1f}" for m in margins),
            "0 or more",
        )
    times = [best_time(partial(polya.fit_mixture, topics(size), 4, rng=0))[0] for size in (10_000, 100_000)]
    yield figure(
        "4 components, 10,000 and 100,000 × 1,000 sparse", f"{times[0]:.2f} s and {times[1]:.2f} s", "linear or better"
    )
