"""Checks of a fit, and what every statistical test shares."""
