"""`bench run` from end to end: its figures, its options and its preflight."""

import io
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import oodarena
from oodarena import InputError
from oodarena.attacks import paper
from oodarena.detectors.methods import METHODS
from tests.support import figure, measured, network, pixels, random_images, shipped, worst_scores


def test_the_main_job(bench):
    shown = bench("run --detector diting -n 4")
    assert shown.stderr.index("accuracy") < shown.stderr.index("Plan: 12 OOD images")
    assert "at least N% of clean ID images" in " ".join(shown.stdout.split())
    assert max(map(len, shown.stdout.splitlines())) <= 100

    table = pd.read_csv(io.StringIO(bench("compare --format csv").stdout))
    assert (
        " ".join(table)
        == "detector label source trusted suite norm eps ood_set attack metric value ci_low ci_high n threat"
    )
    assert dict(zip(table.detector, table.source, strict=True)) == {
        **dict.fromkeys(METHODS, "published"),
        "ours": "run",
    }
    cells = table.query("metric in ['auc', 'tpr80', 'tpr95']").pivot(
        index=["detector", "ood_set", "metric"], columns="attack", values="value"
    )
    assert {"clean", "race", "pgd", "cw", "apgd", "acw", "apgd-t", "acw-t", "worst"} <= set(cells)
    floors = cells.pop("certified").dropna()
    assert len(floors) and (floors <= cells["worst"][floors.index]).all()
    assert (cells["worst"] == cells.min(axis=1)).all()
    assert (cells["clean"] == cells.max(axis=1)).all()


def test_clean_figures_equal_a_plain_forward_pass(fashion):
    table = oodarena.evaluate("ours", id=fashion["id"], ood=fashion["ood"], n="all", attacks="none")
    ids, oods = (
        network("ours")(pixels(images)).detach().double().softmax(1)[:, :10]
        for images in (fashion["id"][0], fashion["ood"])
    )
    msp = torch.cat([ids, oods]).amax(1)
    assert figure(table, attack="clean") == pytest.approx(100 * roc_auc_score(np.arange(len(msp)) >= 300, -msp))
    assert figure(table, "mmsp", "clean") == pytest.approx(float(oods.amax(1).mean()), abs=1e-6)
    assert figure(table, "acc", "clean", "id") == pytest.approx(
        100 * (ids.argmax(1).numpy() == fashion["id"][1]).mean()
    )
    assert figure(table, "threshold95", "clean", "id") == pytest.approx(float(ids.amax(1).sort().values[15]), abs=1e-5)


def test_no_radius_gives_exactly_the_clean_scores(fashion):
    group = measured(fashion, "acet", eps=0, attacks="standard").pooled("mixed")
    assert len(group.columns) == 8
    assert all(np.array_equal(column["score"], group.columns["clean"]["score"]) for column in group.columns.values())


def test_the_worst_image_is_chosen_by_the_reported_score(fashion):
    def msp_and_reject(score):
        run = measured(fashion, "ssl", score=score, attacks="race,pgd,cw")
        logits = network("ssl")(torch.from_numpy(run.images("adversarial.npy", "digits", slice(None)))).detach()
        real, reject = logits.double().softmax(1).split([10, 5], 1)
        return worst_scores(run), -real.amax(1).logit().numpy(), reject.sum(1).logit().numpy()

    (stored_msp, *by_msp), (stored_reject, *by_reject) = msp_and_reject("msp"), msp_and_reject("reject")
    assert stored_msp == pytest.approx(by_msp[0], abs=1e-3)
    assert stored_reject == pytest.approx(by_reject[1], abs=1e-3)
    assert by_msp[0].mean() < by_reject[0].mean()
    assert by_reject[1].mean() < by_msp[1].mean()


def test_an_attack_that_leaves_its_radius_is_caught(fashion, monkeypatch):
    honest = paper.pgd_attack
    monkeypatch.setattr(
        paper, "pgd_attack", lambda search: honest(replace(search, threat=replace(search.threat, eps=0.11)))
    )
    with pytest.raises(RuntimeError, match="outside its radius"):
        measured(fashion, "acet", attacks="pgd")


@pytest.mark.parametrize(("norm", "radii"), [("linf", "0.1,0,0.099,0.03"), ("l2", "0.5,1,1.01")])
def test_a_curve_never_rises(bench, files, norm, radii):
    line = f"run --detector acet {files.removesuffix('0.1')}{radii} --norm {norm} -n 8 --attacks pgd"
    assert "robustness curve" in bench(line).stdout
    curve = oodarena.compare("runs").query("metric == 'auc' and attack == 'worst' and ood_set == 'mixed'")
    assert len(curve) == len(radii.split(","))
    assert curve.sort_values("eps")["value"].is_monotonic_decreasing
    bench("verify runs")


def test_attacks_on_id_images_are_reported_apart(bench, files):
    line = f"run --detector ours {files} -n 8"
    before = figure(bench(line, "--format", "csv").stdout)
    assert "rejects attacked ID images by design" in bench(line, "--attack-id", "--robust-accuracy").stdout
    table = oodarena.compare("runs")
    assert figure(table) == pytest.approx(before)
    assert figure(table, attack="both-attacked") < figure(table, attack="id-attacked") < figure(table, attack="clean")
    assert figure(table, "acc", "autoattack", "id") < figure(table, "acc", "clean", "id")
    bench("verify runs")


def test_a_search_in_reduced_precision_reports_float32_scores(fashion):
    run = measured(fashion, "acet", precision="reduced", score="max-logit", attacks="pgd", n=4)
    again = -network("acet")(torch.from_numpy(run.images("adversarial.npy", "digits", slice(None)))).amax(1)
    assert worst_scores(run) == pytest.approx(again.detach().numpy(), abs=1e-5)


def test_the_environment_and_the_global_generator_are_left_alone(fashion, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    state = torch.get_rng_state()
    measured(fashion, "ours", n=4)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3,1"
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("run --detector our", "choose from plain, oe, ssl, acet, atom, in-out, ours"),
        ("run --detector ours --attacks pdg", "choose from standard, paper, fast, none, race, pgd"),
        ("run --detector ours --suite mnist", "choose from fashion, cifar10-lite"),
        ("run --detector ours --score enrgy", "choose from msp, reject"),
        ("run --detector ours --score energy:t=1", "choose from temperature"),
        ("run --detector ours --eps 8", "did you mean 8/255"),
        ("run --detector ours --eps -0.5", "0 or more"),
        ("run --detector ours --eps nan", "finite"),
        ("run --detector ours --norm l1", "choose from linf, l2"),
        ("run --detector ours --norm l2", "give --eps"),
        ("run --detector ours -n 0", "above 0"),
        ("run --detector ours --budget 3", "from 10"),
        ("run --detector ours --device tpu9", "cannot use the device"),
        ("run --detector ours --metrics auroc", "choose from acc, auc"),
        ("run --detecter ours", "Choose from --detector"),
        ("run", "name what to evaluate"),
        ("rnu", "Choose from run, compare"),
        ("compare --format xlsx", "choose from text, markdown, latex"),
        ("compare nowhere", "not a run folder"),
        ("train --detector ours --preset huge", "choose from small, paper"),
        ("train --detector ours --epochs 0", "above 0"),
    ],
)
def test_a_wrong_name_or_option_gets_one_clear_line(refused, line, wanted):
    (message,) = refused(line).splitlines()
    assert wanted in message


def test_a_reversed_score_is_stopped_and_never_flipped(fashion):
    model = network("acet")
    with pytest.raises(InputError, match=r"looks reversed.*negate it.*--force"):
        measured(fashion, lambda images: model(images).amax(1))
    run = measured(fashion, lambda images: model(images).amax(1), force=True, attacks="none")
    assert np.median(worst_scores(run)) < np.median(run.id_scores)


def test_overlap_stops_the_run_and_one_shared_image_is_counted(bench, refused, files, fashion):
    assert "overlap: 300 of the 300" in refused("run --detector ours --id id.npz --ood same=id.npz")
    np.save("ood.npy", np.concatenate([fashion["ood"], fashion["id"][0][:1]]))
    assert "digits shares 1 image(s) with the ID set" in bench(f"run --detector ours {files} --attacks none").stdout


def test_a_wrong_normalisation_or_class_count_stops_before_any_attack(refused, files):
    torch.save(network("ours").state_dict(), "bare.pt")
    line = f"run {files} --arch tiny --checkpoint bare.pt"
    assert "near chance" in refused(line, "--classes", 10, "--normalize", "9:0.01")
    assert "14 outputs and the ID data 10 classes" in refused(line)
    assert "wrong class count" in refused(line, "--classes", 5)


@pytest.mark.parametrize(
    ("detector", "wanted"),
    [
        (lambda images: (images.mean((1, 2, 3)) - 0.3).log(), "NaN"),
        (lambda images: images.mean() - images.mean((1, 2, 3)), "batch mates"),
        (lambda images: images.mean((2, 3)).repeat(1, 2), "one score for each"),
    ],
)
def test_detectors_that_cannot_be_measured(fashion, detector, wanted):
    with pytest.raises(InputError, match=wanted):
        measured(fashion, detector, force=True)


def test_large_images_and_many_classes():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 16, 16), torch.nn.Flatten(), torch.nn.Linear(784, 1000))
    images = random_images(10, shape=(3, 224, 224))
    table = oodarena.evaluate(model=model, id=images[:8], ood=images[8:], force=True, budget=20)
    assert figure(table, "mmsp") > figure(table, "mmsp", "clean")


def test_a_model_that_runs_out_of_memory_above_four_images(fashion):
    model = network("acet")

    def cramped(module, inputs):
        if len(inputs[0]) > 4:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(cramped)
    found, roomy = measured(fashion, model=model, n=5), measured(fashion, checkpoint=shipped("acet"), n=5)
    assert worst_scores(found) == pytest.approx(worst_scores(roomy), abs=0.05)
