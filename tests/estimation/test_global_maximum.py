import numpy as np
import pytest

import polya
from tests.brute_force import profile_maximum, uneven_table


@pytest.mark.parametrize(("rows", "categories"), [(2, 2), (3, 2), (6, 2), (4, 3)])
def test_no_fit_is_below_a_brute_force_scan(rows, categories):
    rng = np.random.default_rng([rows, categories])
    tables = np.array([uneven_table(rng, rows, categories) for _ in range(500)])
    fits = polya.fit_by(np.concatenate(tables), np.repeat(np.arange(len(tables)), rows))
    assert fits.converged.all()
    assert (fits.loglik >= profile_maximum(tables, points=40) - 1e-6).all()
    for number in range(0, len(tables), 10):
        for method in ("newton", "fixed-point"):
            fit = polya.fit(tables[number], method=method)
            assert (fit.status, fit.converged) == (fits.status[number], True)
            assert fit.loglik == pytest.approx(fits.loglik[number], rel=1e-10, abs=1e-12)


def test_equal_totals_can_have_two_peaks_too():
    """Two categories say multinomial, and a third says otherwise."""
    for burst in range(2, 60, 3):
        table = np.array([(5000, 5000, 0)] * 4 + [(5000, 5000 - burst, burst)])
        assert polya.fit(table).loglik >= profile_maximum(table[None])[0] - 1e-6
