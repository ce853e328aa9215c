"""Other authors' checkpoints, as options of `oodarena.evaluate`. docs/reproduction.md says where to get them."""

import os
from pathlib import Path
from typing import Any


def models_folder() -> Path:
    return Path(os.environ.get("BENCH_MODELS", "models")).absolute()


def options_for(model: str) -> dict[str, Any]:
    if model == "densenet":
        return {
            "checkpoint": models_folder() / "densenet-cifar10.pth.tar",
            "arch": "densenet-100",
            "normalize": "0.4914,0.4822,0.4465:0.2023,0.1994,0.2010",
            "id": "cifar10-test",
            "id_train": "cifar10-train",
            "ood": "isun-test",
        }
    return {"model": f"{models_folder() / 'hein.py'}:{model}_cifar100", "id": "cifar100-test", "ood": "cifar10-test"}
