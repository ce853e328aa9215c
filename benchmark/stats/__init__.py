"""Metrics, intervals and paired tests, on NumPy."""
