"""Detectors: networks, scores, checkpoints and training."""
