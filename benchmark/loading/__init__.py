"""Checkpoints, hubs and users' code."""
