import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polya
from tests.tables import REAL_TABLES, real_table, reference_folder


@pytest.mark.parametrize("name", REAL_TABLES)
@pytest.mark.parametrize(("method", "tolerance"), [("newton", 1e-8), ("fixed-point", 1e-6)])
def test_reference_fits(name, method, tolerance):
    table, reference = real_table(name)
    fit, wanted = table.polya.fit(**reference["counts"], method=method), reference["fit"]
    assert_allclose(fit.alpha[list(wanted["alpha"])], list(wanted["alpha"].values()), rtol=tolerance)
    assert_allclose(fit.std_error[list(wanted["std_error"])], list(wanted["std_error"].values()), rtol=1e-5)
    assert fit.loglik == pytest.approx(wanted["loglik"], rel=1e-10)
    assert table.polya.fit(**reference["counts"], rho=0).loglik == pytest.approx(
        wanted["multinomial_loglik"], rel=1e-10
    )


@pytest.mark.parametrize("name", ["cbpp", "haber", "lirat", "orob2"])
def test_reference_groups(name):
    table, reference = real_table(name)
    fits = table.polya.fit_by(list(reference["groups"][0]["where"]), **reference["counts"])
    for wanted in reference["groups"]:
        key = tuple(wanted["where"].values())
        fit = fits[key if len(key) > 1 else key[0]]
        assert fit.status == wanted["status"]
        assert fit.loglik == pytest.approx(wanted["loglik"], rel=1e-10)
        assert fit.concentration == pytest.approx(wanted.get("concentration", np.inf), rel=1e-8)
        assert_allclose(fit.proportions, wanted.get("proportions", fit.alpha / fit.concentration), rtol=1e-10)


@pytest.mark.parametrize("name", ["haber", "pollen", "twins", "us_D3S1358"])
def test_ordinary_tables_need_no_columns_named(name):
    table, reference = real_table(name)
    assert table.polya.fit().loglik == pytest.approx(reference["fit"]["loglik"], rel=1e-10)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cbpp", "successes='incidence', trials='size'"),
        ("orob2", "successes='y', trials='n'"),
        ("lirat", "trials='N'"),
        ("lahman_career", "'year' is named like an identifier"),
        ("goodbooks", "'book_id' is named like an identifier"),
        ("bci", "'plot' counts up by one"),
    ],
)
def test_tables_with_stray_columns_are_refused(name, cause):
    with pytest.raises(polya.CountsError, match=cause):
        real_table(name)[0].polya.fit()


def test_a_bare_fit_of_a_mothur_file_is_refused():
    table = pd.read_csv(reference_folder() / "raw/final.opti_mcc.shared", sep="\t")
    with pytest.raises(polya.CountsError, match=r"'label' holds 0.03 in every row.*'numOtus' holds 2719"):
        table.polya.fit()
