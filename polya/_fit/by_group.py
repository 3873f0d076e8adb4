"""What a result with several sets of parameters shows of them: the groups of a fit, or a mixture's components."""

from typing import Any

import numpy as np
import pandas as pd

from polya._data.selection import Selection
from polya._estimation.estimators import STATUSES, status_codes
from polya._estimation.scales import alpha_of, concentration_of, rho_of
from polya._estimation.table_estimate import StandardErrors
from polya._information.intervals import TIDY_COLUMNS, tidy_estimates
from polya._numerics.types import Array


class ByGroup:
    _keys: pd.Index
    _selection: Selection
    _proportions: Array  # (G, K); NaN for one that is empty
    _theta: Array  # (G,)

    @property
    def alpha(self) -> pd.DataFrame:
        """The Dirichlet parameters, with a row for each group or component."""
        return self._frame(alpha_of(self._proportions, self._theta))

    @property
    def proportions(self) -> pd.DataFrame:
        """Each row of `alpha` over its sum."""
        return self._frame(self._proportions)

    @property
    def concentration(self) -> pd.Series:
        """The sum of each row of `alpha`."""
        return self._series(concentration_of(self._theta), "concentration")

    @property
    def rho(self) -> pd.Series:
        """1 / (1 + concentration): the overdispersion."""
        return self._series(rho_of(self._theta), "rho")

    @property
    def status(self) -> pd.Series:
        """As `Fit.status`; "empty" for a group without counts, or a component that lost all its rows."""
        codes = status_codes(self._theta, ~np.isnan(self._proportions[:, 0]))
        return self._series(pd.Index(STATUSES).take(codes).array, "status")

    def _tidy(self, errors: StandardErrors | None) -> pd.DataFrame:
        """A column for each level of the keys, and then the first columns of `Fit.tidy()`."""
        frame = tidy_estimates(self._selection.categories, self._proportions, self._theta, errors)
        keys = self._keys.repeat(len(frame) // len(self._keys))
        # A key keeps its own name, unless that would give one name two meanings.
        if keys.nlevels > len(set(keys.names) - {None, *TIDY_COLUMNS}):
            keys.names = [f"group_{level}" for level in range(keys.nlevels)] if keys.nlevels > 1 else ["group"]
        return pd.concat([keys.to_frame(index=False), frame], axis=1)

    def _series(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, index=self._keys.view(), name=name, copy=True)

    def _frame(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, index=self._keys.view(), columns=self._selection.categories, copy=True)
