"""Tallies to estimates: the likelihood, its maximum, the moments and the adjusted profile."""
