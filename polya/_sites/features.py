"""A table of features by samples, matched to the samples by label and checked. Its counts may be estimates."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._data import values
from polya._data.arguments import columns_used, is_array, other_columns
from polya._data.groups import labels_of, unite
from polya._data.selection import OUTCOMES
from polya._data.sources import Sparse, source_of
from polya._data.tables import RawTable, as_table, is_dask
from polya._errors import CountsError
from polya._extras import require
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._report import listed, shown
from polya._sites.sources import Features, Partitions, dense

# Fractional samples whose sums agree this well were scaled to one total. A filter may since have cut a tenth from TPM.
_SAME_SUM = 1e-3
_FILTERED = 0.9
_FEWEST_ADDED = 3
MOST_CELLS = 10**9


class Margins(NamedTuple):
    """The labels and sums that the checks of a whole table need. Those of partitions can be added."""

    names: pd.DataFrame  # the index, and the columns of text that could label the features
    sites: pd.Index | None  # with `by`
    key: Array | None  # each feature's site
    sums: Array  # by sample
    totals: Array  # by feature
    occurrences: Array  # by feature: the samples that have it
    largest: float
    fractional: bool

    @property
    def features(self) -> pd.Index:
        return _labels(self.names)


def read_features(
    counts: Any, samples: pd.Index, trials: Any, expected: Any, by: Any, clusters: Partition | None
) -> tuple[Features | Partitions, Margins]:
    if trials is not None and by is not None:
        raise CountsError("Give trials= for successes out of trials, or by= for shares within a gene, but not both.")
    if expected is not None and trials is None:
        raise CountsError("expected= is the share of successes under no effect, so it needs trials=.")
    if not samples.is_unique:
        raise CountsError(f"The index of samples holds {shown(samples[samples.duplicated()][0])} twice.")
    if trials is not None and not hasattr(trials, "columns") and np.ndim(trials) != 2:
        raise CountsError("trials= takes a table like counts, with a total for each feature and sample.")
    for name, other in (("trials", trials), ("expected", expected)):
        if len(getattr(other, "shape", ())) == 2 and _partitions(other) != _partitions(counts):
            raise CountsError(f"With Dask, counts and {name} must both be Dask frames, with the same partitions.")
    source: Features | Partitions
    if is_dask(counts):
        source, margins = _read_partitions(counts, samples, trials, expected, by, clusters)
    else:
        features, margins = _read(counts, trials, expected, samples, by, clusters)
        source = _out_of(features, margins.sums)
    _check_whole(source, margins, trials is not None)
    return source, margins


def category_labels(margins: Margins, features: pd.Index) -> tuple[Array, Array, pd.Index]:
    """For each category of each site: its site, and its position among the labels, which are given last."""
    if margins.key is None or margins.sites is None:
        return np.arange(len(features)).repeat(2), np.tile([0, 1], len(features)), OUTCOMES
    shared = [name for name in margins.sites.names if name is not None and name in features.names]
    labels = features.droplevel(shared) if len(shared) < features.nlevels else features
    return margins.key, np.arange(len(labels)), labels


def _partitions(table: Any) -> int | None:
    return table.npartitions if is_dask(table) else None


def _read(
    counts: Any, trials: Any, expected: Any, samples: pd.Index, by: Any, clusters: Partition | None
) -> tuple[Features, Margins]:
    table = as_table(counts)
    if not len(samples):
        raise CountsError("samples has no rows. Give it one for each column of counts.")
    if len(table.index) * len(samples) > MOST_CELLS:
        raise ValueError(
            f"{len(table.index):,} features by {len(samples):,} samples is over the limit of {MOST_CELLS:,} values. "
            "Drop the rarest features, or pass a Dask frame with smaller partitions."
        )
    own = _matrix(table, samples, "counts", by)
    names = _names(table, by)
    features = _labels(names)
    key, sites = (None, None) if by is None else labels_of(table, by, "by", slice(None))
    if trials is not None:
        trials = _aligned(as_table(trials), features, samples, "trials")
    _fill_missing(own, trials, key, features, samples)
    if trials is not None and (place := _first(own > trials)):
        raise CountsError(
            f"{_name(place, features, samples)} has {own[place]:g} successes but only {trials[place]:g} trials. "
            "trials= takes each feature's total, and counts= takes counts, not percentages."
        )
    if expected is not None:
        expected = _expected(expected, trials, features, samples)
    stored = _stored(own)
    margins = Margins(
        names=names,
        sites=sites,
        key=key,
        sums=np.ravel(own.sum(axis=0)),
        totals=np.ravel(own.sum(axis=1)),
        occurrences=np.ravel((own > 0).sum(axis=1)),
        largest=stored.max(initial=0),
        fractional=bool((stored != np.floor(stored)).any()),
    )
    return Features(counts=own, trials=trials, key=key, clusters=clusters, expected=expected), margins


def _expected(given: Any, trials: Any, features: pd.Index, samples: pd.Index) -> Array:
    """The argument `expected=`, as (features, samples or 1)."""
    if isinstance(given, pd.Series):
        shares = given.reindex(features).to_numpy(float, na_value=np.nan)[:, None]
    elif np.ndim(given) == 2:
        shares = dense(_aligned(as_table(given), features, samples, "expected"))
    elif isinstance(given, numbers.Real):
        shares = np.full((len(features), 1), float(given))
    else:
        raise CountsError("expected= takes a number, a Series by feature, or a table like counts.")
    return checked_expected(shares, trials, lambda place: _name(place, features, samples))


def checked_expected(shares: Array, trials: Any, name: Callable[[tuple[int, int]], str]) -> Array:
    """Two axes of expected shares, with a half for any that is missing where there are no trials."""
    valid = (shares > 0) & (shares < 1)
    if not valid.all() and (place := _first(~valid & (dense(trials) > 0))):
        raise CountsError(f"{name(place)} needs an expected share that is above 0 and below 1. Check expected=.")
    return np.where(valid, shares, 0.5)


def sample_labels(samples: RawTable, counts: Any) -> pd.Index:
    """The index or, where that only numbers the rows, the column that holds the labels of the columns of counts."""
    columns = getattr(counts, "columns", []) if is_dask(counts) else as_table(counts).columns
    if _is_numbered(samples) and not samples.index.isin(columns).all():
        for column in map(samples.column, range(len(samples.columns))):
            if column.is_unique and column.isin(columns).all():
                return pd.Index(column)
    return samples.index


def _names(table: RawTable, by: Any = None) -> pd.DataFrame:
    """The index and, where that only numbers the rows, the columns of text."""
    columns = {}
    if table.labelled and _is_numbered(table):
        used = columns_used(table, {"by": by})
        for k, (label, dtype) in enumerate(table.data.dtypes.items()):
            if dtype.kind in "OU" and label not in used and values.content(table.column(k)) != values.NUMBERS:
                columns[label] = table.column(k).array
    return pd.DataFrame(columns, table.index)


def _labels(names: pd.DataFrame) -> pd.Index:
    """The first column that tells the features apart, or else the index."""
    return next((pd.Index(column) for _, column in names.items() if column.is_unique), names.index)


def _is_numbered(table: RawTable) -> bool:
    return table.index.names == [None] and table.index.dtype.kind == "i"


def _out_of(features: Features, sums: Array) -> Features:
    """With neither trials nor keys, a feature is a part of its sample."""
    return replace(features, trials=sums[None]) if features.trials is None and features.key is None else features


def _matrix(table: RawTable, samples: pd.Index, name: str, by: Any = None) -> Any:
    """A copy in floats, with the samples in their order. A sparse table stays sparse."""
    if not table.labelled and len(table.columns) != len(samples):
        raise CountsError(f"{name} has {len(table.columns):,} columns, but samples has {len(samples):,} rows.")
    positions = _match(table, samples, name, by) if table.labelled else range(len(samples))
    try:
        source = source_of(table, positions, allow_gaps=True)
    except CountsError as error:
        raise CountsError(f"In {name}: {error}") from None
    matrix = source.matrix.astype(float) if isinstance(source, Sparse) else source.raw(slice(None)).T.copy()
    if place := _first(matrix < 0) or _first(matrix > values.MAX_TOTAL):
        raise CountsError(
            f"{_name(place, table.index, samples)} holds {matrix[place]:g} in {name}, which is no count. Pass raw or "
            "estimated counts, not logs or centred values."
        )
    return matrix


def _match(table: RawTable, samples: pd.Index, name: str, by: Any) -> list[int]:
    if len(absent := samples[~samples.isin(table.columns)]):
        hint = "The index of samples must hold the labels of those columns: see set_index."
        if absent.astype(str).isin(table.columns.astype(str)).all():
            hint = "The labels are numbers in one table and text in the other. Convert them with astype(str)."
        elif (
            not _is_numbered(table)
            and table.index.nlevels == 1
            and len(absent) == len(samples)
            and absent.isin(table.index).all()
        ):
            hint = f"The samples are its rows, so pass {name}.T."
        raise CountsError(
            f"{name} has no column for the samples {listed(absent)}. Its columns are {listed(table.columns)}. {hint}"
        )
    if extra := [label for label, content in other_columns(table, samples, by=by) if content == values.NUMBERS]:
        raise CountsError(
            f"samples has no row for {listed(extra)}, which {name} has as columns of numbers. Add them to samples, "
            f"move them to the index if they describe the features, or pass {name}[samples.index]."
        )
    return table.positions(samples)


def _aligned(table: RawTable, features: pd.Index, samples: pd.Index, name: str) -> Any:
    matrix = _matrix(table, samples, name)
    labels = _labels(_names(table))
    if labels.equals(features) or (not table.labelled and len(labels) == len(features)):
        return matrix
    same = table.labelled and labels.is_unique and len(labels) == len(features)
    if not same or (rows := labels.get_indexer(features)).min() < 0:
        raise CountsError(
            f"{name} must have the features of counts, by label: it has {len(labels):,} rows "
            f"({listed(labels, 3)}), and counts has {len(features):,} ({listed(features, 3)})."
        )
    return matrix[rows]


def _fill_missing(counts: Any, trials: Any, key: Array | None, features: pd.Index, samples: pd.Index) -> None:
    """A site may lack a sample altogether, which then counts as 0 of 0. Any other gap is an error."""
    # Only NaN differs from itself, and this serves a sparse matrix too.
    rows, columns = (counts != counts).nonzero()
    if trials is not None:
        np.nan_to_num(_stored(trials), copy=False)
        lacking = np.ravel(trials[rows, columns] == 0) if len(rows) else np.zeros(0, bool)
    elif key is not None:
        cell = np.unique(key[rows] * len(samples) + columns, return_inverse=True)[1]
        lacking = np.bincount(cell)[cell] == np.bincount(key)[key[rows]]
    else:
        lacking = np.zeros(len(rows), bool)
    if not lacking.all():
        place = rows[lacking.argmin()], columns[lacking.argmin()]
        raise CountsError(
            f"{_name(place, features, samples)} is missing, though the sample has other counts there. If missing means "
            "none, use fillna(0)."
        )
    np.nan_to_num(_stored(counts), copy=False)


def _check_whole(source: Features | Partitions, margins: Margins, has_trials: bool) -> None:
    totals = margins.totals
    if not margins.sums.any() and not (has_trials and len(totals)):
        raise CountsError("There are no counts: the table has no features, or all are zero.")
    if not has_trials and len(totals) > _FEWEST_ADDED and len(margins.sums) > 2:
        is_half = np.isclose(2 * totals, totals.sum(), 1e-9, 0)
        if is_half.any() and np.allclose(2 * source.rows(is_half), margins.sums, 1e-9, 0):
            raise CountsError(
                f"Feature {shown(margins.features[is_half.argmax()])} is the sum of the others in every sample. If it "
                "is a row of totals, drop it."
            )
    sums = margins.sums[margins.sums > 0]
    found = ""
    if margins.fractional and margins.largest <= 1:
        found = "no value is above 1, so these look like shares"
    elif margins.fractional and not has_trials:
        for total, kind in ((100, "percentages"), (1e6, "TPM or CPM")):
            if _FILTERED * total < sums.min() and sums.max() < total * (1 + _SAME_SUM):
                found = f"every sample sums to about {total:,.0f}, so these look like {kind}"
        if not found and len(sums) > 2 and np.ptp(sums) < _SAME_SUM * sums.max() / np.sqrt(len(totals)):
            found = f"every sample sums to {sums[0]:,.0f}, so these look like normalised values"
    if found:
        raise CountsError(
            f"In counts, {found}. The test needs the number of reads behind each value. Pass raw or estimated counts, "
            "such as Salmon's NumReads."
        )


def _read_partitions(
    counts: Any, samples: pd.Index, trials: Any, expected: Any, by: Any, clusters: Partition | None
) -> tuple[Partitions, Margins]:
    """One pass finds the labels and the margins. The counts stay on the workers."""
    dask = require("dask", "dask")
    if not hasattr(counts, "columns") or (is_array(by) and not isinstance(by, list)) or is_dask(by):
        raise CountsError("With Dask, counts must be a frame with the features in its rows, and by= a column's label.")
    inputs: list[Any] = [counts, trials, expected, samples, by, clusters]
    arguments = [
        given.to_delayed() if is_dask(given) else [dask.delayed(given, traverse=False)] * counts.npartitions
        for given in inputs
    ]
    # Kept, because a shuffled frame gives its rows in another order each time that it is computed.
    parts = dask.persist(*map(dask.delayed(_read), *arguments))
    found = dask.compute(*(part[1] for part in parts))
    parts = [part for part, own in zip(parts, found, strict=True) if len(own.totals)]
    found = [own for own in found if len(own.totals)] or found[:1]
    names, keys, codes, sums, totals, occurrences, largest, fractional = zip(*found, strict=True)

    sites = key = None
    order = np.arange(sum(map(len, totals)))
    if by is not None:
        places, sites = unite(list(keys))
        if (spans := np.bincount(np.concatenate(places)) > 1).any():
            raise CountsError(
                f"The features of {shown(sites[spans.argmax()])} lie in several partitions. Keep each site in one, "
                f"as with counts.shuffle({shown(by)})."
            )
        key = np.concatenate([place[own] for place, own in zip(places, codes, strict=True)])
        order = np.argsort(np.concatenate(places))
    margins = Margins(
        names=pd.concat(names),
        sites=sites,
        key=key,
        sums=np.sum(sums, axis=0),
        totals=np.concatenate(totals),
        occurrences=np.concatenate(occurrences),
        largest=max(largest),
        fractional=any(fractional),
    )
    starts = np.cumsum([len(own) for own in totals])[:-1]
    return Partitions([dask.delayed(_out_of)(part[0], margins.sums) for part in parts], order, starts), margins


def _stored(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def _first(mask: Any) -> tuple[int, int] | None:
    """The first place that a dense or sparse mask marks."""
    rows, columns = mask.nonzero()
    return (int(rows[0]), int(columns[0])) if len(rows) else None


def _name(place: tuple[Any, Any], features: pd.Index, samples: pd.Index) -> str:
    return f"Feature {shown(features[place[0]])} of sample {shown(samples[place[1]])}"
