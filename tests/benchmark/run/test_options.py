"""Attacks from users, 8-bit images, deployed thresholds, time limits, bounds, and the worst MSP."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import oodarena
from oodarena import InputError
from oodarena.attacks.objective import Meter
from oodarena.base.errors import OurFault
from oodarena.base.radius import format_radius, parse_fraction
from oodarena.run import clock
from oodarena.run.certification import Certification
from oodarena.run.request import Request
from oodarena.store.formats import read_run
from tests.support import figure, measured, network, worst_scores

FGSM = """import torch

def fgsm(search, share=1.0):
    images = search.images.requires_grad_()
    (gradient,) = torch.autograd.grad(search.score(images).sum(), images)
    return (images - share * search.threat.eps * gradient.sign()).clamp(0, 1)
"""


def stored(run, file="adversarial.npy"):
    return run.images(file, "digits", slice(None))


def darkness(images):
    return -images.mean((1, 2, 3))


@pytest.fixture
def mine(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("mine.py").write_text(FGSM)


def test_a_plug_in_attack_reaches_the_closed_form(fashion, mine):
    run = measured(fashion, darkness, attacks="mine.py:fgsm,mine.py:fgsm:share=0.5", n=4)
    columns, clean = run.groups["digits"].columns, stored(run, "clean.npy")
    for name, step in {"fgsm": 0.1, "fgsm-share=0.5": 0.05}.items():
        assert columns[name]["score"] == pytest.approx(-(clean + step).clip(0, 1).mean((1, 2, 3)))
        assert columns[name]["gradients"].tolist() == [1] * 4


def test_an_edited_attack_never_gets_its_old_result(fashion, mine):
    before = measured(fashion, darkness, attacks="mine.py:fgsm", n=4)
    Path("mine.py").write_text(FGSM.replace("1.0", "0.5"))
    after = measured(fashion, darkness, attacks="mine.py:fgsm", n=4)
    assert (worst_scores(after) > worst_scores(before)).all()

    def brighter(search, by):
        return (search.images + by).clamp(0, 1)

    weak, strong = (measured(fashion, darkness, attacks=[partial(brighter, by=by)], n=4) for by in (0.01, 0.1))
    assert (worst_scores(weak) > worst_scores(strong)).all()


@pytest.mark.parametrize(
    ("attack", "wanted"),
    [
        ("mine.py:fgsm:share=2", "outside its radius"),
        ("mine.py:fgsm:shore=2", "Did you mean share"),
        ("mine.py:fgsm:share=x", r'mine.py", line 6'),
        (lambda search: search.images[:1], r"returned a tensor of \[1, 1, 28, 28\]"),
        (lambda search: search.images * torch.nan, "outside"),
        (lambda search: search.images.add_(0.5).clamp_(0, 1), "outside its radius"),
    ],
)
def test_the_referee_checks_a_plug_in_attack(fashion, mine, attack, wanted):
    with pytest.raises(InputError, match=wanted):
        measured(fashion, darkness, attacks=[attack], n=4)


def test_images_from_elsewhere_challenge_a_run(bench, refused, files):
    bench(f"run --detector acet {files} -n 8 --out strong")
    strong = read_run(Path("strong"))
    clean, found = stored(strong, "clean.npy"), stored(strong)
    as_bytes = np.rint(255 * clean).astype(np.uint8).transpose(0, 2, 3, 1)
    np.savez("theirs.npz", clean=as_bytes[[5, 1, 1]], adversarial=np.stack([found[5], clean[1], found[1]]))
    bench(line := f"run --detector acet {files} -n 8 --attacks pgd --out weak")
    expected = worst_scores(read_run(Path("weak")))
    assert (expected[[1, 5]] > worst_scores(strong)[[1, 5]]).all()
    expected[[1, 5]] = worst_scores(strong)[[1, 5]]
    assert "reviewer" in bench(f"{line} --adversarial reviewer=theirs.npz").stdout
    assert worst_scores(read_run(Path("weak"))) == pytest.approx(expected, abs=1e-4)
    bench("verify weak")

    line = f"run --detector acet {files} -n 8 --attacks none --adversarial bad.npz"
    np.savez("bad.npz", clean=np.concatenate([clean[:3], 1 - clean[3:]]), adversarial=found)
    assert "5 of its 8 clean images match no OOD image" in refused(line)
    np.savez("bad.npz", clean=clean, adversarial=np.concatenate([found[:6], (clean[6:] + 0.2).clip(0, 1)]))
    assert "2 of its 8 images lie outside" in refused(line)
    assert "4 of its 8 clean images are not in the sample" in refused(line, "-n", 4)
    np.savez("bad.npz", x=clean)
    assert "needs `clean` and `adversarial`" in refused(line)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.03), ("l2", 0.1)])
def test_quantized_images_keep_their_scores_as_png(fashion, norm, eps):
    options = {"norm": norm, "eps": eps, "n": 6, "score": "max-logit"}
    run, model = measured(fashion, "acet", quantize=True, **options), network("acet")

    def score(images):
        return -model(torch.from_numpy(images)).amax(1).detach().numpy()

    for index, image in enumerate(stored(run)):
        Image.fromarray(np.rint(255 * image[0]).astype(np.uint8)).save(f"{index}.png")
    again = np.stack([np.asarray(Image.open(f"{index}.png"), np.float32)[None] / 255 for index in range(6)])
    assert score(again) == pytest.approx(worst_scores(run), abs=1e-4)
    assert oodarena.verify(run.folder).passed.all()

    clean = stored(run, "clean.npy")
    cut_afterwards = clean + np.trunc(255 * (stored(measured(fashion, "acet", **options)) - clean)) / 255
    assert worst_scores(run).mean() <= score(cut_afterwards).mean() + 1e-3
    assert run.info.trust.verdict == "trusted"


def test_quantize_refuses_what_it_cannot_mean(fashion):
    with pytest.raises(InputError, match="least radius is 1/255"):
        measured(fashion, "acet", quantize=True, eps="0.5/255")
    with pytest.raises(InputError, match="needs 8-bit images"):
        measured(fashion, "acet", quantize=True, ood={"fine": fashion["ood"] / 256})


def test_a_deployed_threshold(fashion):
    run = measured(fashion, "acet", attacks="pgd", threshold=0.3)
    msp = network("acet")(torch.from_numpy(stored(run))).softmax(1).amax(1)
    assert figure(oodarena.compare(run.folder, metrics="tpr"), "tpr") == pytest.approx(
        100 * float((msp < 0.3).float().mean())
    )
    assert measured(fashion, "acet", attacks="pgd", threshold=0.6).info.lineage == run.info.lineage
    assert figure(oodarena.compare(run.folder, metrics="tpr"), "tpr") == pytest.approx(
        100 * float((msp < 0.6).float().mean())
    )


@pytest.fixture
def gradient_clock(monkeypatch):
    """A clock on which each gradient takes a second, and nothing else takes any time."""
    now, count = [1.0], Meter.count

    def timed(meter, gradients, *more):
        now[0] += gradients
        count(meter, gradients, *more)

    monkeypatch.setattr(Meter, "count", timed)
    monkeypatch.setattr(clock.time, "monotonic", lambda: now[0])
    return now


def test_a_time_limit_gives_the_largest_nested_sample(fashion, gradient_clock):
    run = measured(fashion, darkness, attacks="pgd", n=None, time_limit="20m")
    assert 0.85 * 1200 <= gradient_clock[0] <= 1.15 * 1200
    n = len(worst_scores(run))
    assert np.array_equal(worst_scores(run), worst_scores(measured(fashion, darkness, attacks="pgd", n=n, out="plain")))
    assert not (run.folder / "unfinished").exists()
    assert len(worst_scores(measured(fashion, darkness, attacks="pgd", n=None, time_limit="20m"))) > 1.5 * n
    with pytest.raises(InputError, match="too short"):
        measured(fashion, darkness, attacks="apgd", time_limit=500)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("10m", 600), ("1h 30min", 5400), (2.5, 2.5), ("45 S", 45)])
def test_times_as_typed(text, seconds):
    assert Request("ours", time_limit=text).seconds == seconds


@pytest.mark.parametrize("text", ["soon", "10d", "-5", "1:30", "0", "1 2"])
def test_times_that_are_none(text):
    with pytest.raises(InputError, match="--time-limit"):
        Request("ours", time_limit=text)


@pytest.mark.parametrize("text", ["0.25/255", "8/255", "0.1", "0.031", "1.5/255", "0.00001", "0.123456"])
def test_a_radius_is_printed_as_typed(text):
    assert parse_fraction(format_radius(parse_fraction(text))) == parse_fraction(text)
    assert ("/" in format_radius(parse_fraction(text))) == ("/" in text)


def test_several_detectors_get_a_run_each(bench, refused, files):
    bench(f"run --detector acet,atom {files} -n 2 --attacks pgd")
    assert sorted(path.parent.name for path in Path("runs").rglob("run.json")) == ["acet", "atom"]
    assert "several detectors" in refused(f"run --detector acet,atom {files} --out one")


def test_the_worst_msp_has_its_own_search_and_evidence(fashion):
    by_msp, by_energy = (measured(fashion, "acet", score=score, n=8) for score in ("msp", "energy"))
    highest = by_energy.groups["digits"].column("worst")["msp"]
    assert highest.mean() >= by_msp.groups["digits"].column("worst")["msp"].mean() - 0.02
    confident = network("acet")(torch.from_numpy(stored(by_energy, "confident.npy"))).softmax(1)[:, :10].amax(1)
    assert highest == pytest.approx(confident.detach().numpy(), abs=1e-4)
    assert oodarena.verify(by_energy.folder).set_index("cell").loc["digits/worst msp", ["passed", "checked"]].all()


def test_inference_mode_changes_no_figure(fashion):
    model = network("acet")
    outside = measured(fashion, model=model, attacks="pgd", n=4, out="outside")
    with torch.inference_mode():
        for index, given in enumerate(({"model": model}, {"model": network("acet")}, {"detector": "acet"})):
            inside = measured(fashion, **given, attacks="pgd", n=4, out=f"inside{index}")
            assert worst_scores(inside) == pytest.approx(worst_scores(outside), abs=1e-4)


def test_bounds_are_stored_apart_gated_and_verified(fashion):
    plain = measured(fashion, darkness, attacks="pgd", n=8, attack_id=True, out="run")
    run = measured(fashion, darkness, attacks="pgd", n=8, attack_id=True, certify=True, out="run")
    assert np.array_equal(worst_scores(run), worst_scores(plain))
    exact = -(stored(run, "clean.npy") + 0.1).clip(0, 1).mean((1, 2, 3))
    assert run.groups["digits"].bounds["score"] == pytest.approx(exact, abs=1e-3)
    floor = figure(oodarena.compare("run"), attack="certified")
    for margin in (-1, 1):
        assert oodarena.check("run", floors={"certified/auc": floor + margin}).passed.all() == (margin < 0)
    outcomes = oodarena.verify("run", detector=darkness, id=fashion["id"]).set_index("cell")
    assert outcomes.passed.all()
    assert outcomes.checked[["digits/certified", "attacked-id/certified"]].all()


def test_a_score_beyond_its_bound_stops_the_run(fashion, monkeypatch):
    honest = Certification.bounds
    monkeypatch.setattr(Certification, "bounds", lambda *args: {"score": honest(*args)["score"] + 0.01})
    with pytest.raises(OurFault, match=r"beyond their certified bounds.*fault in oodarena"):
        measured(fashion, darkness, attacks="pgd", n=4, certify=True)
    assert not list(Path().rglob("run.json"))
