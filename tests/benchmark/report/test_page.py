"""The HTML leaderboard, in a real browser with no network."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from oodarena.store.formats import read_run
from oodarena.store.record import Trust
from tests.benchmark.report.made_up import aucs, compared, run_with_sets

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
SCRIPT = "<script>alert(1)</script>"
ABOUT = {"network": "wrn-40-4", "parameters": 8949210, "training data": "cats & dogs", "paper": "Doe <i>2031"}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-sandbox"])


@pytest.fixture
def opened(browser):
    pages, events = [], []

    def open_page(html, width=1300):
        Path("report.html").write_text(html, "utf-8")
        pages.append(browser.new_page(offline=True, viewport={"width": width, "height": 700}))
        for kind in ("pageerror", "dialog", "requestfailed"):
            pages[-1].on(kind, lambda event: events.append(event))
        pages[-1].goto(Path("report.html").absolute().as_uri())
        return pages[-1]

    yield open_page
    for page in pages:
        page.close()
    assert not events


@pytest.fixture(scope="module")
def leader():
    return run_with_sets("leader", 2, slack=1, about=ABOUT)


@pytest.fixture(scope="module")
def html(leader):
    rest = [run_with_sets(SCRIPT, 0), run_with_sets("twin", 0), run_with_sets("last " * 12, -2)]
    masked = run_with_sets("masked", 5, trust=Trust("untrusted", unresolved=["zero gradients"]))
    elsewhere = run_with_sets("leader", 0, suite="birds", sets={"fish": (20, 0)})
    return compared([masked, *rest, leader, elsewhere]).render("html")


def rows_of(table):
    header = table.locator("thead th").all_inner_texts()
    rows = table.locator("tbody tr:visible").all()
    return [dict(zip(header, row.locator("td").all_inner_texts(), strict=True)) for row in rows]


def test_ranks_groups_and_facts(opened, html, leader):
    rows = rows_of(opened(html).locator(".ranking").first)
    assert [(row["Rank"], row["Detector"][:6]) for row in rows] == [
        ("1", "leader"), ("2=", "<scrip"), ("2=", "twin"), ("4", "last l"), ("-", "masked"),
    ]  # fmt: skip
    first, worst = rows[0], aucs(leader)
    assert first["Near OOD"] == f"{worst['near-a']:.1f}"
    assert first["Far OOD"] == f"{(worst['far-b'] + worst['far-c']) / 2:.1f}"
    assert first["Floor"] == f"{np.average(list(aucs(leader, 'certified').values()), weights=[40, 160, 80]):.1f}"
    assert [first[key.capitalize()] for key in ABOUT] == ["wrn-40-4", "8,949,210", "cats & dogs", "Doe <i>2031"]
    assert (rows[1]["Detector"], rows[1]["Floor"], rows[-1]["Trust"]) == (SCRIPT, "-", "untrusted")


def test_sorting_and_filtering(opened, html):
    page = opened(html)
    board = page.locator(".ranking").first
    for first in ("-", "4"):
        board.get_by_role("button", name="Worst AUC").click()
        assert rows_of(board)[0]["Rank"] == first
    page.get_by_role("searchbox").fill("WRN, twin")
    assert {(row["Rank"], row["Detector"]) for row in rows_of(board)} == {("1", "leader"), ("2=", "twin")}
    assert set(page.locator("#board-1 td.name:visible").all_inner_texts()) == {"leader", "twin"}
    assert page.locator("#board-2 .nothing").is_visible()
    page.get_by_role("searchbox").fill("")
    assert len(rows_of(board)) == 5


def test_a_phone_shows_the_headline_and_reaches_every_suite(opened, html):
    page = opened(html, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    headline = page.locator(".ranking tbody td:nth-child(3)").first.bounding_box()
    assert headline["x"] + headline["width"] <= 360
    page.locator(".ranking td:last-child").first.scroll_into_view_if_needed()
    assert 0 <= page.locator(".ranking td.name").first.bounding_box()["x"] < 30
    page.get_by_role("link", name="birds").click()
    bar, heading = page.locator("nav").bounding_box(), page.locator("#board-2 h2").bounding_box()
    assert bar["y"] == 0 and bar["height"] <= heading["y"] < 200


def test_the_gallery_names_the_worst_files_first(opened, bench, files):
    bench(f"run {files} -n 12 --detector oe --attacks pgd --out run")
    run = read_run(Path("run"))
    group = replace(run.groups["digits"], names=np.array([f"<b>{row}.png" for row in range(12)]))
    page = opened(compared([replace(run, groups=run.groups | {"digits": group})]).render("html"))
    scores = group.column("worst")["score"]
    assert page.locator(".gallery figcaption > b").all_inner_texts() == list(group.names[scores.argsort()[:6]])
    accepted = [row for row in scores.argsort() if scores[row] <= np.sort(run.id_scores)[284]]
    assert accepted
    assert page.locator("[data-row] details td.name").all_text_contents() == list(group.names[accepted])
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.locator(".gallery img").first.screenshot(path="first.png")
    shown = np.asarray(Image.open("first.png").convert("L").resize((28, 28), Image.Resampling.BOX)) / 255
    stored = run.images("clean.npy", "digits", slice(None))[:, 0]
    assert np.abs(stored - shown).mean((1, 2)).argmin() == scores.argmin()
