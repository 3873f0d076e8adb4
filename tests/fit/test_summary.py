import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import polya
from tests.tables import BY_STATUS, draw, real_table, small


def flat(text):
    return " ".join(str(text).split())


def test_the_summary_says_what_was_used_and_found():
    table = small().assign(site="north", wet=True, day=pd.Timestamp(2020, 1, 1), notes=np.nan)
    text = flat(table.reindex(range(7)).polya.fit())
    assert "Rows 6, with totals of 3 to 21; 1 more without counts" in text
    assert "3: pine, fir, oak" in text
    assert "site (text); wet (true or false); day (dates); notes (empty)" in text
    totals = small().sum(axis=1)
    assert f"vary {1 + 0.30942 * (totals * (totals - 1)).sum() / totals.sum():.2f} times" in text


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("multinomial", "no more variation than multinomial"),
        ("all-or-none", "single category"),
        ("unidentified", "above 1"),
    ],
)
def test_each_boundary_is_explained(status, words):
    fit = polya.fit(BY_STATUS[status])
    assert words in flat(fit)
    assert words in fit._repr_html_()


def test_labels_stay_text():
    fit = small().set_axis(["<script>alert(1)</script>", "a & $b$", "two\nlines"], axis=1).polya.fit()
    assert "<script>" not in fit._repr_html_()
    assert "a &amp; $b$" in fit._repr_html_()
    assert "two\\nlines" in repr(fit)


def test_the_summary_stays_short_for_many_categories():
    rng = np.random.default_rng(0)
    words = sparse.coo_array(
        (rng.integers(1, 4, 60_000), (rng.integers(0, 300, 60_000), rng.integers(0, 50_000, 60_000)))
    )
    fit = polya.fit(words)
    assert len(repr(fit).splitlines()) < 35
    assert len(fit._repr_html_()) < 10_000


def test_the_summary_prints_robust_errors_and_mean_shares():
    plots = polya.datasets.rodents().drop(columns="treatment")
    fit = plots.polya.fit()
    line = next(line for line in repr(fit).splitlines() if line.startswith("Dipodomys merriami"))
    error, share = fit.tidy()["robust_std_error"][0], (plots.iloc[:, 0] / plots.sum(axis=1)).mean()
    assert (line.split()[3], line.split()[-1]) == (f"{error:.4f}", f"{share:.3f}")


def test_a_loaded_group_has_robust_intervals_and_pooled_shares(tmp_path):
    small().polya.fit_by(np.zeros(6)).save(tmp_path / "fits.json")
    text = flat(polya.load(tmp_path / "fits.json")[0])
    assert "robust, as are the standard errors" in text
    assert "pooled share" in text


def test_the_summary_of_groups_shows_their_rates():
    fits = polya.fit_by([[1, 3], [1, 3], [3, 2], [3, 2]], np.array(list("aabb")))
    assert "a multinomial 2 0 0.2500 b multinomial 2 0 0.6000" in flat(fits)


@pytest.mark.parametrize("options", [{}, {"method": "moments"}, {"rho": 0.5}])
def test_a_category_with_a_spread_of_its_own_is_named(options):
    rng = np.random.default_rng(0)
    patchy = rng.binomial(200, rng.beta(0.5, 2, 60))
    table = pd.DataFrame(draw(rng, np.full(6, 10), 200 - patchy)).assign(patchy=patchy)
    text = flat(table.polya.fit(list(table), **options))
    own = polya.fit(np.c_[patchy, 200 - patchy]).rho
    assert (
        f"One rho does not describe these categories: fitted alone against the rest, rho is {own:.2f} for patchy"
        in text
    )


@pytest.mark.parametrize(("rows", "tables"), [(5, 20), (60, 20), (300_000, 1)])
def test_tables_from_the_model_draw_no_remark(rows, tables):
    for seed in range(tables):
        table = draw(seed, [0.05, 0.5, 1, 2, 6], np.resize([15, 60, 1500], rows))
        assert "One rho" not in flat(polya.fit(table))
    assert "One rho" not in flat(polya.fit(table, rho=0.6))


def test_one_deep_row_among_few_draws_no_remark():
    tables = (draw(seed, np.full(20, 5), [15, 60, 1500, 15, 60]) for seed in range(40))
    assert not any("One rho" in flat(polya.fit(table)) for table in tables)


@pytest.mark.parametrize("name", ["bci", "goodbooks", "mite", "twins"])
def test_real_tables_that_one_rho_does_not_describe(name):
    table, reference = real_table(name)
    assert "One rho does not describe" in flat(table.polya.fit(**reference["counts"]))
