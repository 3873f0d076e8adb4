import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import polya
from polya._information.simulation import simulate


def test_the_mle_reaches_the_bound():
    study = polya.efficiency_study([2, 5], 10, [20, 5000], replicates=4000, rng=0).set_index(
        ["nobs", "method", "parameter"]
    )
    study = study.sort_index()
    large = study.loc[5000, "newton"]
    assert_allclose(large["efficiency"], 1, atol=0.07)
    assert_allclose(large["mse_std_error"] / large["mse"], np.sqrt(2 / 4000), rtol=0.15)
    assert_allclose(study.loc[20, "newton", "alpha"]["crlb"], [1.3262946617, 8.77598651532])
    assert np.isinf(study.loc[20, "newton", "alpha"]["mse"]).all()
    assert np.isfinite(study["mse_interior"]).all()


def test_one_row_against_its_exact_distribution():
    study = polya.efficiency_study([2, 5], 10, 1, replicates=20_000, methods="newton", rng=1).set_index("parameter")
    mass = stats.betabinom.pmf(np.arange(11), 10, 2, 5)
    assert study["mse_interior"].isna().all()
    assert_allclose(study["unidentified_share"], mass[0] + mass[10], atol=0.01)
    assert_allclose(study["boundary_share"] + study["unidentified_share"], 1)
    assert study.loc["rho", "mse"] == pytest.approx(1 / 64)
    assert_allclose(study.loc["proportion", "mse"], mass @ (np.arange(11) / 10 - 2 / 7) ** 2, rtol=0.04)


def test_grids_labels_and_seeds(capsys):
    def study():
        alpha = {"a": 1, "b": 2, "c": 3}
        return polya.efficiency_study(alpha, [1, [5, 40]], [3, 9], replicates=50, rng=2, progress=True)

    frame = study()
    assert "200/200" in capsys.readouterr().err
    pd.testing.assert_frame_equal(frame, study())
    assert (len(frame), set(frame["n"]), list(frame["category"][:3])) == (64, {1, (5, 40)}, ["a", "b", "c"])
    assert set(polya.efficiency_study(proportions=[0.5, 0.5], rho=0, n=9, nobs=9)["parameter"]) == {
        "proportion",
        "rho",
    }


def test_listed_and_drawn_rows_follow_the_same_law():
    totals, rows = np.array([4, 30]), np.array([200, 50])
    [tables] = simulate(np.random.default_rng(0), np.array([0.2, 0.3, 0.5]), 0.25, totals, rows, 400)
    first = tables.cell % 4 == 0
    wanted = sum(m * stats.betabinom.pmf(np.arange(1, 9), n, 0.8, 3.2) for n, m in zip(totals, rows, strict=True))
    assert_allclose(np.bincount(tables.value[first], tables.weight[first])[1:9] / 400, wanted, atol=0.7, rtol=0.02)
    assert (tables.sums[:, -1] == totals @ rows).all()
