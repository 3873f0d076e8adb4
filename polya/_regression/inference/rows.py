"""The rows to which a regression was fitted. Tests and robust errors need them, and predictions do not."""

from typing import NamedTuple

from polya._inference.weights import Weighting
from polya._numerics.least_squares import Partition
from polya._regression.fitting.design import Design
from polya._regression.fitting.likelihood import RegressionModel


class Rows(NamedTuple):
    model: RegressionModel  # the likelihood, whichever method fitted the means
    mean: Design
    spread: Design
    clusters: Partition | None
    weighting: Weighting

    @property
    def known_rho(self) -> float | None:
        """A rho that was given, for independent rows. As in `compare`, the model is then taken as true."""
        return self.weighting.rho if self.clusters is None else None
