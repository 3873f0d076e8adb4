"""Posteriors of each row's own proportions."""
