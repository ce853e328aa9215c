import os
import shlex

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from oodarena.cli.main import main
from oodarena.data.catalogue import EMBEDDED_FOLDER

os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def bench():
    """Run a command line in this process, and insist on its exit status."""

    def run(line, *more, status=0):
        result = CliRunner().invoke(main, [*shlex.split(line), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def refused(bench):
    """The message of a command line that must be refused as bad input."""

    def run(line, *more):
        result = bench(line, *more, status=2)
        assert not result.stdout
        return result.stderr[result.stderr.index("error: ") :]

    return run


@pytest.fixture(scope="session")
def fashion():
    """A little of the embedded suite: pairs of images and labels, and digits as OOD."""
    train, test, digits = (
        np.load(EMBEDDED_FOLDER / f"{name}.npz") for name in ("fashion-train", "fashion-test", "mnist-digits")
    )
    return {
        "train": (train["images"][:640], train["labels"][:640]),
        "id": (test["images"][:300], test["labels"][:300]),
        "ood": digits["images"][::20],
    }


@pytest.fixture
def files(fashion):
    """The same as files in the working folder, with the options that name them."""
    for name in ("train", "id"):
        np.savez(f"{name}.npz", images=fashion[name][0], labels=fashion[name][1])
    np.save("ood.npy", fashion["ood"])
    return "--id id.npz --ood digits=ood.npy --eps 0.1"
