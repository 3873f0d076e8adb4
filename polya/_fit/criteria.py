"""The information criteria of a fitted model."""

import math
from typing import TYPE_CHECKING

from polya._report import Summarised


class Scored(Summarised):
    # Not real properties, since a dataclass would take them for the defaults of its fields.
    if TYPE_CHECKING:

        @property
        def loglik(self) -> float: ...
        @property
        def nobs(self) -> float: ...
        @property
        def _n_parameters(self) -> int: ...

    @property
    def aic(self) -> float:
        """Akaike's criterion. Only categories that occur count as parameters."""
        return 2 * self._n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with `nobs` as the sample size."""
        return math.log(self.nobs or math.nan) * self._n_parameters - 2 * self.loglik

    def _scores(self) -> str:
        return f"{self.loglik + 0:,.2f} (AIC {self.aic:,.2f}, BIC {self.bic:,.2f})"
