"""Overdispersed counts: the Pólya (Dirichlet-multinomial) distribution. Importing it registers `df.polya`."""

import importlib
from typing import TYPE_CHECKING, Any

from polya import _accessor as _accessor

if TYPE_CHECKING:
    from polya import datasets as datasets
    from polya import plot as plot
    from polya._comparison.compare import Comparison as Comparison
    from polya._comparison.compare import compare as compare
    from polya._comparison.compare import compare_by as compare_by
    from polya._diagnostics.goodness_of_fit import GoodnessOfFit as GoodnessOfFit
    from polya._diagnostics.test_result import TestResult as TestResult
    from polya._distributions.beta_binomial import BetaBinomial as BetaBinomial
    from polya._distributions.dirichlet_multinomial import DirichletMultinomial as DirichletMultinomial
    from polya._distributions.urn import urn as urn
    from polya._errors import ConvergenceWarning as ConvergenceWarning
    from polya._errors import CountsError as CountsError
    from polya._fit.fit import Fit as Fit
    from polya._fit.fit import fit as fit
    from polya._fit.fit_by import GroupedFit as GroupedFit
    from polya._fit.fit_by import fit_by as fit_by
    from polya._information.cramer_rao import crlb as crlb
    from polya._information.cramer_rao import fisher_information as fisher_information
    from polya._information.cramer_rao import required_nobs as required_nobs
    from polya._information.efficiency import efficiency_study as efficiency_study
    from polya._mixture.mixture import Mixture as Mixture
    from polya._mixture.mixture import MixtureSelection as MixtureSelection
    from polya._mixture.mixture import fit_mixture as fit_mixture
    from polya._mixture.mixture import select_mixture as select_mixture
    from polya._ranking.posterior import Posterior as Posterior
    from polya._ranking.shrink import shrink as shrink
    from polya._regression.regress import Regression as Regression
    from polya._regression.regress import regress as regress

__version__ = "0.2.0"

# Each name is imported on first use, so that `import polya` costs next to nothing.
_MODULES = {
    "_distributions.beta_binomial": ["BetaBinomial"],
    "_distributions.dirichlet_multinomial": ["DirichletMultinomial"],
    "_distributions.urn": ["urn"],
    "_errors": ["ConvergenceWarning", "CountsError"],
    "_diagnostics.goodness_of_fit": ["GoodnessOfFit"],
    "_information.cramer_rao": ["crlb", "fisher_information", "required_nobs"],
    "_diagnostics.test_result": ["TestResult"],
    "_ranking.posterior": ["Posterior"],
    "_information.efficiency": ["efficiency_study"],
    "_comparison.compare": ["Comparison", "compare", "compare_by"],
    "_fit.fit": ["Fit", "fit"],
    "_fit.fit_by": ["GroupedFit", "fit_by"],
    "_mixture.mixture": ["Mixture", "MixtureSelection", "fit_mixture", "select_mixture"],
    "_regression.regress": ["Regression", "regress"],
    "_ranking.shrink": ["shrink"],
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
