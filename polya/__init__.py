"""Overdispersed counts: the Pólya (Dirichlet-multinomial) distribution. Importing it registers `df.polya`."""

import importlib
from typing import TYPE_CHECKING, Any

from polya import _accessor as _accessor

if TYPE_CHECKING:
    from polya import datasets as datasets
    from polya import plot as plot
    from polya._comparison.testing import TestResult as TestResult
    from polya._distributions.beta_binomial import BetaBinomial as BetaBinomial
    from polya._distributions.dirichlet_multinomial import DirichletMultinomial as DirichletMultinomial
    from polya._distributions.urn import urn as urn
    from polya._errors import ConvergenceWarning as ConvergenceWarning
    from polya._errors import CountsError as CountsError
    from polya._inference.goodness import GoodnessOfFit as GoodnessOfFit
    from polya._inference.information import crlb as crlb
    from polya._inference.information import fisher_information as fisher_information
    from polya._inference.information import required_nobs as required_nobs
    from polya._inference.posterior import Posterior as Posterior
    from polya._inference.study import efficiency_study as efficiency_study
    from polya._models.compare import Comparison as Comparison
    from polya._models.compare import compare as compare
    from polya._models.compare import compare_by as compare_by
    from polya._models.fit import Fit as Fit
    from polya._models.fit import fit as fit
    from polya._models.fit_by import GroupedFit as GroupedFit
    from polya._models.fit_by import fit_by as fit_by
    from polya._models.mixture import Mixture as Mixture
    from polya._models.mixture import MixtureSelection as MixtureSelection
    from polya._models.mixture import fit_mixture as fit_mixture
    from polya._models.mixture import select_mixture as select_mixture
    from polya._models.regress import Regression as Regression
    from polya._models.regress import regress as regress
    from polya._models.shrink import shrink as shrink

__version__ = "0.2.0"

# Each name is imported on first use, so that `import polya` costs next to nothing.
_MODULES = {
    "_distributions.beta_binomial": ["BetaBinomial"],
    "_distributions.dirichlet_multinomial": ["DirichletMultinomial"],
    "_distributions.urn": ["urn"],
    "_errors": ["ConvergenceWarning", "CountsError"],
    "_inference.goodness": ["GoodnessOfFit"],
    "_inference.information": ["crlb", "fisher_information", "required_nobs"],
    "_comparison.testing": ["TestResult"],
    "_inference.posterior": ["Posterior"],
    "_inference.study": ["efficiency_study"],
    "_models.compare": ["Comparison", "compare", "compare_by"],
    "_models.fit": ["Fit", "fit"],
    "_models.fit_by": ["GroupedFit", "fit_by"],
    "_models.mixture": ["Mixture", "MixtureSelection", "fit_mixture", "select_mixture"],
    "_models.regress": ["Regression", "regress"],
    "_models.shrink": ["shrink"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
_SUBMODULES = ["datasets", "plot"]


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES])


if not TYPE_CHECKING:
    __all__ = __dir__()

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"polya.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'polya' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"polya.{_HOMES[name]}"), name)
        return globals()[name]
