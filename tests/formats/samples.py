"""The detectors and images behind the sample runs. Run under a release, this writes the samples of its format."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import oodarena

RANDOM = np.random.RandomState(0)
DATA = {
    "id": RANDOM.randint(128, 256, (24, 6, 6)).astype(np.uint8),
    "ood": {"dark": RANDOM.randint(0, 200, (4, 6, 6)).astype(np.uint8)},
    "eps": 0.1,
    "quiet": True,
}
WEIGHTS = torch.linspace(0.5, 1.5, 36)


def smooth(images):
    return -(images.flatten(1) @ WEIGHTS)


def hidden(images):
    return torch.from_numpy(-np.round(images.detach().numpy() * 16).sum((1, 2, 3)))


def write(folder):
    oodarena.evaluate(hidden, **DATA, attack_id=True, out=folder / "escalated")
    oodarena.evaluate(smooth, **DATA | {"eps": "0.05,0.1"}, attacks="pgd", out=folder / "curve")

    written = []

    def stop(path, target):
        written.append(target)
        if len(written) > 3:
            raise KeyboardInterrupt
        return replace(path, target)

    replace, Path.replace = Path.replace, stop
    with suppress(KeyboardInterrupt):
        oodarena.evaluate(smooth, **DATA, attacks="pgd,cw", out=folder / "stopped")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
