"""Expected information, and efficiency studies."""

from functools import partial

import numpy as np

import polya
from tests.benchmarks.harness import Race, figure
from tests.benchmarks.peers import rscript_with, run_r, scipy_recipe
from tests.memory import peak_memory
from tests.tables import draw, reference_table

LOOPED = 300


def same_information(ours, theirs):
    np.testing.assert_allclose(ours.to_numpy().ravel(), theirs, rtol=1e-6)


def study_by_hand():
    rng = np.random.default_rng(0)
    return np.array([scipy_recipe(draw(rng, [2, 5], np.full(400, 20))) for _ in range(LOOPED)])


def same_error(study, alphas):
    mse = study.query("method == 'newton' and parameter == 'alpha'")["mse"]
    np.testing.assert_allclose(mse, ((alphas - [2, 5]) ** 2).mean(axis=0), rtol=0.3)


def rows():
    alleles = reference_table("us_D3S1358")
    if alleles is not None and rscript_with("dirmult"):
        fit, counts = alleles.polya.fit(), alleles.drop(columns="population")
        gamma = f"c({', '.join(map(repr, fit.alpha))})"
        # The step that dirmult.summary(expectedFIM = TRUE) takes.
        call = f"dirmult:::expfim(x, {gamma})"
        peer = partial(run_r, "dirmult", call, "fit", counts)
        yield Race(
            "Expected information, 6 × 11 alleles",
            fit.fisher_information,
            "dirmult",
            peer,
            100,
            same_information,
            peer_times_itself=True,
        )
    books = reference_table("goodbooks")
    if books is not None:
        memory = peak_memory(books.set_index("book_id").polya.fit().fisher_information)
        yield figure(
            "Expected information, 10,000 totals up to 4.9 million: memory",
            f"{memory:.1f} MiB",
            "under 1 GiB",
        )
    study = partial(polya.efficiency_study, [2, 5], 20, 400, replicates=5000, rng=0)
    yield Race(
        "Study of 5,000 × 400 rows",
        study,
        "NumPy draws and the SciPy recipe",
        study_by_hand,
        50,
        same_error,
        LOOPED / 5000,
    )
