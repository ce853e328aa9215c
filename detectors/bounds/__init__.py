"""Proven bounds on a detector's outputs over a ball of images."""
