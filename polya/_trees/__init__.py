"""Dirichlet trees: the law, the choice of a tree, and `fit_tree`."""
