"""Every call on a table, against every kind of input and every boundary: one answer, or one clear error."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from numpy.testing import assert_allclose
from scipy import sparse

import polya
from tests.tables import BY_STATUS, count_tables


def fit_of(data):
    return polya.fit(data.table, data.columns, weights=data.weights)


def weighted(data):
    return {"columns": data.columns, "weights": data.weights}


def tree_of(data):
    labels = list(fit_of(data).alpha.index[data.order])
    return polya.fit_tree(data.table, (labels[0], tuple(labels[1:])), **weighted(data))


def sorted_tidy(tidy, data):
    width = len(data.order)
    return tidy.iloc[[*data.order, *(width + data.order), -2, -1], 2:]


def regressed(data):
    table = data.table.to_pandas() if hasattr(data.table, "to_pandas") else data.table
    frame = pd.DataFrame(table.toarray() if sparse.issparse(table) else table)
    frame = frame.set_axis([f"c{k}" for k in range(frame.shape[1])], axis=1).assign(arm=data.arm)
    return frame, partial(polya.regress, frame, "~ C(arm)", list(frame)[:-1], weights=data.weights)


def after_regression(data):
    frame, regress = regressed(data)
    model, arms = regress(rho=0.1), pd.DataFrame({"arm": [0, 1]})
    bands = np.sort([end.to_numpy() for end in model.predict_interval(arms)])
    effects = np.sort(np.abs(model.contrast(arms[:1], arms[1:])["effect"]))
    assert model.residuals(frame, rng=0).shape == model.distribution(frame).rvs(rng=0).shape
    total = np.average(model.logpmf(frame), weights=data.weights)
    return np.round([*bands.ravel(), *effects, total, len(model.cov())], 4) + 1


def regression(data):
    model = regressed(data)[1]()
    # A supremum is reached only to within a tolerance.
    return np.round([model.loglik, model.converged], 5) + 1


def regression_posterior(data):
    frame, regress = regressed(data)
    return np.round(data.by_cell(regress().posterior(frame).mean), 3) + 1


def by_feature(data):
    frame = regressed(data)[0].reset_index(drop=True)
    frame = frame if data.weights is None else frame.loc[frame.index.repeat(data.weights)].reset_index(drop=True)
    counts = frame.drop(columns="arm").astype("int64").T
    fits = polya.regress_features(counts, frame[["arm"]], "~ C(arm)", rho="own")
    return fits.test("arm")["pvalue"].to_numpy()[data.order]


def reloaded(data):
    with tempfile.TemporaryDirectory() as folder:
        fit_of(data).save(path := Path(folder) / "fit.json")
        return sorted_tidy(polya.load(path).tidy(), data)


def clustered(data):
    return (
        polya.compare(data.table, data.arm, **weighted(data), cluster=data.source)
        .categories["pvalue"]
        .to_numpy()[data.order]
    )


def by_site(data):
    frame = regressed(data)[0]
    sites = polya.regress_by(frame, 0 * data.arm, "~ C(arm)", list(frame)[:-1], weights=data.weights)
    return sites.test("arm")["pvalue"]


def pairs(data):
    frame = regressed(data)[1](rho=0.1).pairwise("arm")
    return np.round(frame[["effect", "pvalue"]].to_numpy()[data.order], 4) + 2


def site_pairs(data):
    frame = regressed(data)[0]
    sites = polya.regress_by(frame, 0 * data.arm, "~ C(arm)", list(frame)[:-1], weights=data.weights, scale="log odds")
    return sites.pairwise("arm")["pvalue"]


def compared(data, column, **options):
    tidy = polya.compare(data.table, data.arm, **weighted(data), **options).tidy()
    return tidy[[column, "pvalue"]].to_numpy()[data.order]


def quantities(result, *names):
    return [getattr(result, name) for name in names]


# Each gives numbers in the order of the plain table's rows and categories.
CALLS = {
    "fit": lambda data: sorted_tidy(fit_of(data).tidy(), data),
    "scores": lambda data: quantities(pickle.loads(pickle.dumps(fit_of(data))), "loglik", "aic", "bic", "nobs"),
    "moments": lambda data: polya.fit(data.table, **weighted(data), method="moments").rho,
    "crlb": lambda data: np.diag(fit_of(data).crlb())[data.order],
    "logpmf": lambda data: data.by_row(fit_of(data).logpmf(data.table)),
    "shrink": lambda data: data.by_cell(polya.shrink(data.table, **weighted(data))),
    "shrink_by": lambda data: data.by_cell(polya.shrink(data.table, **weighted(data), by=data.arm)),
    "map": lambda data: polya.fit(data.table, **weighted(data), method="map").alpha.to_numpy()[data.order],
    "grouped_logpmf": lambda data: data.by_row(
        polya.fit_by(data.table, data.arm, **weighted(data), method="map").logpmf(data.table)
    ),
    "mixture_posterior": lambda data: data.by_cell(
        polya.fit_mixture(data.table, 1, **weighted(data), method="map").posterior(data.table).mean
    ),
    "interval": lambda data: data.by_cell(fit_of(data).posterior(data.table).interval().high),
    "outliers": lambda data: data.by_cell(fit_of(data).outliers(data.table, alternative="greater")["pvalue"]),
    "overdispersion": lambda data: quantities(fit_of(data).test_overdispersion(), "statistic", "pvalue"),
    "fit_by": lambda data: polya.fit_by(data.table, data.arm, **weighted(data)).alpha.to_numpy()[:, data.order],
    "shared": lambda data: polya.fit_by(data.table, data.arm, **weighted(data), rho="shared").rho,
    "compare": lambda data: quantities(polya.compare(data.table, data.arm, **weighted(data)), "statistic", "pvalue"),
    "compare_by": lambda data: polya.compare_by(data.table, 0 * data.arm, data.arm, **weighted(data))["pvalue"],
    "regress": regression,
    "regress_by": by_site,
    "after regress": after_regression,
    "regression posterior": regression_posterior,
    "regress_features": by_feature,
    "saved": reloaded,
    "clusters": clustered,
    "group intervals": lambda data: sorted_tidy(polya.fit_by(data.table, data.arm, **weighted(data))[0].tidy(), data),
    "score": lambda data: data.by_row(fit_of(data).posterior(data.table).score(data.order)),
    "histogram": lambda data: np.sort(
        fit_of(data).histogram(data.table, fit_of(data).alpha.index[data.order[0]], weights=data.weights)[4]
    ),
    "tree": lambda data: data.by_row(tree_of(data).logpmf(data.table)),
    "tree posterior": lambda data: data.by_cell(tree_of(data).posterior(data.table).interval().high),
    "tree mixture": lambda data: polya.fit_mixture(data.table, 1, **weighted(data), tree=tree_of(data).tree).loglik,
    "tree tidy": lambda data: np.sort(tree_of(data).tidy()["estimate"]),
    "select_model": lambda data: polya.select_model(data.table, **weighted(data)).table[["loglik", "bic"]],
    "posterior": lambda data: data.by_cell(polya.posterior(data.table, **weighted(data)).interval().low),
    "folds": lambda data: compared(data, "log2_fold_high", scale="log odds"),
    "per row": lambda data: compared(data, "conf_low", per="row"),
    "per draw": lambda data: compared(data, "conf_low", per="draw"),
    "pairwise": pairs,
    "site pairs": site_pairs,
    "grouped tidy": lambda data: np.sort(polya.fit_by(data.table, data.arm, **weighted(data)).tidy()["estimate"]),
    "mixture": lambda data: polya.fit_mixture(data.table, 1, **weighted(data)).loglik,
}


class Form:
    """The rows of a table, each taken twice but for the first, in some container and order."""

    def __init__(self, rows, container=np.asarray, reverse=False, by_weights=False):
        times = np.minimum(np.arange(len(rows)) + 1, 2)
        source = np.arange(len(rows)) if by_weights else np.repeat(np.arange(len(rows)), times)
        source, self.order = source[:: -1 if reverse else 1], np.arange(rows.shape[1])[:: -1 if reverse else 1]
        self.table, self.arm = container(rows[source][:, self.order]), source % 2
        self.columns = getattr(self.table, "column_names", getattr(self.table, "columns", None))
        self.source = source
        self.weights = times[source] if by_weights else None
        self.first = np.unique(source, return_index=True)[1]

    def by_row(self, values):
        return np.asarray(values)[self.first]

    def by_cell(self, values):
        return self.by_row(values)[:, self.order]


def odd_labels(rows):
    columns = pd.Index([("a", 1), None, 2.5, "rho"][: rows.shape[1]], tupleize_cols=False)
    return pd.DataFrame(rows, pd.MultiIndex.from_arrays([[0] * len(rows), [None] * len(rows)]), columns)


def arrow_chunks(rows):
    return pa.Table.from_batches(pa.table({f"c{k}": column for k, column in enumerate(rows.T)}).to_batches(2))


FORMS = [
    {"reverse": True},
    {"by_weights": True},
    {"container": odd_labels},
    {"container": lambda rows: pd.DataFrame(rows).astype("Int32")},
    {"container": lambda rows: pd.DataFrame(rows).astype("float64[pyarrow]"), "reverse": True},
    {"container": lambda rows: pd.DataFrame(rows).astype("Sparse[int]")},
    {"container": sparse.csc_array, "by_weights": True},
    {"container": arrow_chunks, "reverse": True},
    {"container": lambda rows: pl.DataFrame(rows, orient="row"), "by_weights": True},
]


def outcome(call, form):
    """Only an error that polya raises itself will do."""
    try:
        return np.asarray(CALLS[call](form), float)
    except ValueError as error:
        trace = error.__traceback__
        while trace.tb_next:
            trace = trace.tb_next
        if not trace.tb_frame.f_globals["__name__"].startswith("polya") or not str(error).endswith("."):
            raise
        # Only a frame is checked for a last row of sums.
        return "sums" if "sum of all the rows" in str(error) else "refused"


@pytest.mark.parametrize("call", CALLS)
@settings(max_examples=12)
@given(rows=count_tables(most_rows=6))
@example(rows=np.array(BY_STATUS["interior"]))
@example(rows=np.array(BY_STATUS["multinomial"]))
@example(rows=np.array(BY_STATUS["all-or-none"]))
@example(rows=np.array(BY_STATUS["unidentified"]))
def test_every_form_of_a_table_gives_the_same(call, rows):
    wanted = outcome(call, Form(rows))
    for form in FORMS:
        got = outcome(call, Form(rows, **form))
        if isinstance(got, str) or isinstance(wanted, str):
            assert "sums" in (str(got), str(wanted)) or str(got) == str(wanted)
        else:
            assert_allclose(got, wanted, rtol=2e-5, atol=1e-9)


def test_every_form_of_a_table_that_gets_a_tree_gives_the_same():
    """The tables above have too few rows for a choice of law."""
    rows = polya.DirichletTreeMultinomial.generalized(60, [1, 20, 20], [2, 20, 15]).rvs(20, rng=0)
    assert polya.select_model(Form(rows).table).table["best"].idxmax() == "tree"
    wanted = outcome("posterior", Form(rows))
    for form in FORMS:
        assert_allclose(outcome("posterior", Form(rows, **form)), wanted, rtol=2e-5)


@given(count_tables(most_categories=2))
def test_two_categories_agree_by_every_route(rows):
    table = pd.DataFrame(rows, columns=["x", "y"]).assign(n=rows.sum(axis=1)).sort_values("n", ascending=False)
    fits = [
        polya.fit(rows),
        polya.fit(iter(np.array_split(rows, 3))),
        table.polya.fit(successes="x", trials="n"),
        table.polya.fit_by(np.zeros(len(rows)), successes="x", failures="y")[0],
    ]
    assert_allclose([fit.alpha for fit in fits], [fits[0].alpha] * 4, rtol=1e-9)
    if fits[0].status != "unidentified":
        law = fits[2].distribution(table["n"].to_numpy()).marginal("success")
        assert law.logpmf(table["x"]).sum() == pytest.approx(fits[0].loglik, rel=1e-10, abs=1e-12)
