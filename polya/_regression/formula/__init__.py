"""Formulas to design matrices. No other folder imports formulaic."""

from polya._regression.formula.random_terms import split_random
from polya._regression.formula.terms import Formula, is_intercept, scope_of

__all__ = ["Formula", "is_intercept", "scope_of", "split_random"]
