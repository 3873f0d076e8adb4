"""Mixtures of Dirichlet-multinomials."""
