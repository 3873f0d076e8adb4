# The one list of public names. Type checkers read it, and so does __init__.py.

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

__version__: str
