"""Posteriors and outliers on small tables, and `"map"` fits of text. The races are in `decisions`."""

import itertools
import os
from pathlib import Path

import numpy as np

from tests.benchmarks.harness import figure
from tests.simulations.ranking import PROPORTIONS, false_alarms, found, regression_coverage, small_tables, text


def rows():
    shares = [
        regression_coverage(*setting, tables=100) for setting in itertools.product((2, 5), (10, 40), (0.003, 0.02, 0.1))
    ]
    yield figure("Coverage under a regression", f"{min(shares):.1%} to {max(shares):.1%}", "91 to 98%")
    shares = [regression_coverage(2, nobs, 0.02, 100, "~ z") for nobs in (40, 200)]
    yield figure("The same, with a covariate of rho: 40 and 200 rows", ", ".join(f"{share:.1%}" for share in shares))
    settings = itertools.product(PROPORTIONS, (5, 10, 25), (0.003, 0.02, 0.1))
    coverage, error, tied = np.array([small_tables(*setting, tables=200) for setting in settings]).T
    yield figure("Coverage of 95% intervals", f"{coverage.min():.1%} to {coverage.max():.1%}", "91 to 98%")
    yield figure("Tables all tied", f"{tied.sum():.0f}", "0")
    yield figure("Squared error over the plug-in's", f"{error.min():.3f} to {error.max():.3f}", "1 or less")
    for width, nobs in itertools.product(PROPORTIONS, (12, 40)):
        yield figure(f"False alarms, K = {width}, {nobs} rows", f"{false_alarms(width, nobs, 400):.1%}", "8% or less")
    yield figure("120 of 200 found among ten fitted rows", f"{found(300):.1%}", "90%")
    if folder := os.environ.get("POLYA_REFERENCE_DATA"):
        (perplexity, accuracy), (plain, plain_accuracy) = text(Path(folder))
        yield figure("reuters: perplexity", f"{perplexity:.0f} against {plain:.0f}", "20% less")
        yield figure("reuters: accuracy", f"{accuracy:.1%} against {plain_accuracy:.1%}", "within 2 points")
