"""The parts that the saved records of results share. Their keys are the file format: see docs/saving.md.

Each is spelled out, so that a class or a field can be renamed without changing a file.
"""

from typing import Any, TypeVar

from polya._data.selection import Selection
from polya._estimation.estimators import Estimates, Estimator
from polya._estimation.table_estimate import GroupEstimates, Variances
from polya._storage.values import Record
from polya._tallies.tallies import Tallies

T = TypeVar("T", bound=GroupEstimates)


def write_selection(selection: Selection) -> Record:
    return Record(
        columns=selection.columns,
        successes=selection.successes,
        trials=selection.trials,
        failures=selection.failures,
        weights=selection.weights,
        left_out=selection.left_out,
        automatic=selection.automatic,
        from_array=selection.from_array,
    )


def read_selection(record: dict[str, Any]) -> Selection:
    return Selection(
        columns=record["columns"],
        successes=record["successes"],
        trials=record["trials"],
        failures=record["failures"],
        weights=record["weights"],
        left_out=record["left_out"],
        automatic=record["automatic"],
        from_array=record["from_array"],
    )


def write_tallies(tallies: Tallies) -> Record:
    return Record(
        n_groups=tallies.n_groups,
        n_categories=tallies.n_categories,
        cell=tallies.cell,
        value=tallies.value,
        weight=tallies.weight,
        excess=tallies.excess,
    )


def read_tallies(record: dict[str, Any]) -> Tallies:
    return Tallies(
        n_groups=record["n_groups"],
        n_categories=record["n_categories"],
        cell=record["cell"],
        value=record["value"],
        weight=record["weight"],
        excess=record["excess"],
    )


def write_groups(fitted: GroupEstimates, sandwich: Variances | None) -> Record:
    """What the records of a fit and a grouped fit share. A fit is one group."""
    estimator = fitted.estimator
    found = fitted.found
    return Record(
        selection=write_selection(fitted.selection),
        tallies=write_tallies(fitted.tallies),
        estimator=Record(
            method=estimator.method,
            proportions=estimator.proportions,
            theta=estimator.theta,
            start=estimator.start,
            accelerate=estimator.accelerate,
            max_iter=estimator.max_iter,
            shared_error=estimator.shared_error,
        ),
        estimates=Record(
            proportions=found.proportions, theta=found.theta, n_iter=found.n_iter, converged=found.converged
        ),
        sandwich=sandwich
        and Record(
            alpha=sandwich.alpha, proportions=sandwich.proportions, theta=sandwich.theta, from_rows=sandwich.from_rows
        ),
    )


def read_groups(record: dict[str, Any], kind: type[T], **more: Any) -> T:
    """`more` are the further fields of that `kind`."""
    estimator = record["estimator"]
    found = record["estimates"]
    sandwich = record["sandwich"]
    return kind(
        selection=read_selection(record["selection"]),
        tallies=read_tallies(record["tallies"]),
        estimator=Estimator(
            method=estimator["method"],
            proportions=estimator["proportions"],
            theta=estimator["theta"],
            start=estimator["start"],
            accelerate=estimator["accelerate"],
            max_iter=estimator["max_iter"],
            shared_error=estimator["shared_error"],
        ),
        found=Estimates(found["proportions"], found["theta"], found["n_iter"], found["converged"]),
        sandwich=sandwich
        and Variances(sandwich["alpha"], sandwich["proportions"], sandwich["theta"], sandwich["from_rows"]),
        **more,
    )
