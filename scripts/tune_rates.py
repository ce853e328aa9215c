"""Give the methods that share a recipe the same tuning for `cifar10-lite`: two learning rates, in a short rehearsal.

Only training images are used. The rate with the higher sum of accuracy and worst-case AUC on the held-out ones wins.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from oodarena import evaluate, train
from oodarena.data.sources import load_images
from oodarena.training.recipe import TUNED_RATES

RATES = (0.01, 0.03)
HELD_OUT_ID, HELD_OUT_OUTLIERS = 5000, 256
REHEARSAL: dict[str, Any] = {
    "epochs": 1,
    "id_only_epochs": 3,
    "id_attack_steps": 2,
    "outlier_attack_steps": 2,
    "attack_step": "5/255",
}


def rehearsals(work: Path) -> Iterator[dict[str, Any]]:
    images, outliers = load_images("cifar10-train", "ID"), load_images("tinyimagenet-train", "outliers")
    kept, held_out = images[HELD_OUT_ID:], images[:HELD_OUT_ID]
    data = {"id_train": (kept.levels(), kept.labels), "outliers": outliers[HELD_OUT_OUTLIERS:].levels()}
    for method, rate in product(TUNED_RATES["small", "cifar10-lite"], RATES):
        label = f"{method}-{rate}"
        run = evaluate(
            checkpoint=train(method, "cifar10-lite", out=work, label=label, learning_rate=rate, **REHEARSAL, **data),
            id=(held_out.levels(), held_out.labels),
            ood={"held-out": outliers[:HELD_OUT_OUTLIERS].levels()},
            attacks="fast",
            out=work / "runs" / label,
            force=True,
        )
        value = run.set_index(["ood_set", "attack", "metric"])["value"]
        accuracy, worst_auc = value["id", "clean", "acc"], value["mixed", "worst", "auc"]
        yield {"detector": method, "rate": rate, "acc": accuracy, "worst_auc": worst_auc}


def main(work: Path) -> None:
    table = pd.DataFrame(rehearsals(work))
    merit = table["acc"] + table["worst_auc"]
    table["chosen"] = merit == merit.groupby(table["detector"]).transform("max")
    table.round(2).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "checkpoints/tuning"))
