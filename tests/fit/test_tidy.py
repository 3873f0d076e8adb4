"""The long frames of groups and of components."""

import numpy as np
import pandas as pd
import pytest

import polya
from tests.tables import BY_STATUS

PLOTS = polya.datasets.rodents()
COUNTS = PLOTS.drop(columns="treatment")
SHARED = ["parameter", "category", "estimate", "std_error"]


@pytest.mark.parametrize("options", [{}, {"rho": "shared"}, {"rho": 0}, {"method": "moments"}], ids=str)
def test_each_group_has_the_rows_of_its_own_fit(options):
    tables = [*map(np.array, BY_STATUS.values()), np.zeros((2, 3)), COUNTS.iloc[:, :3]]
    fits = polya.fit_by(np.vstack(tables), np.repeat(np.arange(len(tables)), list(map(len, tables))), **options)
    tidy = fits.tidy()
    assert list(tidy) == ["group", *SHARED]
    assert tidy["group"].unique().tolist() == list(fits)
    for key, rows in tidy.groupby("group"):
        pd.testing.assert_frame_equal(rows[SHARED].reset_index(drop=True), fits[key].tidy()[SHARED], rtol=1e-9)


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("treatment", ["treatment"]),
        (["treatment", "side"], ["treatment", "side"]),
        ("category", ["group"]),
        (["side", "category"], ["group_0", "group_1"]),
    ],
)
def test_keys_keep_their_names_unless_those_are_taken(by, names):
    table = PLOTS.assign(side=np.resize(["east", None], 24), category=np.resize(list("abc"), 24))
    fits = polya.fit_by(table, by, COUNTS.columns)
    assert list(fits.tidy()) == [*names, *SHARED]
    assert fits.rho.index.names == np.atleast_1d(by).tolist()


def test_a_mixture_has_estimates_and_no_errors():
    mixture = polya.fit_mixture(PLOTS, 2, rng=0)
    tidy = mixture.tidy()
    assert list(tidy) == ["component", "parameter", "category", "estimate"]
    for component, rows in tidy.groupby("component"):
        assert rows["parameter"].unique().tolist() == ["alpha", "proportion", "concentration", "rho", "weight"]
        assert rows["category"].tolist() == [*COUNTS, *COUNTS, None, None, None]
        by_category = [*mixture.alpha.loc[component], *mixture.proportions.loc[component]]
        others = [series[component] for series in (mixture.concentration, mixture.rho, mixture.weights)]
        assert rows["estimate"].tolist() == by_category + others
