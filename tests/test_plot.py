import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import polya
from tests.tables import BY_STATUS, SAXONY, draw, small

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_frequencies_show_the_data_and_both_laws():
    saxony, mine = polya.datasets.saxony(), plt.subplots()[1]
    fit = saxony.polya.fit(**SAXONY)
    assert fit.plot(saxony, ax=mine) is mine
    assert [bar.get_height() for bar in mine.patches] == list(saxony["families"])
    assert_allclose(mine.lines[0].get_ydata(), 6115 * stats.betabinom.pmf(np.arange(13), 12, *fit.alpha))
    assert_allclose(mine.lines[1].get_ydata(), 6115 * stats.binom.pmf(np.arange(13), 12, fit.proportions["success"]))


@pytest.mark.parametrize("totals", [np.full(3000, 500), np.arange(3000) % 700])
def test_large_tables_stay_readable(totals):
    rows = draw(0, 6 / np.arange(1, 131), totals)
    fit = polya.fit(rows)
    bars = fit.plot(rows).patches
    assert len(bars) <= 41
    assert sum(bar.get_height() for bar in bars) == fit.nobs
    dots, intervals = polya.plot.shrinkage(fit.posterior(rows)).collections
    assert (len(dots.get_offsets()), len(intervals.get_segments()) <= 40) == (fit.nobs, True)


@pytest.mark.parametrize("status", ["interior", "multinomial", "all-or-none"])
def test_labels_stay_text_at_every_status(status):
    table = pd.DataFrame(BY_STATUS[status], columns=[r"$\broken$", "_b", "c"])
    fit = table.polya.fit()
    for ax in (fit.plot(table, r"$\broken$"), polya.plot.shrinkage(fit.posterior(table), r"$\broken$")):
        assert ax.get_xlabel().startswith(r"\$\broken\$")
    assert len(table.polya.fit_mixture(1).plot().get_yticklabels()) == 3
    assert max(polya.plot.profile(fit).lines[0].get_ydata()) == pytest.approx(0, abs=0.02)


def test_rows_are_ranked_and_labelled():
    table = small().set_axis([r"$\broken$", "_b", "c", "d", "e", "f"])
    posterior = table.polya.fit().posterior(table)
    assert {text.get_text() for text in polya.plot.shrinkage(posterior).texts} == {r"\$\broken\$", *table.index[1:]}
    ax = polya.plot.ranking(posterior, "pine", top=3)
    assert [text.get_text() for text in ax.get_yticklabels()] == [r"\$\broken\$", "e", "d"]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0].T, posterior.take([0, 4, 3]).interval("pine"))
    assert polya.plot.ranking(posterior, values=[1, 2, 3]).get_yticklabels()[0].get_text() == "c"


def test_efficiency_and_criteria():
    study = polya.efficiency_study([2, 5], 10, [1, 10, 400], replicates=100, rng=0)
    ax = polya.plot.efficiency(study, "alpha")
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert_allclose(ax.lines[-1].get_ydata(), polya.crlb([2, 5], 10)[0, 0] / np.array([1, 10, 400]))
    selection = small().polya.select_mixture([1, 2], rng=0)
    assert_allclose(selection.plot().lines[0].get_ydata(), 2 * selection.table["laplace"])


def test_the_profile_is_cut_at_the_robust_interval():
    fit = polya.datasets.rodents().polya.fit()
    _, adjusted, cut = polya.plot.profile(fit).lines
    assert cut.get_ydata()[0] < -stats.chi2.ppf(0.95, 1) / 2
    assert_allclose(np.interp(fit.rho_interval(), *adjusted.get_data()), cut.get_ydata(), atol=0.01)


@pytest.mark.parametrize("name", [name for name in polya.plot.__all__ if name != "composition"])
def test_a_plot_names_the_result_that_it_takes(name):
    draw_it = getattr(polya.plot, name)
    data = [small()] * ("data" in inspect.signature(draw_it).parameters)
    for wrong in (small(), None, polya.fit(small()).test_overdispersion()):
        with pytest.raises(TypeError, match=f"This plot takes .*, not a {type(wrong).__name__}"):
            draw_it(wrong, *data)


def test_one_row_shows_that_its_error_is_infinite():
    ax = polya.plot.efficiency(polya.efficiency_study([2, 5], 10, 1, replicates=20, rng=0), "alpha")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["infinite error", "Cramér-Rao bound"]


def test_the_legend_of_a_grid_covers_no_data():
    ax = polya.plot.efficiency(polya.efficiency_study([2, 5], [5, 20, 80], [1, 5, 50], replicates=20, rng=0), "alpha")
    ax.figure.canvas.draw()
    heights = np.concatenate([ax.transData.transform(line.get_xydata())[:, 1] for line in ax.lines])
    assert np.nanmax(heights) < ax.get_legend().get_window_extent().y0


def test_a_method_keeps_its_mark_whatever_the_order_of_the_totals():
    study = polya.efficiency_study([2, 5], [40, 5, 10], 30, replicates=50, rng=0)
    first = study[(study["parameter"] == "rho") & (study["method"] == "newton")].sort_values("n")
    curve = polya.plot.efficiency(study).lines[0]
    assert (curve.get_marker(), curve.get_color()) == ("o", "C0")
    assert_allclose(np.asarray(curve.get_ydata(), float), first["mse"])


def test_a_volcano_marks_and_names_the_discoveries():
    tests = pd.DataFrame(
        {"log2_fold": [3, -1, np.nan], "log_pvalue": np.log([1e-6, 0.1, 1]), "qvalue": [3e-6, 0.15, 1]},
        ["$a$", "b", "c"],
    )
    ax = polya.plot.volcano(tests)
    others, found = (dots.get_offsets() for dots in ax.collections)
    assert_allclose([others[0], found[0]], [[-1, 1], [3, 6]])
    assert [text.get_text() for text in ax.texts] == [r"\$a\$"]
    with pytest.raises(ValueError, match="no effect to draw"):
        polya.plot.volcano(tests.drop(columns="log2_fold"))


def test_a_composition_stacks_the_largest_shares_by_group():
    table = pd.DataFrame({"_x": [6, 2, 8], "y": [3, 7, 1], "z": [1, 1, 1], "arm": ["b", "a", "a"]})
    ax = polya.plot.composition(table, "arm", categories=2)
    assert [text.get_text() for text in ax.get_legend().texts] == ["1 more", "y", "_x"]
    assert [(tick.get_position()[0], tick.get_text()) for tick in ax.get_xticklabels()] == [(1, "a"), (2.5, "b")]
    lowest = ax.collections[2].get_paths()[0]
    for place, share in enumerate([0.8, 0.2, 0.6]):
        assert list(lowest.contains_points([(place + 0.5, share - 0.01), (place + 0.5, share + 0.01)])) == [True, False]


@pytest.mark.parametrize(("rows", "groups"), [(100_001, 2), (101, 101)])
def test_a_composition_that_could_not_be_read_is_refused(rows, groups):
    with pytest.raises(ValueError, match="limited to 100,000 rows in 100 groups"):
        polya.plot.composition(np.ones((rows, 2), int), np.arange(rows) % groups)


def test_a_frame_is_told_which_column_it_lacks():
    with pytest.raises(TypeError, match="without the column 'log_pvalue'"):
        polya.plot.volcano(pd.DataFrame({"effect": [1.0], "pvalue": [0.1], "qvalue": [0.1]}))
