"""Formulas to design matrices. No other folder imports formulaic."""

from polya._regression.formula.random_terms import split_random
from polya._regression.formula.terms import Formula, checked_design, is_intercept, scope_of

__all__ = ["Formula", "checked_design", "is_intercept", "scope_of", "split_random"]
