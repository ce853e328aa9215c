"""Which figures to show, and how."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from oodarena.base.errors import InputError, require, require_choice
from oodarena.report.board import Board
from oodarena.report.formats import LAYOUTS
from oodarena.report.rows import known_names, renamed
from oodarena.stats.names import LEVELS, Metric, parse_metric
from oodarena.store.record import MIXED, WORST

TPRS = tuple(f"tpr{level}" for level in LEVELS)
RUN_METRICS = ("auc", *TPRS, "mmsp", "gradients")
COMPARED_METRICS = ("auc", "tpr95", "mmsp")
EXPORTED_METRICS = ("acc", *RUN_METRICS, "false-alarms95", *(f"threshold{level}" for level in LEVELS))
DEPLOYED_METRICS = ("tpr", "false-alarms")


@dataclass(frozen=True)
class Selection:
    """An empty field means the default of the format."""

    metrics: Sequence[str] = ()
    sets: Sequence[str] = ()
    attacks: Sequence[str] = ()
    intervals: bool = False
    layout: str = LAYOUTS[0]
    only: Sequence[str] = ()
    rename: Sequence[str] | Mapping[str, str] = ()

    def __post_init__(self) -> None:
        require_choice("layout", self.layout, LAYOUTS)
        for name in self.metrics:
            parse_metric(name)

    def check(self, boards: Sequence[Board]) -> None:
        sets = dict.fromkeys([*(name for board in boards for name in board.run.ood), MIXED, "all"])
        for name in self.sets:
            require_choice("OOD set", name, sets)
        for name in self.attacks:
            require_choice("attack", name, dict.fromkeys(known for board in boards for known in board.attacks))
        for metric in map(parse_metric, self.metrics):
            require(
                metric.name not in DEPLOYED_METRICS or any(map(_has_threshold, boards)),
                f"the metric {metric.name} needs a run with --threshold; did you mean {metric.name}95?",
            )

    def chosen_metrics(self, board: Board, default: Sequence[str]) -> list[Metric]:
        names = self.metrics or [*default, *DEPLOYED_METRICS * _has_threshold(board)]
        return list(dict.fromkeys(map(parse_metric, names)))

    def chosen_sets(self, board: Board, default: str) -> list[str]:
        wanted, known = dict.fromkeys(self.sets or [default]), [*board.run.ood, MIXED]
        return known if "all" in wanted and "all" not in known else [name for name in wanted if name in known]

    def chosen_attacks(self, board: Board, default: Sequence[str] = ()) -> list[str]:
        usual = [name for name in default or board.attacks if name != WORST or board.is_attacked]
        return [name for name in dict.fromkeys(self.attacks or usual) if name in board.attacks]

    def with_new_names(self, boards: Sequence[Board]) -> list[Board]:
        known = dict.fromkeys(name for board in boards for entry in board.entries for name in known_names(entry))
        given = self.rename
        names = dict(given if isinstance(given, Mapping) else (_old_and_new(text, known) for text in given))
        for old, new in names.items():
            require_choice("row in --rename,", old, known)
            require(isinstance(new, str) and new.strip(), f"--rename gives {old} no name")
        boards = [replace(board, entries=[renamed(entry, names) for entry in board.entries]) for board in boards]
        for board in boards if names else ():
            ((label, _), count), *_ = Counter((entry.label, entry.run.source) for entry in board.entries).most_common()
            require(count == 1, f"--rename leaves {count} rows with the name {label}")
        return boards


def _has_threshold(board: Board) -> bool:
    return any(run.info.threshold is not None for run in board.runs)


def _old_and_new(text: str, known: Mapping[str, None]) -> tuple[str, str]:
    """Either name may hold `=` itself, as `knn:k=10` does."""
    splits = [(text[:at].strip(), text[at + 1 :].strip()) for at, character in enumerate(text) if character == "="]
    if not splits:
        raise InputError(f"cannot read --rename {text!r}; write OLD=NEW")
    return next((pair for pair in reversed(splits) if pair[0] in known), splits[0])
