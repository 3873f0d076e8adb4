"""The rows to which a regression was fitted. Tests and robust errors need them, and predictions do not."""

from typing import NamedTuple

from polya._numerics.least_squares import Labels
from polya._regression.fitting.design import Design
from polya._regression.fitting.likelihood import RegressionModel


class Rows(NamedTuple):
    model: RegressionModel
    mean: Design
    spread: Design
    clusters: Labels | None
    # A rho that was given, for independent rows. As in `compare`, the model is then taken as true.
    known_rho: float | None
