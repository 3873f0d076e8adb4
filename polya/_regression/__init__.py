"""Proportions and overdispersion that depend on covariates."""
