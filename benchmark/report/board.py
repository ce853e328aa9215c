"""A board is the runs that share a protocol, on their common images, with training seeds folded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile

from oodarena.detectors.methods import METHODS
from oodarena.report.finding import filled_in
from oodarena.report.rows import Entry, chosen, entries_of
from oodarena.stats.estimates import Z_95, z_score
from oodarena.stats.figures import BOUNDS, SIDES, Cell, Mean
from oodarena.store.identity import on_common_images, protocol
from oodarena.store.record import CERTIFIED, CLEAN, WORST, Run

BEST, TIE = "best", "tie"


@dataclass
class Board:
    entries: list[Entry]
    was_cut: bool
    """Whether some run had more images than the others."""

    @property
    def run(self) -> Run:
        return self.entries[0].run

    @property
    def runs(self) -> list[Run]:
        return [run for entry in self.entries for run in entry.runs]

    @cached_property
    def attacks(self) -> list[str]:
        names = dict.fromkeys(name for entry in self.entries for member in entry.members for name in member.attacks)
        last = [WORST, CERTIFIED, *SIDES]
        return [name for name in names if name not in last] + [name for name in last if name in names]

    @property
    def is_attacked(self) -> bool:
        return any(name not in (CLEAN, WORST, *SIDES, *BOUNDS) for name in self.attacks)

    @property
    def strongest(self) -> str:
        """With nothing but the clean images, a `worst` column would pass them off as attacked."""
        return WORST if self.is_attacked else CLEAN

    def has(self, cell: Cell | Mean) -> bool:
        return any(entry.estimate(cell) for entry in self.entries)

    def tiers(self, cell: Cell | Mean) -> Iterator[list[int]]:
        """The entries' indices, best first. A tier runs from its leader to the first row that is behind it by a
        paired test, so a tie never skips a better row. Untrusted runs are in none."""
        better = cell.metric.kind.better
        values = {
            index: better * estimate.value
            for index, entry in enumerate(self.entries)
            if better and entry.verdict != "untrusted" and (estimate := entry.estimate(cell))
        }
        in_order = sorted(values, key=values.__getitem__, reverse=True)
        equals = [list(indices) for _, indices in groupby(in_order, values.__getitem__)]
        while equals:
            leader, *rest = equals
            level = list(self._level_with(leader[0], rest, values, cell))
            yield [index for indices in (leader, *level) for index in indices]
            equals = rest[len(level) :]

    def _level_with(
        self, leader: int, behind: list[list[int]], values: dict[int, float], cell: Cell | Mean
    ) -> Iterator[list[int]]:
        leading = self.entries[leader].terms(cell) if behind else None

        def is_level(index: int) -> bool:
            terms = leading and self.entries[index].terms(cell)
            return bool(leading and terms and z_score(values[leader] - values[index], leading, terms) < Z_95)

        return takewhile(lambda indices: all(map(is_level, indices)), behind)

    def marks(self, cell: Cell | Mean) -> list[str]:
        """For each entry: BEST, TIE if the lead is within noise, or nothing."""
        top = next(self.tiers(cell), []) if len(self.entries) > 1 else []
        return [(TIE if len(top) > 1 else BEST) * (index in top) for index in range(len(self.entries))]


def make_boards(runs: Sequence[Run], published: Sequence[Run], fold: bool, only: Sequence[str] = ()) -> list[Board]:
    by_protocol = defaultdict(list)
    for run in runs:
        by_protocol[tuple(protocol(run).values())].append(run)
    order, boards = {name: index for index, name in enumerate(METHODS)}, []
    for own in by_protocol.values():
        extra = filled_in(own, published)
        whole = sorted([*own, *extra], key=lambda run: order.get(run.info.label, len(order))) if extra else own
        if cut := on_common_images(chosen(whole, only)):
            sizes = ((len(group.hashes), run.info.sets[name]["n"]) for run in cut for name, group in run.groups.items())
            boards.append(Board(entries_of(cut, fold), any(kept < had for kept, had in sizes)))
    return boards
