"""Runs on corrupted and compositional outliers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import oodarena
from oodarena.attacks.corruptions import ORIGINS
from oodarena.attacks.corruptions.applying import corrupted
from oodarena.base.files import file_digest
from tests.support import figure, measured, network, worst_scores


def test_corruption_finds_each_images_worst_without_gradients(fashion):
    def darkness(images):
        return torch.from_numpy(-images.numpy().mean((1, 2, 3)))

    run = measured(fashion, darkness, threat="corruption", eps=None, n=4, batch_size=3)
    group, clean = run.groups["digits"], torch.from_numpy(run.images("clean.npy", "digits", slice(None)))
    every = np.stack([darkness(corrupted(clean, group.hashes.tolist(), origin)) for origin in range(len(ORIGINS))])
    assert worst_scores(run) == pytest.approx(every.min(0))
    assert np.array_equal(group.column("worst")["origin"], every.argmin(0))
    assert (run.info.trust.verdict, group.column("worst")["gradients"].sum()) == ("trusted", 0)
    table = oodarena.compare(run.folder)
    assert figure(table, attack="corruption") == figure(table)
    assert oodarena.check(run.folder, floors={"auc": figure(table)}).passed.all()
    assert oodarena.verify(run.folder, detector=darkness).passed.all()


def test_compositional_is_never_above_either_part_and_is_ranked_apart(bench, files, fashion):
    ball, both = (measured(fashion, "atom", n=4, threat=threat) for threat in ("ball", "compositional"))
    corruption = measured(fashion, "atom", n=4, threat="corruption", eps=None)
    assert (worst_scores(both) <= np.minimum(worst_scores(ball), worst_scores(corruption))).all()
    assert (worst_scores(both) < worst_scores(ball)).any()
    assert [run.folder.name for run in (ball, both)] == ["atom", "atom-compositional"]
    assert "threat (ball against compositional" in " ".join(bench("compare runs").stdout.split())
    assert not oodarena.check(both.folder, against=ball.folder).passed.all()
    assert oodarena.verify("runs").passed.all()

    arrays = dict(np.load(scores := both.folder / "scores.npz"))
    np.savez(scores, **{key: 0 * values if key.endswith("origin") else values for key, values in arrays.items()})
    record = json.loads((path := Path(both.folder, "run.json")).read_text())
    path.write_text(json.dumps(record | {"files": record["files"] | {"scores.npz": file_digest(scores)}}))
    assert "digits/radius" in set(oodarena.verify(both.folder).query("not passed").cell)


def test_hidden_gradients_are_found_around_corruptions_too(fashion):
    model = network("oe")

    def rounded(images):
        return -model((images * 255).round() / 255).log_softmax(1).amax(1)

    ball, both = (measured(fashion, rounded, n=4, threat=threat) for threat in ("ball", "compositional"))
    assert both.info.trust.escalations
    assert figure(oodarena.compare(both.folder)) <= figure(oodarena.compare(ball.folder))
    assert oodarena.verify(both.folder, detector=rounded).passed.all()


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("corruption --eps 0.1", "--eps does not go with"),
        ("corruption --attacks pgd", "--attacks does not go with"),
        ("compositional --certify", "--certify does not go with"),
        ("compositional --eps 0.1,0.2", "takes one --eps"),
        ("corrupt", "Did you mean corruption"),
    ],
)
def test_options_that_a_threat_has_no_use_for(refused, options, wanted):
    assert wanted in refused(f"run --detector oe --threat {options}")
