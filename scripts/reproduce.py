"""Measure other authors' published figures through `bench run`, and exit 1 if one is missed.

Usage: python scripts/reproduce.py MODEL..., from acet, plain and densenet.
"""

import io
import subprocess
import sys

import pandas as pd
from other_authors import options_for

from oodarena import results

FIGURES = {
    "error": ("id", "acc", 0.15),
    "id-mmsp": ("id", "mmsp", 0.003),
    "ood-mmsp": ("mixed", "mmsp", 0.003),
    "auc": ("mixed", "auc", 0.15),
    "fpr95": ("mixed", "fpr95-id-positive", 0.3),
}
"""Each figure's set, metric and tolerance."""


def measured(model: str, published: pd.DataFrame) -> list[float]:
    options = options_for(model) | {"score": ",".join(published["score"].unique()), "attacks": "none", "format": "csv"}
    options["metrics"] = ",".join(metric for _, metric, _ in FIGURES.values())
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    output = subprocess.check_output([sys.executable, "-m", "oodarena", "run", "-n", "all", *flags])
    table = pd.read_csv(io.BytesIO(output)).query("attack == 'clean'")

    def value(score: str, figure: str) -> float:
        ood_set, metric, _ = FIGURES[figure]
        is_cell = table["label"].str.endswith(f"-{score}") & (table["ood_set"] == ood_set) & (table["metric"] == metric)
        found = float(table["value"][is_cell].item())
        return 100 - found if figure == "error" else found

    return list(map(value, published["score"], published["figure"]))


def main(*models: str) -> None:
    known = dict(iter(pd.read_csv(results.ROOT / "reproduction.csv").groupby("model")))
    table = pd.concat(known[model].assign(measured=measured(model, known[model])) for model in models)
    tolerances = [FIGURES[figure][2] for figure in table["figure"]]
    table["agrees"] = (table["measured"] - table["published"]).abs() <= tolerances
    print(table.drop(columns="source").round(3).to_markdown(index=False))
    sys.exit(0 if table["agrees"].all() else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
