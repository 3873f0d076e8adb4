"""Fit every group of a table, as one batch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from polya._aliases import Columns, CountArgs, PerRow, Proportions, Table, TableOrChunks, with_shared_help
from polya._blocks import threads
from polya._data.arguments import is_array
from polya._data.counts import TalliedTable, TallyRequest
from polya._data.groups import position_of
from polya._data.read import read_counts_like, read_tallies, read_tallies_and_map
from polya._data.selection import Selection
from polya._data.tables import is_dask
from polya._errors import warn_unconverged
from polya._estimation.arguments import FitArguments, Method
from polya._estimation.estimators import Estimates, Estimator, estimate
from polya._estimation.scales import rho_of
from polya._estimation.shared_rho import shared_theta
from polya._estimation.table_estimate import GroupEstimates, TableEstimate, Variances
from polya._extras import progress_bar
from polya._fit import records
from polya._fit.by_group import ByGroup
from polya._fit.fit import Fit
from polya._fit.logpmf import logpmf_by_group
from polya._fit.summary import METHOD_NAMES, describe_counts, model_name
from polya._information.robust import GroupUncertainty
from polya._numerics.types import Array
from polya._ranking.learned import LearnedPrior
from polya._ranking.posterior import Posterior
from polya._report import MOST_ROWS, Grid, Summarised, Summary, amount, label, number
from polya._storage.files import Saved
from polya._storage.values import Record

_SHOWN_CATEGORIES = 3


@with_shared_help
def fit_by(
    data: TableOrChunks,
    by: PerRow,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    method: Method = "newton",
    proportions: Proportions | None = None,
    rho: float | Literal["shared"] | None = None,
    accelerate: bool = True,
    max_iter: int | None = None,
    progress: bool = False,
    workers: int | None = None,
) -> GroupedFit:
    """Fit each group as `polya.fit` would, all in one batch. No group can stop the others.

    Parameters
    ----------
    data
        A frame, an array, nested lists, a SciPy sparse array, an iterator of chunks, or a Dask array or frame.
    by
        A column or index level, a list of them, or an array of labels. Rows may come in any order, and those with a
        missing key form a group of their own.
    {counts}
    method, proportions, accelerate, max_iter
        As in `polya.fit`, for every group.
    rho
        A number holds rho fixed. "shared" estimates one rho for all groups, by an analysis of variance that holds
        however few counts each has; with `proportions`, by maximum likelihood.
    progress
        Show a progress bar. It needs the `progress` extra.
    {workers}

    Returns
    -------
    GroupedFit
        The estimates by group.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> polya.fit_by(plots, "treatment").rho.round(3)
    treatment
    Control                      0.031
    Long-term Krat Exclosure     0.015
    Rodent Exclosure             0.054
    Short-term Krat Exclosure    0.008
    Spectab exclosure            0.012
    Name: rho, dtype: float64
    """
    shared = isinstance(rho, str) and rho == "shared"
    if shared and method == "moments":
        raise ValueError("rho='shared' has an estimator of its own. Use the default method.")
    arguments = FitArguments(method, proportions, None if shared else rho, None, accelerate, max_iter)
    selection = Selection(columns, successes, trials, failures, weights)
    request = TallyRequest(selection, grouped=True, by=by, squares=shared or method == "moments", sample=True)
    on_workers = is_dask(data) and not shared
    if on_workers:
        tallied, waiting = read_tallies_and_map(data, request, partial(_estimate_share, arguments))
    else:
        with threads(workers):
            tallied = read_tallies(data, request)
    estimator = arguments.estimator(tallied)
    if shared:
        theta, error = shared_theta(tallied.tallies, estimator.proportions)
        estimator = replace(estimator, theta=theta, shared_error=error)
    with threads(workers), progress_bar(progress, tallied.tallies.n_groups, "groups") as advance:
        estimates = _gather(waiting, advance) if on_workers else estimate(tallied.tallies, estimator, advance=advance)
    if stopped := np.count_nonzero(~estimates.converged):
        warn_unconverged(f"{stopped:,} groups stopped short of their maximum; see `converged`. {arguments.remedy}")
    assert tallied.keys is not None
    by_label = not any(is_array(key) or is_dask(key) for key in (by if isinstance(by, list) else [by]))
    fitted = GroupEstimates(tallied.tallies, tallied.selection, estimator, estimates, tallied.sample)
    return GroupedFit(tallied.keys, by_label, fitted)


def _estimate_share(arguments: FitArguments, tallied: TalliedTable, share: int, count: int) -> Estimates:
    groups = np.array_split(np.arange(tallied.tallies.n_groups), count)[share]
    return estimate(tallied.tallies.take(groups), arguments.estimator(tallied))


def _gather(waiting: list[Callable[[], Estimates]], advance: Callable[[int], object]) -> Estimates:
    parts = []
    for result in waiting:
        parts.append(result())
        advance(len(parts[-1].theta))
    return Estimates(*map(np.concatenate, zip(*parts, strict=True)))


def _describe_shared(estimator: Estimator) -> str:
    assert estimator.theta is not None
    if np.isnan(estimator.theta):
        return "unidentified: no group has two categories, a total above 1, and a second row or fixed proportions"
    text = number(float(rho_of(np.array(estimator.theta))))
    if estimator.shared_error and estimator.shared_error > 0:
        text += f" (std error {number(estimator.shared_error / (1 + estimator.theta) ** 2)})"
    return text + ", allowing for each group's own proportions" * (estimator.proportions is None)


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(ByGroup, Summarised, Saved, Mapping[Hashable, Fit]):
    """The result of `polya.fit_by`: frames and Series by group, and a mapping from each key to its `Fit`.

    Attributes
    ----------
    alpha, proportions, std_error
        Frames of groups by categories.
    concentration, rho, loglik, nobs, status, converged
        Series by group.

    Examples
    --------
    >>> import polya
    >>> fits = polya.fit_by(polya.datasets.rodents(), "treatment")
    >>> len(fits), fits["Control"].nobs
    (5, 8)
    """

    _keys: pd.Index
    _by_label: bool  # and not by values, which may bear the name of a column that they were worked out from
    _fitted: GroupEstimates

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def std_error(self) -> pd.DataFrame:
        """Of alpha. With a shared rho, they take that as known."""
        return self._frame(self._uncertainty.errors.alpha)

    @property
    def loglik(self) -> pd.Series:
        """Multinomial coefficients included."""
        return self._series(self._fitted.loglik, "loglik")

    @property
    def nobs(self) -> pd.Series:
        """The rows that hold counts, weights included."""
        nobs = self._fitted.tallies.occurrences[:, -1]
        return self._series(nobs.astype(np.int64) if self._selection.weights is None else nobs, "nobs")

    @property
    def converged(self) -> pd.Series:
        """False only where the iterations ran out."""
        return self._series(self._fitted.found.converged, "converged")

    def to_frame(self) -> pd.DataFrame:
        """Everything, one row a group. A standard error's column is its estimate's, followed by `_std_error`."""
        errors = self._uncertainty.errors
        parts = [self.status, self.converged, self.nobs, self.loglik]
        parts += [self.rho, self._series(errors.rho, "rho_std_error")]
        parts += [self.concentration, self._series(errors.concentration, "concentration_std_error")]
        by_category = {
            "alpha_{}": self.alpha,
            "alpha_{}_std_error": self.std_error,
            "proportion_{}": self.proportions,
            "proportion_{}_std_error": self._frame(errors.proportion),
        }
        parts += [frame.set_axis(list(map(name.format, frame)), axis=1) for name, frame in by_category.items()]
        return pd.concat([part.reset_index(drop=True) for part in parts], axis=1).set_axis(self._keys)

    def tidy(self) -> pd.DataFrame:
        """The groups' keys, and then each group's `Fit.tidy()` as far as `std_error`.

        Intervals and robust errors take a search of each group's profile likelihood. For those, use `fits[key].tidy()`.
        """
        return self._tidy(self._uncertainty.errors)

    def logpmf(self, data: Table, **counts: Unpack[CountArgs]) -> pd.DataFrame:
        """The log probability of each row under each group's fit, given its total: rows by groups.

        It is NaN where a group cannot say: one without counts, or one whose rho is needed and unidentified. With
        `method="map"` no row is impossible, so this can classify new rows.
        """
        picked = read_counts_like(data, self._selection, counts)
        return pd.DataFrame(logpmf_by_group(*self._fitted.point, picked).T, picked.table.index, self._keys.view())

    def posterior(self, data: Table, by: PerRow | None = None, **counts: Unpack[CountArgs]) -> Posterior:
        """What each row's own proportions are likely to be, with its group as the prior. Small groups borrow.

        `by` is by default the labels given to the fit. A row of a group that was not fitted gets what all groups share.
        """
        picked = read_counts_like(data, self._selection, counts, weighted=True)
        return Posterior.under(self._learned, picked, self._selection.categories, by)

    def summary(self) -> Summary:
        """How the groups ended, and the first few."""
        estimator = self._fitted.estimator
        categories = self._selection.categories
        status = self.status
        endings = ", ".join(f"{count:,} {name}" for name, count in status.value_counts().items())
        facts = {
            "Groups": f"{len(self):,}: {endings}",
            "Rows": amount(self.nobs.sum()),
            **describe_counts(self._selection),
            "Method": METHOD_NAMES[estimator.method],
        }
        if estimator.shared_error is not None:
            facts["Shared rho"] = _describe_shared(estimator)
        shown = slice(1 if len(categories) == 2 else _SHOWN_CATEGORIES)
        first = zip(self._keys, status, self.nobs, self.rho, self._proportions[:MOST_ROWS, shown], strict=False)
        rows = [(label(key), state, amount(nobs), *map(number, (rho, *p))) for key, state, nobs, rho, p in first]
        caption = "Each group's rho and proportions."
        if len(self) > MOST_ROWS or len(categories) > _SHOWN_CATEGORIES:
            caption += " to_frame() has them all."
        grid = Grid(("group", "status", "rows", "rho", *map(label, categories[shown])), rows, caption, labels=2)
        stopped = np.count_nonzero(~self.converged)
        notes = [f"NOT CONVERGED: {stopped:,} groups ran out of iterations."] if stopped else []
        return Summary.of(f"{model_name(len(categories))} fits by group", facts, [grid], notes)

    def __getitem__(self, key: Hashable) -> Fit:
        fitted = self._fitted
        group = np.array([position_of(self._keys, key)])
        tallies = fitted.tallies.take(group)
        own = TableEstimate(
            tallies=tallies,
            selection=fitted.selection,
            estimator=fitted.estimator,
            found=Estimates(*(values[group] for values in fitted.found)),
            held=fitted.sample.of_group(group[0]) if fitted.sample and len(tallies.cell) else None,
            sandwich=self._sandwich and self._sandwich.take(group),
        )
        return Fit(own)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def _record(self) -> Record:
        groups = records.write_groups(self._fitted, self._sandwich)
        return Record(grouped_fit=Record(groups, keys=self._keys, by_label=self._by_label))

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> GroupedFit:
        return cls(record["keys"], record["by_label"], records.read_groups(record, GroupEstimates))

    @property
    def _selection(self) -> Selection:  # type: ignore[override]
        return self._fitted.selection

    @property
    def _proportions(self) -> Array:  # type: ignore[override]
        return self._fitted.found.proportions

    @property
    def _theta(self) -> Array:  # type: ignore[override]
        return self._fitted.found.theta

    @cached_property
    def _uncertainty(self) -> GroupUncertainty:
        return GroupUncertainty(self._fitted)

    @property
    def _sandwich(self) -> Variances | None:
        """Every group's intervals come from this one batch, so that they are the same to the last digit once saved."""
        return self._uncertainty.sandwich if self._fitted.estimator.maximises_likelihood else None

    @cached_property
    def _learned(self) -> LearnedPrior:
        learned = LearnedPrior.of(self._fitted.tallies, self._fitted.estimator, self._keys)
        return replace(learned, by_label=self._by_label)
