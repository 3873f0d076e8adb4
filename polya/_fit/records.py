"""The parts that the saved records of results share. Their keys are the file format: see docs/saving.md.

Each is spelled out, so that a class or a field can be renamed without changing a file.
"""

from typing import Any

from polya._data.selection import Selection
from polya._estimation.estimators import Estimates, Estimator
from polya._estimation.table_estimate import Variances
from polya._storage.values import Record
from polya._tallies.tallies import Tallies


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


def write_estimator(estimator: Estimator) -> Record:
    return Record(
        method=estimator.method,
        proportions=estimator.proportions,
        theta=estimator.theta,
        start=estimator.start,
        accelerate=estimator.accelerate,
        max_iter=estimator.max_iter,
        shared_error=estimator.shared_error,
    )


def read_estimator(record: dict[str, Any]) -> Estimator:
    return Estimator(
        method=record["method"],
        proportions=record["proportions"],
        theta=record["theta"],
        start=record["start"],
        accelerate=record["accelerate"],
        max_iter=record["max_iter"],
        shared_error=record["shared_error"],
    )


def write_estimates(found: Estimates) -> Record:
    return Record(proportions=found.proportions, theta=found.theta, n_iter=found.n_iter, converged=found.converged)


def read_estimates(record: dict[str, Any]) -> Estimates:
    return Estimates(record["proportions"], record["theta"], record["n_iter"], record["converged"])


def write_sandwich(sandwich: Variances | None) -> Record | None:
    return sandwich and Record(
        alpha=sandwich.alpha, proportions=sandwich.proportions, theta=sandwich.theta, from_rows=sandwich.from_rows
    )


def read_sandwich(record: dict[str, Any] | None) -> Variances | None:
    if record is None:
        return None
    return Variances(record["alpha"], record["proportions"], record["theta"], record["from_rows"])
