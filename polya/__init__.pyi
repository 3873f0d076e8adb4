# The one list of public names. Type checkers read it, and so does __init__.py: keep each import on one line.
# ruff: noqa: I001

from polya import datasets as datasets, plot as plot
from polya._choice.selection import ModelSelection as ModelSelection, select_model as select_model
from polya._choice.shrink import posterior as posterior, shrink as shrink
from polya._choice.trend import TreeTrend as TreeTrend
from polya._comparison.compare import compare as compare, compare_by as compare_by
from polya._comparison.comparison import Comparison as Comparison
from polya._comparison.power import power as power, sample_size as sample_size
from polya._diagnostics.goodness_of_fit import GoodnessOfFit as GoodnessOfFit
from polya._diagnostics.test_result import TestResult as TestResult
from polya._distributions.beta_binomial import BetaBinomial as BetaBinomial
from polya._distributions.dirichlet_multinomial import DirichletMultinomial as DirichletMultinomial
from polya._distributions.urn import urn as urn
from polya._errors import ConvergenceWarning as ConvergenceWarning, CountsError as CountsError
from polya._fit.fit import Fit as Fit, fit as fit
from polya._fit.fit_by import GroupedFit as GroupedFit, fit_by as fit_by
from polya._information.cramer_rao import crlb as crlb, fisher_information as fisher_information
from polya._information.cramer_rao import required_nobs as required_nobs
from polya._information.efficiency import efficiency_study as efficiency_study
from polya._load import load as load
from polya._mixture.mixture import Mixture as Mixture
from polya._mixture.fit_mixture import MixtureSelection as MixtureSelection, fit_mixture as fit_mixture
from polya._mixture.fit_mixture import select_mixture as select_mixture
from polya._mixture.tree_mixture import TreeMixture as TreeMixture
from polya._ranking.posterior import Posterior as Posterior
from polya._regression.regress import regress as regress
from polya._regression.regression import Regression as Regression
from polya._sites.grouped_regression import GroupedRegression as GroupedRegression
from polya._sites.regress_by import regress_by as regress_by, regress_features as regress_features
from polya._trees.distribution import DirichletTreeMultinomial as DirichletTreeMultinomial
from polya._trees.tree_fit import TreeFit as TreeFit, fit_tree as fit_tree

__version__: str
