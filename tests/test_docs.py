"""The examples in docs/own-detector.md, and the links between pages."""

import re
import sys
from pathlib import Path

import torch
from PIL import Image

from tests.benchmark.loading.test_hubs import DINO, RESNET, on_the_hub, photographs
from tests.support import ROOT, network

PRETRAINED, THE_REST = (ROOT / "docs/own-detector.md").read_text("utf-8").split("## A checkpoint")


def examples(text):
    return re.findall(r"```(\w+)\n(.*?)```", text, re.S)


def test_the_examples_for_a_pretrained_model_run(bench):
    on_the_hub(RESNET), on_the_hub(DINO)
    for folder in ("known/palace", "known/monastery", "train/palace", "train/monastery"):
        photographs(f"photos/{folder}", 3)
    photographs("photos/other", 1, scene=1)
    printed = [bench(line.removeprefix("bench"), "--budget", 10, "--force").stdout for _, line in examples(PRETRAINED)]
    assert all("worst" in each for each in printed) and "False alarms" in printed[1]
    assert len(list(Path("runs").rglob("fooled.csv"))) == 2


def test_the_examples_for_your_own_detector_run(bench, files, fashion, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    torch.save(network("acet").state_dict(), "net.pt")
    Path("digits").mkdir()
    for index, image in enumerate(fashion["ood"]):
        Image.fromarray(image[..., 0]).save(f"digits/{index}.png")
    for language, text in examples(THE_REST):
        if language == "sh":
            assert "worst" in bench(text.removeprefix("bench")).stdout
        elif text.startswith("# "):
            Path(text.split()[1]).write_text(text)
        else:
            exec(text, {})
    assert len(list(Path("runs").rglob("run.json"))) == 8


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            assert not heading or f"# {heading.replace('-', ' ')}\n" in target.read_text("utf-8").lower(), (
                page,
                heading,
            )
