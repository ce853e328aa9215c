"""Kill `run`, `train` and `sweep` at 75 random moments of their work, and compare each result with an unbroken one."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

from oodarena.loading.weights import load_weights
from oodarena.store.formats import read_info

KILLS_EACH = 25
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
SWEEP = """
detector = ["oe", "acet"]
eps = [0.05, 0.1]
attacks = "fast"
n = 16
force = true

[train]
outliers = "smooth-noise"
epochs = 0.5
outlier-attack-steps = 1
"""


def run_result(folder: Path) -> object:
    return {path.parent.name: read_info(path.parent).files for path in folder.rglob("run.json")}


def training_result(folder: Path) -> object:
    return {name: tensor.tolist() for name, tensor in load_weights(folder / "atom.safetensors")[0].items()}


def survives(line: str, result: Callable[[Path], object], longest_life: float) -> bool:
    def start(folder: Path) -> subprocess.Popen[bytes]:
        folder.mkdir(exist_ok=True)
        (folder / "sweep.toml").write_text(SWEEP)
        arguments = [sys.executable, "-m", "oodarena", *line.split()]
        return subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

    name, chance = line.split()[0], random.Random(0)
    start(unbroken := Path(name)).communicate()
    kills, same = 0, list[bool]()
    while kills < KILLS_EACH:
        folder, status = Path(f"{name}-{len(same)}"), None
        while status != 0:
            process = start(folder)
            if kills < KILLS_EACH:
                process.stderr.read(1)  # The first message comes once the imports are done.
                time.sleep(chance.uniform(0, longest_life))
                process.send_signal(chance.choice(SIGNALS))
            messages, status = process.communicate()[1].decode(), process.returncode
            if "Traceback" in messages or status in (1, 2):
                sys.exit(messages)
            kills += status != 0
        same.append(result(folder) == result(unbroken))
    print(f"{name}: {kills} kills; {sum(same)} of {len(same)} jobs ended bit for bit like the unbroken one.")
    return all(same)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would hand down an ignored one.
    with tempfile.TemporaryDirectory() as work, chdir(work):
        outcomes = [
            survives("run --detector ours --attacks race,pgd,cw -n 64 --batch-size 16 --out run", run_result, 1),
            survives("sweep sweep.toml", run_result, 6),
            survives(
                "train --detector atom --outliers smooth-noise --epochs 3 --id-only-epochs 1 "
                "--batch-size 256 --outlier-attack-steps 1 --out .",
                training_result,
                5,
            ),
        ]
    sys.exit(0 if all(outcomes) else 1)
