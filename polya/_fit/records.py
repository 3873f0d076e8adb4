"""The parts that the saved records of results share. Their keys are the file format: see docs/saving.md.

Keys go by position, so that a class or a field can be renamed without changing a file.
"""

from dataclasses import fields
from typing import Any, TypeVar

from polya._data.selection import Selection
from polya._estimation.estimators import Estimates, Estimator
from polya._estimation.table_estimate import Findings, GroupEstimates, Variances
from polya._information.hyperposterior import Hyperposterior
from polya._storage.values import Record
from polya._tallies.tallies import Tallies

T = TypeVar("T", bound=GroupEstimates)

# The keys of each part, in the order of its fields. The last field of `Tallies` is not saved.
_KEYS: dict[Any, list[str]] = {
    Selection: ["columns", "successes", "trials", "failures", "weights", "left_out", "automatic", "from_array"],
    Tallies: ["n_groups", "n_categories", "cell", "value", "weight", "excess"],
    Estimator: ["method", "proportions", "theta", "start", "accelerate", "max_iter", "shared_error"],
    Estimates: ["proportions", "theta", "n_iter", "converged"],
    Variances: ["alpha", "proportions", "theta", "from_rows"],
    Findings: ["whole", "mean_shares", "unequal"],
    Hyperposterior: ["weight", "theta", "proportions", "uncertainty"],
}


def write(part: Any) -> Record | None:
    if part is None:
        return None
    values = part if isinstance(part, tuple) else [getattr(part, field.name) for field in fields(part)]
    return Record(zip(_KEYS[type(part)], values, strict=False))


def read(kind: Any, record: dict[str, Any] | None) -> Any:
    return record and kind(*(record[key] for key in _KEYS[kind]))


def write_groups(fitted: GroupEstimates, sandwich: Variances | None) -> Record:
    """What the records of a fit and a grouped fit share. A fit is one group."""
    return Record(
        selection=write(fitted.selection),
        tallies=write(fitted.tallies),
        estimator=write(fitted.estimator),
        estimates=write(fitted.found),
        sandwich=write(sandwich),
    )


def read_groups(record: dict[str, Any], kind: type[T], **more: Any) -> T:
    """`more` are the further fields of that `kind`."""
    return kind(
        selection=read(Selection, record["selection"]),
        tallies=read(Tallies, record["tallies"]),
        estimator=read(Estimator, record["estimator"]),
        found=read(Estimates, record["estimates"]),
        sandwich=read(Variances, record["sandwich"]),
        **more,
    )
