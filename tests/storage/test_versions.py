"""Files of every format version open, and give what their models gave before they were saved."""

import json
from pathlib import Path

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
        # Bands take a t quantile, which SciPy 1.12 has to only eight or nine digits.
        assert_allclose(found[name], expected, rtol=1e-6 if name == "bands" else 1e-9)
    assert model.posterior(table()).mean.notna().all(axis=None)
    assert "Rows" in str(model)


def test_the_first_fit_scores_as_scipy_does():
    fit, counts = polya.load(HERE / "version_1/fit.json"), table()[COUNTS]
    assert list(fit.alpha.index) == COUNTS
    assert_allclose(fit.logpmf(counts), stats.dirichlet_multinomial.logpmf(counts, fit.alpha, counts.sum(axis=1)))


def test_the_format_changes_only_with_its_version(tmp_path):
    def keys(path):
        found = set()
        json.loads(path.read_text(), object_hook=lambda record: found.add(tuple(sorted(record))))
        return found

    for name, model in models().items():
        model.save(tmp_path / "now.json")
        assert keys(tmp_path / "now.json") == keys(HERE / f"version_{VERSION}/{name}.json")
