"""Shipped weights, published runs, and other people's published numbers."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent
RUNS = ROOT / "runs"
WEIGHTS = ROOT / "weights"
