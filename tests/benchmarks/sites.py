"""Discoveries, error rates and speed at many sites, against the peers. It needs the real tables."""

from functools import partial

import numpy as np
import pandas as pd

import polya
from tests.benchmarks.harness import Race, best_time, figure
from tests.benchmarks.site_peers import run_peer
from tests.experiments import (
    cell_kinds,
    cell_types,
    diets,
    features_of,
    habitats,
    methylation,
    pvalues,
    qvalues,
    random_labels,
    taxa,
    transcripts,
)
from tests.memory import peak_memory
from tests.tables import reference_table

MOST_FALSE = 0.065
SEEDS = range(100, 105)
TAXA = ["twins", "features/mouse", "bci", "mite"]
TABLES = [*TAXA, "spider", "haber", "features/lung_cells", "features/global_patterns", "rrbs", "features/transcripts"]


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


def power_rows():
    for size, paired in ((2, False), (4, False), (4, True)):
        for change in ("turn", "odds"):
            name = f"RRBS, {'four pairs' if paired else f'{size} v {size}'}, {change}"
            yield power(name, [methylation(size, change, seed, paired) for seed in SEEDS], ["DMLtest", "multiFactor"])
    for size, seeds in ((3, range(5)), (6, range(1))):
        experiments = [transcripts(size, True, seed) for seed in seeds]
        yield power(f"Transcripts, {size} v {size}", experiments, ["diffSpliceDGE", "DRIMSeq"])
    for size in (10, 20):
        for name, change in (("to a tenth", 0.1), ("wiped out", 0), ("a bloom", "bloom")):
            experiments = [taxa(table, size, change, seed) for table in TAXA for seed in range(100, 108)]
            yield power(f"Taxa, {size} v {size}, {name}", experiments, ["Wilcoxon", "DESeq2", "ancombc2"])
    false = np.mean([(qvalues(pvalues(cell_types(seed)))[1:] < 0.05).sum() for seed in range(200)])
    yield figure("Eight cell types, of which one grows: false a table", f"{false:.2f}", "0.5")


def real_rows():
    names, pairs = zip(*habitats(), strict=True)
    for name, experiments, peers in (
        ("Soil and faeces", [pairs[names.index(("Feces", "Soil"))]], ["voom", "edgeR", "DESeq2"]),
        (f"All {len(pairs)} pairs of habitats", pairs, ["voom"]),
        ("The diets of mice", [diets()], ["voom"]),
        ("RRBS, two kinds of cell", [cell_kinds()], ["DMLtest", "multiFactor"]),
    ):
        found = {"polya": map(pvalues, experiments)}
        found |= {peer: [p for _, p in runs] for peer in peers if (runs := run_peer(peer, experiments))}
        counts = {who: np.array([(qvalues(p) < 0.05).sum() for p in own]) for who, own in found.items()}
        result = "; ".join(f"{who} {own.sum():,}" for who, own in counts.items())
        if len(experiments) > 1 and "voom" in counts:
            ratios = counts["polya"] / counts["voom"]
            result += f"; under two thirds in {np.sum(ratios < 2 / 3)}, and {ratios.min():.0%} at worst"
        yield figure(name, result, "two thirds of voom's" if "voom" in peers else "DSS's")


def fold_rows():
    """Each site is one taxon of 20 to 2,000 reads in the arm that keeps them, in real samples that are drawn anew."""
    rng = np.random.default_rng(0)
    arm = np.repeat([0, 1], 10)
    for name in TAXA:
        x = features_of(name)
        common = np.flatnonzero((x.mean(axis=1) >= 20) & (x.mean(axis=1) < 2000))
        results = []
        for fold in (2, 10, 100):
            chosen = rng.integers(x.shape[1], size=(1000, len(arm)))
            own = x[rng.choice(common, (1000, 1)), chosen]
            thinned = rng.binomial(own, np.where(arm, 1, 1 / fold))
            trials = x.sum(axis=0)[chosen] - own + thinned
            fits = polya.regress_features(thinned, pd.DataFrame({"arm": arm}), "~ arm", trials=trials, scale="log odds")
            found = fits.test("arm")[["log2_fold", "log2_fold_low", "log2_fold_high"]] / np.log2(fold)
            covered = (found["log2_fold_low"] < 1) & (found["log2_fold_high"] > 1)
            results.append(f"{found['log2_fold'].mean():.2f}, {covered.mean():.0%}")
        yield figure(f"Folds of 2, 10 and 100, {name}", "; ".join(results), "0.9 to 1.1, 90 to 98%")


def level_rows():
    for depths in ("as they are", "one arm thinned", "one deep sample an arm"):
        for sizes in ((2, 2), (3, 3), (5, 5), (10, 10), (20, 20), (4, 16)):
            results = []
            for name in TABLES:
                experiments = filter(None, (random_labels(name, sizes, depths, seed) for seed in range(100, 130)))
                if found := [pvalues(each) for each in experiments]:
                    results.append(np.mean([[np.mean(p[p >= 0] < 0.05), qvalues(p).min() < 0.05] for p in found], 0))
            mean, worst = np.mean(results, axis=0), np.max(results, axis=0)
            result = f"{mean[0]:.1%} ({worst[0]:.1%}); {mean[1]:.0%} ({worst[1]:.0%})"
            yield figure(f"Random labels, {sizes[0]} v {sizes[1]}, {depths}", result, "6.5%; 10%")


def expected_rows():
    rng = np.random.default_rng(0)
    for share, rho, depth, size in ((0.9, 0.1, 30, 3), (0.98, 0.05, 100, 4)):
        hits = rng.binomial(depth, rng.beta(share * (1 / rho - 1), (1 - share) * (1 / rho - 1), (20_000, size)))
        samples = pd.DataFrame(index=range(size))
        rates = []
        for kind in ("moderated", "own"):
            fits = polya.regress_features(hits, samples, "~ 1", trials=0 * hits + depth, expected=share, rho=kind)
            rates.append(f"{np.mean(fits.test('Intercept')['pvalue'] < 0.05):.1%}")
        yield figure(f"An expected share of {share}, moderated and alone", ", ".join(rates), "6.5%")
    for share in (0.5, 0.9, 0.98, 0.998):
        changed = np.arange(20_000) < 1000
        p = np.where(changed, share - 1.5 * np.sqrt(share * (1 - share)), share).clip(0.02)[:, None]
        hits = rng.binomial(40, rng.beta(p * 99, (1 - p) * 99))
        fits = polya.regress_features(hits, pd.DataFrame(index=[0]), "~ 1", trials=0 * hits + 40, expected=share)
        found = fits.test("Intercept")["qvalue"].to_numpy() < 0.05
        yield figure(f"One sample against {share}: false discoveries", f"{np.mean(~changed[found]):.1%}", "6.5%")


def simulated(sites, scale):
    rng = np.random.default_rng(0)
    samples = pd.DataFrame({"arm": np.arange(12) % 2, "age": rng.normal(size=12)})
    trials = rng.integers(5, 60, (sites, 12), np.int32)
    counts = rng.binomial(trials, rng.beta(1, 1, (sites, 1))).astype(np.int32)
    return lambda: polya.regress_features(counts, samples, "~ age + arm", trials=trials, scale=scale).test("arm")


def speed_rows():
    of_folds = {"edgeR": 2, "ancombc2": 2, "DESeq2": 20}
    for name, experiment, peers in (
        ("RRBS, 4 v 4", methylation(4, "turn", 0), {"DMLtest": 10, "multiFactor": 2}),
        ("RRBS, four pairs", methylation(4, "turn", 0, True), {"multiFactor": 2}),
        ("Transcripts, 6 v 6", transcripts(6, True, 0), {"diffSpliceDGE": 5}),
        ("Twins, 20 v 20", taxa("twins", 20, 0.1, 0), of_folds),
        ("Soil and faeces", dict(habitats())["Feces", "Soil"], of_folds),
    ):
        for peer, goal in peers.items():
            if runs := run_peer(peer, [experiment] * 3):
                fastest = partial(min, runs, key=lambda run: run[0])
                yield Race(name, partial(pvalues, experiment), peer, fastest, goal, None, peer_times_itself=True)
    for scale in ("proportion", "log odds"):
        small, large = simulated(100_000, scale), simulated(1_000_000, scale)
        times = best_time(small)[0], best_time(large)[0]
        result = f"{times[1]:.1f} s, {times[1] / times[0] / 10:.2f} of the time a site at 100,000"
        name = f"1,000,000 sites × 12 samples, with a covariate, {scale}"
        yield figure(name, f"{result}; {peak_memory(large):,.0f} MiB", "1.3; 1.5 GiB")


def rows():
    yield from expected_rows()
    if reference_table("twins") is not None:
        for part in (speed_rows, level_rows, real_rows, fold_rows, power_rows):
            yield from part()
