"""Measuring a detector: preflight, attacks, trust checks and the run folder."""
