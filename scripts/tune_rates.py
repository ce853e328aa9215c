"""Give every method the same tuning for `cifar10-lite`: two learning rates, a quarter of the schedule.

Only training images are used. Among the rates that reach 75% accuracy on the held-out ones, the highest worst-case
AUC wins. If none does, the highest accuracy wins.
"""

import sys
from pathlib import Path

import pandas as pd

from oodarena import evaluate, train
from oodarena.data.sources import load_images
from oodarena.detectors.methods import METHODS

RATES = (0.01, 0.04)
LEAST_ACCURACY = 75
HELD_OUT_ID, HELD_OUT_OUTLIERS = 5000, 256


def main(work: Path) -> None:
    images, outliers = load_images("cifar10-train", "ID"), load_images("tinyimagenet-train", "outliers")
    kept, held_out = images[HELD_OUT_ID:], images[:HELD_OUT_ID]
    data = {"id_train": (kept.levels(), kept.labels), "outliers": outliers[HELD_OUT_OUTLIERS:].levels()}
    schedule = {"epochs": 0.5, "id_only_epochs": 16}
    weights = {
        (method, rate): train(
            method, "cifar10-lite", out=work, label=f"{method}-{rate}", learning_rate=rate, **schedule, **data
        )
        for method in METHODS
        for rate in RATES
    }
    rows = []
    for (method, rate), path in weights.items():
        run = evaluate(
            checkpoint=path,
            id=(held_out.levels(), held_out.labels),
            ood={"held-out": outliers[:HELD_OUT_OUTLIERS].levels()},
            out=work / "runs" / path.stem,
            overwrite=True,
            force=True,
        )
        value = run.set_index(["ood_set", "attack", "metric"])["value"]
        accuracy, worst_auc = value["id", "clean", "acc"], value["mixed", "worst", "auc"]
        rows.append({"detector": method, "rate": rate, "acc": accuracy, "worst_auc": worst_auc})
    table = pd.DataFrame(rows)
    merit = (100 + table["worst_auc"]).where(table["acc"] >= LEAST_ACCURACY, table["acc"])
    table["chosen"] = merit == merit.groupby(table["detector"]).transform("max")
    table.round(2).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "checkpoints/tuning"))
