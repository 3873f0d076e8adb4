"""Files of every format version open, and give what their models gave before they were saved."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import polya
from polya._storage.files import VERSION
from tests.storage.make_files import COUNTS, FORMULAS, models, scores, table

pytest.importorskip("formulaic")

HERE = Path(__file__).parent
FILES = sorted(path for path in HERE.glob("version_*/*.json") if path.stem != "scores")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_file_opens_whole(path):
    model = polya.load(path, *FORMULAS.get(path.stem, ()))
    found = scores(model)
    for name, expected in json.loads(path.with_stem("scores").read_text())[path.stem].items():
        if name == "bands" and path.parent.name in ("version_1", "version_2"):
            # Those were stretched over a second estimate, and are now about the first alone.
            low, high = np.split(np.array(found[name]), 2)
            assert ((low < found["predicted"]) & (found["predicted"] < high)).all()
            assert_allclose(found[name], expected, atol=0.05)
            continue
        # Bands take a t quantile, which SciPy 1.12 has to only eight or nine digits.
        assert_allclose(found[name], expected, rtol=1e-6 if name == "bands" else 1e-9)
    assert model.posterior(table()).mean.notna().all(axis=None)
    assert "Rows" in str(model)


def test_the_first_regression_cannot_allow_for_its_error_in_a_new_row():
    model = polya.load(HERE / "version_1/regression.json", *FORMULAS["regression"])
    with pytest.raises(ValueError, match="version 1"):
        model.predict_interval(table(), "row")


def test_the_first_fit_scores_as_scipy_does():
    fit, counts = polya.load(HERE / "version_1/fit.json"), table()[COUNTS]
    assert list(fit.alpha.index) == COUNTS
    assert_allclose(fit.logpmf(counts), stats.dirichlet_multinomial.logpmf(counts, fit.alpha, counts.sum(axis=1)))


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_grouped_file_gives_intervals_only_for_the_proportions(version, tmp_path):
    fits = polya.load(HERE / f"version_{version}/grouped_fit.json")
    fits.save(tmp_path / "fits.json")
    key = next(iter(fits))
    for group in (fits[key], polya.load(tmp_path / "fits.json")[key]):
        tidy = group.tidy().set_index("parameter")[["conf_low", "conf_high", "robust_std_error"]]
        assert tidy.loc["proportion"].notna().all(axis=None)
        assert tidy.drop(index="proportion").isna().all(axis=None)
        assert np.isnan(group.rho_interval()).all()
        assert "old version that kept no robust variances; alpha and rho have none" in " ".join(str(group).split())
        with pytest.raises(ValueError, match="needs the fitted rows"):
            group.rho_profile()
    assert all(str(group) for group in fits.values())


def test_an_old_groups_errors_are_near_those_of_its_mean_shares():
    rows = table().query("arm == 'control' and day == day.min()")[COUNTS]
    group = next(iter(polya.load(HERE / "version_2/grouped_fit.json").values()))
    wanted = stats.sem(rows.div(rows.sum(axis=1), axis=0))
    assert_allclose(group._uncertainty.sandwich.proportions[0] ** 0.5, wanted, rtol=0.2)


def test_the_format_changes_only_with_its_version(tmp_path):
    def keys(path):
        found = set()
        json.loads(path.read_text(), object_hook=lambda record: found.add(tuple(sorted(record))))
        return found

    for name, model in models().items():
        model.save(tmp_path / "now.json")
        assert keys(tmp_path / "now.json") == keys(HERE / f"version_{VERSION}/{name}.json")
