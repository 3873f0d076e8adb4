"""A loaded regression predicts as the first did, and runs only formulas that the caller gives."""

import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

import polya
from tests.storage.test_round_trip import assert_alike
from tests.tables import draw

pytest.importorskip("formulaic")


def study(rows=211):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(draw(rng, [3, 4, 5], rng.integers(10, 60, rows)), columns=list("abc"))
    k = np.arange(rows)
    table = table.assign(x=rng.uniform(0.1, 4, rows), z=rng.uniform(1, 2, rows), k=k % 4, subject=k % 70)
    days = pd.to_datetime(k % 3, unit="D").tz_localize("Europe/London")
    return table.assign(
        g=pd.Categorical(np.array(list("uvw"))[k % 3], list("wvu")), day=days, none=table["a"] * (k % 4 > 0)
    )


TABLE = study()
NEW = TABLE.iloc[5:12].assign(x=lambda rows: 0.9 * rows["x"] + 0.2)
CALLS = (
    lambda model: model.tidy(),
    lambda model: model.cov("robust"),
    lambda model: (model.aic, model.nobs, model.reference),
    lambda model: model.predict(NEW, "alpha"),
    lambda model: pd.concat(model.predict_interval(NEW, confidence_level=0.9)),
    lambda model: model.contrast(NEW, NEW.assign(x=1.0)),
    lambda model: model.logpmf(NEW),
    lambda model: model.posterior(NEW).mean,
    lambda model: model.residuals(NEW, rng=0),
)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ scale(x) * g + poly(z, 2)", {"concentration": "~ center(z)"}),
        ("~ bs(x, df=4) + cr(z, df=3):x:z + C(k, contr.sum)", {}),
        ("~ C(pd.cut(x, edges)) + C(day) + np.log(z)", {}),
        ("~ 0 + C(g, levels=['w', 'u', 'v']) + C(x > 1)", {"cluster": "subject"}),
        ("~ doubled(x) + C(subject)", {}),
        ("~ x", {"rho": 0, "offset": {"a": "z"}}),
        ("~ C(k)", {"columns": ["none", "b"]}),
    ],
)
def test_a_regression(tmp_path, formula, options):
    def doubled(x):
        return 2 * x

    edges = np.array([0, 2, np.inf])
    model = polya.regress(TABLE, formula, **{"columns": list("abc"), **options})
    model.predict(NEW)
    model.save(tmp_path / "model.json")
    edges[1] = 3
    loaded = polya.load(tmp_path / "model.json", formula, options.get("concentration"))
    assert_alike(model, loaded, *CALLS)
    assert f"{len(TABLE)}]" not in (tmp_path / "model.json").read_text()


def test_only_the_callers_formula_runs(tmp_path):
    calls, path = [], tmp_path / "model.json"

    def noted(x):
        calls.append(x)
        return x

    polya.regress(TABLE, "~ noted(x)", list("abc"), concentration="~ g").save(path)
    calls.clear()
    for given, cause in [
        ((), r"formula='~ noted\(x\)'\. A formula is code"),
        (("~ x", "~ g"), "not '~ x'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            polya.load(path, *given)
    assert calls == []
    with pytest.raises(ValueError, match="concentration='~ g'"):
        polya.load(path, "~ noted(x)")
    with pytest.raises(ValueError, match="uses 'noted'"):
        (lambda: polya.load(path, "~ noted(x)", "~ g"))()


def test_a_function_of_the_loaders_replaces_none(tmp_path):
    model = polya.regress(TABLE, "~ scale(x)", list("abc"))
    model.save(tmp_path / "model.json")
    assert_alike(model, (lambda scale: polya.load(tmp_path / "model.json", "~ scale(x)"))(np.exp), *CALLS)


def test_what_needs_the_rows_says_so(tmp_path):
    polya.regress(TABLE, "~1", list("abc")).save(tmp_path / "model.json")
    model = polya.load(tmp_path / "model.json")
    for call in (lambda: model.test("x"), lambda: model.test_categories("x"), lambda: model.tidy(confidence_level=0.9)):
        with pytest.raises(ValueError, match="needs the fitted rows"):
            call()


def test_a_list_with_a_value_a_row_is_not_saved(tmp_path):
    doses = TABLE["x"].tolist()
    model = polya.regress(TABLE, "~ I(z * np.array(doses))", list("abc"))
    model.save(tmp_path / "model.json")
    assert str(doses[0]) not in (tmp_path / "model.json").read_text()
    loaded = polya.load(tmp_path / "model.json", "~ I(z * np.array(doses))")
    assert_alike(model, loaded, lambda model: model.predict(TABLE))


@pytest.mark.parametrize("formula", ["~ C(day)", "~ span"])
def test_levels_across_a_change_of_the_clocks(tmp_path, formula):
    hours = pd.to_datetime(["2021-10-30 12:00", "2021-10-31 00:30", "2021-10-31 01:30"], utc=True)
    days = hours.tz_convert("Europe/Paris")[np.arange(len(TABLE)) % 3]
    edges = days[:3].insert(0, days[0] - pd.Timedelta(days=1))
    table = TABLE.assign(day=days, span=pd.cut(days, edges))
    model = polya.regress(table, formula, list("abc"))
    model.save(tmp_path / "model.json")
    assert_alike(model, polya.load(tmp_path / "model.json", formula), lambda model: model.predict(table))


def test_a_series_is_saved(tmp_path):
    lookup = pd.Series({0: 1.0, 1: 2.0, 2: 5.0, 3: 6.0})
    model = polya.regress(TABLE, "~ I(k.map(lookup))", list("abc"))
    model.save(tmp_path / "model.json")
    lookup[1] = 9
    assert_alike(model, polya.load(tmp_path / "model.json", "~ I(k.map(lookup))"), *CALLS)


@pytest.mark.parametrize("formula", ["~ coded(g)", "~ C(coded(g) > 1.5)", "~ center(x * mine.coded(g))"])
def test_a_function_that_has_changed_is_refused(tmp_path, formula):
    def coded(g):
        return g.astype(object).map(codes)

    codes, mine = {"u": 1.0, "v": 2.0, "w": 5.0}, ModuleType("mine")
    mine.coded = coded
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "mine", mine)
        model = polya.regress(TABLE, formula, list("abc"))
        model.save(tmp_path / "model.json")
        assert_alike(model, polya.load(tmp_path / "model.json", formula), *CALLS)
        codes["v"] = 1.0
        with pytest.raises(ValueError, match="no longer gives the values"):
            polya.load(tmp_path / "model.json", formula)


def test_numpy_needs_no_values_of_a_covariate_in_the_file(tmp_path):
    polya.regress(TABLE, "~ np.log(x)", list("abc")).save(tmp_path / "model.json")
    assert str(TABLE["x"].max()) not in (tmp_path / "model.json").read_text()
