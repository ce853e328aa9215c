"""Which runs make a row, what it is called, and how rows are ranked."""

import numpy as np
import pytest

import oodarena
from oodarena.report.board import make_boards
from oodarena.report.columns import AUC
from oodarena.report.ranking import ranking
from oodarena.stats.figures import Cell
from oodarena.store.record import Trust
from tests.benchmark.report.made_up import compared
from tests.support import figure, network, normal_run

HEADLINE = Cell("mixed", "worst", AUC)


def labels(runs, **options):
    (board,) = compared(runs, **options).boards()
    return [entry.label for entry in board.entries]


@pytest.mark.parametrize(
    ("given", "rows"),
    [
        (["vit-s16", "vit-s32"], None),
        (["net_seed0", "net_seed1"], None),
        (["a-seed0-large", "a-seed1-large"], None),
        (["a-seed0", "b-seed1"], None),
        (["a-seed0", "a-seed1", "a"], ["a (2 seeds)", "a"]),
        (["a-seed0-msp", "a-seed1-msp"], ["a-msp (2 seeds)"]),
    ],
)
def test_labels_fold_only_if_they_end_in_a_seed(given, rows):
    found = labels([normal_run(label, 1, seed=index) for index, label in enumerate(given)])
    assert [label.replace(" (a-seed0)", "").replace(" (a)", "") for label in found] == (rows or given)


def test_cards_decide_before_labels():
    runs = [
        normal_run(label, 1, folder=f"runs/{family}/{label}", family=family, fingerprints={"weights": family + label})
        for family in ("short", "long")
        for label in ("ours", "ours-seed1")
    ]
    assert labels(runs) == ["ours (short/ours) (2 seeds)", "ours (long/ours) (2 seeds)"]
    assert "cards differ in more than the seed" in " ".join(
        compared([normal_run(f"a-seed{seed}", 1, family=str(seed)) for seed in (0, 1)]).render("text").split()
    )


def test_the_same_weights_are_no_second_seed():
    runs = [
        normal_run(f"a-seed{seed}", 1, folder=f"runs/{attack_seed}-{seed}", family="f", seed=attack_seed)
        for attack_seed in (0, 1)
        for seed in (0, 1, 2)
    ]
    assert labels(runs) == ["a (0-0) (3 seeds)", "a (1-0) (3 seeds)"]


def test_only_chooses_and_orders_rows_and_rename_names_them():
    runs = [normal_run(label, 1) for label in ("knn:k=10", "mine-seed0", "mine-seed1", "acet", "x[1]")]
    assert labels(runs, only=["a*", "mine", "x[1]"]) == ["acet", "mine (2 seeds)", "x[1]"]
    assert labels(runs, only=["mine-seed1"]) == ["mine-seed1"]
    assert labels(runs, only=["k*", "m*"], rename=["knn:k=10=kNN (k=10)", "mine=Ours"]) == ["kNN (k=10)", "Ours"]
    long = compared(runs, only=["mine"], rename={"mine": "Ours"}).frame()
    assert set(long["label"]) == {"Ours-seed0", "Ours-seed1"}


def test_a_row_that_is_left_out_does_not_cut_the_others():
    (board,) = compared([normal_run("few", 1, n=10), normal_run("many", 1)], only=["many"]).boards()
    assert board.entries[0].estimate(HEADLINE).n == 200


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--only atmo", "Did you mean atom?"),
        ("--rename atmo=A", "Did you mean atom?"),
        ("--rename atom", "write OLD=NEW"),
        ("--rename atom=", "no name"),
        ("--rename atom=acet", "2 rows with the name acet"),
        ("--layout set", "Did you mean sets?"),
        ("--metrics tpr", "needs a run with --threshold"),
    ],
)
def test_a_slip_in_choosing_rows_is_refused(refused, line, message):
    for label in ("acet", "atom"):
        normal_run(label, 1, folder=f"runs/{label}")
    assert message in refused(f"compare runs {line}")


def test_published_rows_can_be_chosen_and_renamed():
    table = oodarena.compare(suite="fashion", only="ours,at*", rename={"ours": "DiTing"}, metrics="acc")
    assert list(table["label"]) == ["DiTing", "atom", "atd"]


def test_a_tie_never_skips_a_better_row():
    # `paired` trails by little on every image, so it is plainly behind. `noisy` trails by more, within noise.
    runs = [normal_run("leader", 1), normal_run("paired", 0.97), normal_run("noisy", 1.05, seed=1)]
    (board,), (without,) = make_boards(runs, [], True), make_boards(runs[::2], [], True)
    values = [entry.estimate(HEADLINE).value for entry in board.entries]
    assert values == sorted(values, reverse=True)
    assert without.marks(HEADLINE) == ["tie", "tie"]
    assert board.marks(HEADLINE) == ["best", "", ""]


@pytest.mark.parametrize("seed", range(10))
def test_ranks_follow_the_values_and_agree_with_the_marks(seed):
    random = np.random.default_rng(seed)
    runs = [normal_run(str(index), random.integers(6) / 10, seed=random.integers(3)) for index in range(8)]
    (board,) = make_boards([normal_run("masked", 9, trust=Trust("untrusted")), *runs], [], True)
    *rows, last = ranking(board).rows
    assert [field.text for field in last[:2]] == ["-", "masked UNTRUSTED"]
    ranks, values = ([row[place].number for row in rows] for place in (0, 2))
    assert values == sorted(values, reverse=True)
    for row, rank, value in zip(rows, ranks, values, strict=True):
        assert rank == 1 + sum(other < rank for other in ranks) == ranks[values.index(value)]
        assert row[0].text.endswith("=") == (ranks.count(rank) > 1)
        assert bool(row[2].mark) == (rank == 1)


def test_runs_that_are_meant_to_differ_draw_no_warning():
    def warns(*runs):
        return "not ranked together" in compared(runs).render("text")

    assert not warns(normal_run("a", 1, eps=0.1), normal_run("a", 0, eps=0.2), normal_run("b", 0, eps=0.2))
    assert not warns(*(normal_run(label, 1, budget=budget) for label in "ab" for budget in (30, 90)))
    assert warns(normal_run("a", 1, eps=0.1), normal_run("b", 0, eps=0.2))
    assert warns(normal_run("a", 1, budget=30), normal_run("a", 0, budget=90))
    other_images = [normal_run(label, 1) for label in "ab"]
    for run in other_images:
        run.info.sets["far"]["fingerprint"] = "other"
    assert warns(normal_run("a", 1), normal_run("b", 1), *other_images)


def test_a_table_finds_its_run_after_another_detector_took_the_label(fashion):
    options = {"id": fashion["id"], "ood": fashion["ood"], "attacks": "pgd", "n": 8, "label": "net-seed0"}
    old, new = (oodarena.evaluate(model=network(name), eps=0.1, quiet=True, **options) for name in ("acet", "plain"))
    both = oodarena.compare(old, new, fold=True)
    assert figure(both[both.label.str.startswith("net-seed0 (earlier ")]) == figure(old) > figure(new)
    assert figure(both[both.label == "net-seed0"]) == figure(new)
    assert oodarena.check(old, against=new).passed.all() and not oodarena.check(new, against=old).passed.all()
