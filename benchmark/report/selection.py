"""Which figures to show."""

from collections.abc import Sequence
from dataclasses import dataclass

from oodarena.base.errors import require_choice
from oodarena.report.board import Board
from oodarena.stats.names import LEVELS, Metric, parse_metric
from oodarena.store.record import CLEAN, MIXED, WORST

TPRS = tuple(f"tpr{level}" for level in LEVELS)
RUN_METRICS = ("auc", *TPRS, "mmsp", "gradients")
COMPARED_METRICS = ("auc", "tpr95", "mmsp")
EXPORTED_METRICS = ("acc", *RUN_METRICS, "false-alarms95", *(f"threshold{level}" for level in LEVELS))


@dataclass(frozen=True)
class Selection:
    """An empty field means the default of the format."""

    metrics: Sequence[str] = ()
    sets: Sequence[str] = ()
    attacks: Sequence[str] = ()
    intervals: bool = False

    def __post_init__(self) -> None:
        self.chosen_metrics(())

    def check(self, boards: Sequence[Board]) -> None:
        for name in self.sets:
            require_choice(
                "OOD set", name, dict.fromkeys([*(known for board in boards for known in board.run.ood), MIXED, "all"])
            )
        for name in self.attacks:
            require_choice("attack", name, dict.fromkeys(known for board in boards for known in board.attacks))

    def chosen_metrics(self, default: Sequence[str]) -> list[Metric]:
        return list(dict.fromkeys(map(parse_metric, self.metrics or default)))

    def chosen_sets(self, board: Board, default: str) -> list[str]:
        wanted, known = self.sets or [default], [*board.run.ood, MIXED]
        return known if "all" in wanted and "all" not in known else [name for name in wanted if name in known]

    def chosen_attacks(self, board: Board) -> list[str]:
        if self.attacks:
            return [name for name in self.attacks if name in board.attacks]
        # With nothing but the clean images, a `worst` column would pass them off as attacked.
        return [CLEAN] if board.attacks == [CLEAN, WORST] else board.attacks
