"""A bare `df.polya.fit()`, checks included, against the SciPy recipe and R."""

import subprocess
import sys
from functools import partial

import numpy as np

import polya  # noqa: F401
from tests.benchmarks.harness import Race, figure
from tests.benchmarks.peers import rscript_with, run_r, scipy_recipe
from tests.generators import table
from tests.memory import peak_memory

R_FITS = {
    "MGLM": ('MGLMfit(x, dist = "DM")', "fit@estimate"),
    "dirmult": ("dirmult(x, trace = FALSE)", "fit$gamma"),
}
IMPORT_TIMES = """
import time; a = time.perf_counter()
import pandas, scipy.special; b = time.perf_counter()
import polya; print((time.perf_counter() - b) / (b - a))"""


def same_alpha(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=5e-3, atol=1e-6)


def fit(frame, **options):
    return frame.polya.fit(**options).alpha


def rows():
    def deep(rng, rows):
        return rng.lognormal(np.log(13_000), 1.2, rows)

    cases = [
        ("20 × 3", lambda: table(20, 3), 2),
        ("100 × 5", lambda: table(100, 5), 2),
        ("120 × 4", lambda: table(120, 4), 1.5),
        ("3,000 × 4, heavy-tailed totals", lambda: table(3000, 4, deep), 2),
        ("10,000 × 10", lambda: table(10_000, 10), 40),
        ("100,000 × 2", lambda: table(100_000, 2), 25),
        (
            "500 × 500, mostly zeros",
            lambda: table(500, 500, alpha=lambda rng, k: rng.uniform(0.01, 0.1, k)),
            50,
        ),
        ("1,000,000 × 10", lambda: table(1_000_000, 10), 200),
    ]
    for name, make, goal in cases:
        frame = make()
        yield Race(
            name,
            partial(fit, frame),
            "SciPy recipe",
            partial(scipy_recipe, frame.to_numpy()),
            goal,
            same_alpha,
        )
        for package, code in R_FITS.items():
            if (
                len(frame) <= (100 if package == "dirmult" else 10_000)
                and "heavy" not in name
                and rscript_with(package)
            ):
                peer = partial(run_r, package, *code, frame)
                yield Race(name, partial(fit, frame), package, peer, 2, same_alpha, peer_times_itself=True)

    frame = table(10_000_000, 5)
    yield Race("10,000,000 × 5", partial(fit, frame), "`df.var()`", frame.var, 1, None)
    share = peak_memory(frame.polya.fit) / (frame.memory_usage().sum() / 2**20)
    yield figure("10,000,000 × 5: extra memory, over the table's", f"{share:.1%}", "under 25%")
    added = np.median([float(subprocess.check_output([sys.executable, "-c", IMPORT_TIMES])) for _ in range(7)])
    yield figure("`import polya`, over pandas and scipy.special", f"{added:.1%}", "under 15%")
