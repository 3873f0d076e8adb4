"""The test of mean proportions, and the intervals that go with it. Every comparison and regression is a view of these.

Read them in this order. docs/inference.md has the same steps in words.

    sites       the counts, for many sites at once
    hypotheses  a model of the means, and a pair of them that a test compares
    weights     each row's weight, and what a mean proportion is
    log_odds    the other response, with its weights
    responses   a response, regressed on the null and the full model
    evidence    the sum of squares that is tested, and the sandwich of the residuals
    units       that sandwich, by rows or clusters, and its degrees of freedom
    dimensions  the effective numbers of categories and of contrasts
    mean_test   the F statistic and its p-value
    estimates   the interval of an estimate, from its error and that test
    permutation a p-value from relabelling the rows
    many_sites  those stages for many sites, with their dispersions moderated

An estimate's error is found in `_comparison/group_means.py` for groups, and in `_regression/inference/bands.py`.
"""
