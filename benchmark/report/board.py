"""A board is the runs that share a protocol, on their common images, with training seeds folded."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from oodarena.detectors.methods import METHODS
from oodarena.report.finding import filled_in
from oodarena.stats.estimates import Z_95, Estimate, Terms, over_seeds, terms_over_seeds, z_score
from oodarena.stats.figures import Cell, Figures
from oodarena.store.identity import on_common_images, protocol
from oodarena.store.record import Run

SEED_SUFFIX = re.compile(r"[-_ ./@]+(?:seed[-_ =]?|s)\d+\b")
BEST, TIE = "best", "tie"


@dataclass
class Entry:
    """One row: a run, or several training seeds of one method."""

    label: str
    members: list[Figures]

    @property
    def run(self) -> Run:
        return self.members[0].run

    @property
    def verdict(self) -> str:
        verdicts = {member.run.info.trust.verdict for member in self.members}
        return "untrusted" if "untrusted" in verdicts else verdicts.pop()

    def estimate(self, cell: Cell) -> Estimate | None:
        found = [estimate for member in self.members if (estimate := member.estimate(cell))]
        if len(found) < len(self.members):
            return None
        if len(found) == 1:
            return found[0]
        folded = over_seeds(found)
        return replace(folded, low=max(folded.low, 0), high=min(folded.high, 1 if cell.metric.name == "mmsp" else 100))

    def terms(self, cell: Cell) -> Terms | None:
        found, folded = [terms for member in self.members if (terms := member.terms(cell))], self.estimate(cell)
        return terms_over_seeds(found, folded) if len(found) > 1 and folded else next(iter(found), None)


@dataclass
class Board:
    entries: list[Entry]
    was_cut: bool
    """Whether some run had more images than the others."""

    @property
    def run(self) -> Run:
        return self.entries[0].run

    @property
    def attacks(self) -> list[str]:
        names = list(
            dict.fromkeys(name for entry in self.entries for member in entry.members for name in member.attacks)
        )
        return sorted(names, key=lambda name: (name.endswith("-attacked"), name == "worst"))

    def marks(self, cell: Cell) -> list[str]:
        """For each entry: BEST, TIE if the lead is within noise by a paired test, or nothing."""
        better = cell.metric.kind.better
        values = {
            index: better * estimate.value
            for index, entry in enumerate(self.entries)
            if entry.verdict != "untrusted" and (estimate := entry.estimate(cell))
        }
        if not better or not values or len(self.entries) < 2:
            return [""] * len(self.entries)
        leader = max(values, key=values.__getitem__)
        leading_terms = self.entries[leader].terms(cell)

        def is_level(index: int) -> bool:
            lead = values[leader] - values[index]
            terms = self.entries[index].terms(cell) if lead and leading_terms else None
            return z_score(lead, leading_terms, terms) < Z_95 if leading_terms and terms else not lead

        level = [index for index in values if is_level(index)]
        return [(TIE if len(level) > 1 else BEST) * (index in level) for index in range(len(self.entries))]


def make_boards(runs: Sequence[Run], published: Sequence[Run], fold: bool) -> list[Board]:
    by_protocol = defaultdict(list)
    for run in runs:
        by_protocol[tuple(protocol(run).values())].append(run)
    boards = []
    for own in by_protocol.values():
        order = {name: index for index, name in enumerate(METHODS)}
        extra = filled_in(own, published)
        whole = sorted([*own, *extra], key=lambda run: order.get(run.info.label, len(order))) if extra else own
        cut = on_common_images(whole)
        was_cut = any(len(group.hashes) < run.info.sets[name]["n"] for run in cut for name, group in run.groups.items())
        boards.append(Board(_entries(cut, fold), was_cut))
    return boards


def _entries(runs: Sequence[Run], fold: bool) -> list[Entry]:
    families: dict[object, list[Run]] = defaultdict(list)
    for index, run in enumerate(runs):
        info = run.info
        family = (info.family or SEED_SUFFIX.sub("", info.label), info.score, run.source)
        # The same weights under another attack seed are no new training seed, and nor is a namesake.
        is_repeat = any(
            other.info.fingerprints["weights"] == info.fingerprints["weights"]
            or (not info.family and other.info.label == info.label)
            for other in families.get(family, [])
        )
        families[family if fold and not is_repeat else index].append(run)

    def label(members: list[Run]) -> str:
        first = members[0].info.label
        return first if len(members) == 1 else f"{SEED_SUFFIX.sub('', first)} ({len(members)} seeds)"

    repeats = Counter((label(members), members[0].source) for members in families.values())
    return [
        Entry(
            label(members)
            if repeats[label(members), members[0].source] == 1
            else f"{label(members)} ({members[0].folder.name})",
            [Figures(run) for run in members],
        )
        for members in families.values()
    ]
