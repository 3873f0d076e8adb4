"""Discoveries, error rates and speed at many sites, against DSS, edgeR, limma and DRIMSeq. It needs the real tables."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

import polya
from tests.benchmarks.experiments import methylation, taxa, transcripts
from tests.benchmarks.harness import Race, best_time, figure, peak_memory
from tests.benchmarks.peers import reference_table
from tests.benchmarks.site_peers import run_peer

MOST_FALSE = 0.065
SEEDS = range(100, 105)


def pvalues(experiment):
    fits = polya.regress_features(*experiment[:3], **experiment.options)
    return fits.test("arm")["pvalue"].to_numpy()


def qvalues(p):
    q = np.ones(len(p))
    q[p >= 0] = false_discovery_control(p[p >= 0])
    return q


def discoveries(found, experiments, cut=False):
    """True ones a split, and the false share of all. A peer's list is `cut` to the share that we may have."""
    q = np.concatenate([qvalues(p) for p in found])
    true = np.concatenate([each.changed for each in experiments[: len(found)]])[np.argsort(q)][: np.sum(q < 0.05)]
    false = 1 - true.cumsum() / np.arange(1, len(true) + 1)
    kept = np.flatnonzero(false <= MOST_FALSE).max(initial=-1) + 1 if cut else len(true)
    return f"{true[:kept].sum() / len(found):,.1f} ({false[-1] if len(true) else 0:.1%})"


def power(name, experiments, peers):
    results = {"polya": discoveries([pvalues(each) for each in experiments], experiments)}
    for peer in peers:
        if runs := run_peer(peer, experiments[:1] if peer == "DRIMSeq" else experiments):
            results[peer] = discoveries([p for _, p in runs], experiments, cut=True)
    return figure(name, "; ".join(f"{who} {result}" for who, result in results.items()), "the peers'")


def level(name, experiments):
    found = [pvalues(each) for each in experiments]
    p, false = np.concatenate(found), np.mean([(qvalues(p) < 0.05).sum() for p in found])
    return figure(f"Random labels, {name}", f"{np.mean(p[p >= 0] < 0.05):.1%}; {false:.2f} a split", "6.5%; 1")


def power_rows():
    for size, paired in ((2, False), (4, False), (4, True)):
        for change in ("turn", "odds"):
            name = f"RRBS, {'four pairs' if paired else f'{size} v {size}'}, {change}"
            yield power(name, [methylation(size, change, seed, paired) for seed in SEEDS], ["DMLtest", "multiFactor"])
    for size, seeds in ((3, range(5)), (6, range(1))):
        experiments = [transcripts(size, True, seed) for seed in seeds]
        yield power(f"Transcripts, {size} v {size}", experiments, ["diffSpliceDGE", "DRIMSeq"])
    for table in ("features/mouse", "twins"):
        for size in (5, 20):
            for largest in (0.05, 1.0):
                experiments = [taxa(table, size, 0.15, seed, largest) for seed in range(100, 160)]
                name = f"{table.split('/')[-1]}, {size} v {size}, {'any taxon' if largest == 1 else 'minor taxa'}"
                yield power(name, experiments, ["edgeR", "voom"])


def level_rows():
    for size, paired in ((2, False), (4, False), (8, False), (4, True)):
        name = f"RRBS, {'four pairs' if paired else f'{size} v {size}'}"
        yield level(name, [methylation(size, None, seed, paired) for seed in range(100, 230)])
    for size in (2, 3, 6):
        yield level(f"transcripts, {size} v {size}", [transcripts(size, None, seed) for seed in range(100, 120)])
    for table in ("features/mouse", "twins"):
        for size in (2, 5, 10):
            name = f"{table.split('/')[-1]}, {size} v {size}"
            yield level(name, [taxa(table, size, None, seed) for seed in range(100, 200)])


def simulated(sites):
    rng = np.random.default_rng(0)
    samples = pd.DataFrame({"arm": np.arange(12) % 2, "age": rng.normal(size=12)})
    trials = rng.integers(5, 60, (sites, 12), np.int32)
    counts = rng.binomial(trials, rng.beta(1, 1, (sites, 1))).astype(np.int32)
    return lambda: polya.regress_features(counts, samples, "~ age + arm", trials=trials).test("arm")


def speed_rows():
    for name, experiment, peers in (
        ("RRBS, 4 v 4", methylation(4, "turn", 0), {"DMLtest": 10, "multiFactor": 2}),
        ("RRBS, four pairs", methylation(4, "turn", 0, True), {"multiFactor": 2}),
        ("Transcripts, 6 v 6", transcripts(6, True, 0), {"diffSpliceDGE": 5}),
        ("Twins, 20 v 20", taxa("twins", 20, 0.15, 0), {"edgeR": 5}),
    ):
        for peer, goal in peers.items():
            if runs := run_peer(peer, [experiment] * 3):
                fastest = partial(min, runs, key=lambda run: run[0])
                yield Race(name, partial(pvalues, experiment), peer, fastest, goal, None, peer_times_itself=True)
    small, large = simulated(100_000), simulated(1_000_000)
    times = best_time(small)[0], best_time(large)[0]
    result = (
        f"{times[1]:.1f} s, {times[1] / times[0] / 10:.2f} of the time a site at 100,000; {peak_memory(large):,.0f} MiB"
    )
    yield figure("1,000,000 sites × 12 samples, with a covariate", result, "1.3; 1.5 GiB")


def rows():
    if reference_table("twins") is not None:
        for part in (speed_rows, level_rows, power_rows):
            yield from part()
