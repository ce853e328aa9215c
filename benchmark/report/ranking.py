"""The leaderboard of the HTML page: ranks with ties, near and far OOD, and what is known of each detector."""

from collections.abc import Iterator

from oodarena.report.board import Board
from oodarena.report.captions import TIE_TEST, row_label
from oodarena.report.columns import ACCURACY, AUC, TPR95, column
from oodarena.report.rows import Entry
from oodarena.report.table import Field, Table
from oodarena.stats.figures import Cell, Mean
from oodarena.store.record import CERTIFIED, CLEAN, MIXED

SCENES = ("places365", "lsun-crop", "lsun-resize", "isun", "textures")
DISTANCES: dict[str, dict[str, tuple[str, ...]]] = {
    "fashion": {"near": ("mnist",), "far": ("photos", "noise")},
    "cifar10-lite": {"near": ("cifar100",), "far": ("isun", "noise")},
    "cifar10": {"far": (*SCENES, "svhn")},
    "cifar100": {"far": (*SCENES, "svhn")},
    "svhn": {"far": (*SCENES, "cifar10", "cifar100")},
}
"""Near sets were collected as the ID images were, and differ from them in their classes alone."""
ABOUT = ("network", "parameters", "training data", "paper")


def distance_groups(board: Board) -> dict[str, tuple[str, ...]]:
    """A set of the user's joins a group by a name such as `near-birds`."""
    known = DISTANCES.get(board.run.info.suite, {})
    groups = {
        group: tuple(name for name in board.run.ood if name in known.get(group, ()) or name.startswith(f"{group}-"))
        for group in ("near", "far")
    }
    return {group: names for group, names in groups.items() if names}


def ranking(board: Board) -> Table:
    state, headline = board.strongest, Cell(MIXED, board.strongest, AUC)
    word = state.capitalize()
    columns = {
        "Detector": [Field(row_label(entry)) for entry in board.entries],
        f"{word} AUC": column(board, headline, True),
        "Floor": column(board, Cell(MIXED, CERTIFIED, AUC)),
        **{
            f"{group.capitalize()} OOD": column(board, Mean(names, state, AUC))
            for group, names in distance_groups(board).items()
        },
        f"{word} TPR-95": column(board, Cell(MIXED, state, TPR95)),
    }
    columns.setdefault("Clean AUC", column(board, Cell(MIXED, CLEAN, AUC)))
    columns |= {"Acc": column(board, ACCURACY), "Trust": [Field(entry.verdict) for entry in board.entries]}
    columns |= {key.capitalize(): [_about(entry, key) for entry in board.entries] for key in ABOUT}
    ranks = dict(_ranks(board, headline))
    order = [*ranks, *(index for index in range(len(board.entries)) if index not in ranks)]
    rows = [[ranks.get(index, Field("-")), *(fields[index] for fields in columns.values())] for index in order]
    return Table(f"Ranked by the {state} AUC on the mixture, in %", ["Rank", *columns], rows, 2)


def ranking_notes(board: Board) -> list[str]:
    groups = [f"{group} is {', '.join(names)}" for group, names in distance_groups(board).items()]
    return [
        f"Rows share a rank, marked =, if they are level with the best of them {TIE_TEST}. Untrusted rows have none.",
        "Floor is the certified AUC, where it was computed.",
        *[f"Near and far OOD are means of the {board.strongest} AUC: {'; '.join(groups)}."] * bool(groups),
    ]


def _ranks(board: Board, cell: Cell) -> Iterator[tuple[int, Field]]:
    rank = 1
    for tier in board.tiers(cell):
        yield from ((index, Field(f"{rank}{'=' * (len(tier) > 1)}", number=rank)) for index in tier)
        rank += len(tier)


def _about(entry: Entry, key: str) -> Field:
    fact = entry.run.info.about.get(key)
    return Field(f"{fact:,}", number=fact) if isinstance(fact, int) else Field(str(fact or "-"))
