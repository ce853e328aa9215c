"""The examples in docs/own-detector.md, and the links between pages."""

import re
import sys
from pathlib import Path

import torch
from PIL import Image

from tests.support import ROOT, network


def test_the_examples_for_your_own_detector_run(bench, files, fashion, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    torch.save(network("acet").state_dict(), "net.pt")
    Path("digits").mkdir()
    for index, image in enumerate(fashion["ood"]):
        Image.fromarray(image[..., 0]).save(f"digits/{index}.png")
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/own-detector.md").read_text("utf-8"), re.S):
        if language == "sh":
            assert "worst" in bench(text.removeprefix("bench")).stdout
        elif text.startswith("# "):
            Path(text.split()[1]).write_text(text)
        else:
            exec(text, {})
    assert len(list(Path("runs").rglob("run.json"))) == 7


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            assert not heading or f"# {heading.replace('-', ' ')}\n" in target.read_text("utf-8").lower(), (
                page,
                heading,
            )
