"""Shipped weights, published runs, and other people's published numbers."""

from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent
RUNS = ROOT / "runs"
WEIGHTS = ROOT / "weights"

VARIANTS: dict[str, dict[str, Any]] = {
    "": {},
    "-corruption": {"threat": "corruption"},
    "-compositional": {"threat": "compositional", "attacks": "fast"},
    "-attack-id": {"attack_id": True, "attacks": "fast"},
}
"""Each detector's published runs: what follows its name in the folder's, and the options beside the suite's own."""
