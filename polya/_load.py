"""Open a saved result."""

import os

from polya._fit.fit import Fit
from polya._fit.fit_by import GroupedFit
from polya._mixture.mixture import Mixture
from polya._storage.files import read


def load(path: str | os.PathLike[str]) -> Fit | GroupedFit | Mixture:
    result = read(path)
    assert isinstance(result, Fit | GroupedFit | Mixture)
    return result
