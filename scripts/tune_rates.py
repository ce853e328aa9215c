"""Give every method the same tuning for `cifar10-lite`: two learning rates, an eighth of the schedule.

Only training images are used. The rate with the higher sum of accuracy and worst-case AUC on the held-out ones wins.
"""

import sys
from pathlib import Path

import pandas as pd

from oodarena.data.sources import load_images
from oodarena.detectors.methods import METHODS
from oodarena.training import train

RATES = (0.01, 0.04)
HELD_OUT_ID, HELD_OUT_OUTLIERS = 5000, 256


def main(work: Path) -> None:
    images, outliers = load_images("cifar10-train", "ID"), load_images("tinyimagenet-train", "outliers")
    kept, held_out = images[HELD_OUT_ID:], images[:HELD_OUT_ID]
    data = {"id_train": (kept.levels(), kept.labels), "outliers": outliers[HELD_OUT_OUTLIERS:].levels()}
    schedule = {"epochs": 0.5, "id_only_epochs": 16, "precision": "reduced"}
    weights = {
        (method, rate): train(
            method, "cifar10-lite", out=work, label=f"{method}-{rate}", learning_rate=rate, **schedule, **data
        )
        for method in METHODS
        for rate in RATES
    }
    from oodarena import evaluate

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
        rows.append({"detector": method, "rate": rate, "acc": run.value("acc", "clean"), "worst_auc": run.value("auc")})
    table = pd.DataFrame(rows)
    total = table["acc"] + table["worst_auc"]
    table["chosen"] = total == total.groupby(table["detector"]).transform("max")
    table.round(2).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "checkpoints/tuning"))
