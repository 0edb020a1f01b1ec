"""Interpret a column as measurements, covariates, IDs or times."""
