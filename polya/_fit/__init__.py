"""`fit` and `fit_by`, with their results."""
