"""Which runs make a row, in which order, and under which name."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os.path import commonpath

from oodarena.stats.estimates import Estimate, Terms, over_seeds, terms_over_seeds
from oodarena.stats.figures import Cell, Figures, Mean
from oodarena.stats.units import SCORE
from oodarena.store.claims import EARLIER
from oodarena.store.record import Run

ANY_SEED = re.compile(r"[-_ ./@]+seed[-_ =]?\d+(?![^\W_])")


@dataclass
class Entry:
    """One row: a run, or several training seeds of one method."""

    name: str
    """The same on every board, whatever the number of seeds, and after `--rename`."""
    label: str
    members: list[Figures]

    @property
    def run(self) -> Run:
        return self.members[0].run

    @property
    def runs(self) -> list[Run]:
        return [member.run for member in self.members]

    @property
    def first_seed(self) -> "Entry":
        return replace(self, members=self.members[:1])

    @property
    def verdict(self) -> str:
        return min((run.info.trust.verdict for run in self.runs), key=["untrusted", "unchecked", "trusted"].index)

    def estimate(self, cell: Cell | Mean) -> Estimate | None:
        found, unit = [each for member in self.members if (each := member.estimate(cell))], cell.metric.kind.unit
        if len(self.members) == 1:
            return next(iter(found), None)
        if len(found) < len(self.members) or unit is SCORE:  # A mean of thresholds would fit none of the networks.
            return None
        folded = over_seeds(found)
        return replace(folded, low=max(folded.low, unit.low), high=min(folded.high, unit.high))

    def terms(self, cell: Cell | Mean) -> Terms | None:
        found, folded = [terms for member in self.members if (terms := member.terms(cell))], self.estimate(cell)
        return terms_over_seeds(found, folded) if len(found) > 1 and folded else next(iter(found), None)


def stem(run: Run) -> str:
    """The label without a last `-seedN`, which may be followed by the score's name that the run added."""
    return re.sub(rf"-seed\d+(?=(-{re.escape(run.info.score)})?$)", "", run.info.label)


def matches(run: Run, pattern: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in (run.info.label, stem(run)))


def chosen(runs: Sequence[Run], patterns: Sequence[str]) -> list[Run]:
    """In the order of the patterns."""
    return list({id(run): run for pattern in patterns or ["*"] for run in runs if matches(run, pattern)}.values())


def entries_of(runs: Sequence[Run], fold: bool) -> list[Entry]:
    groups = _seed_groups(runs) if fold else [[run] for run in runs]
    names = [ANY_SEED.sub("", group[0].info.label) if len(group) > 1 else group[0].info.label for group in groups]
    names = [name + _age(group[0]) for name, group in zip(names, groups, strict=True)]
    namesakes = defaultdict(list)
    for name, group in zip(names, groups, strict=True):
        namesakes[name, group[0].source].append(group[0])
    entries = []
    for name, group in zip(names, groups, strict=True):
        if len(others := namesakes[name, group[0].source]) > 1:
            name = f"{name} ({_place(group[0], others)})"
        label = name if len(group) == 1 else f"{name} ({len(group)} seeds)"
        entries.append(Entry(name, label, [Figures(run) for run in group]))
    return entries


def _age(run: Run) -> str:
    """For a run whose label another detector has taken since."""
    found = EARLIER.search(run.folder.name)
    return f" ({found[0].replace('-', ' ').strip()})" if found else ""


def _place(run: Run, among: Sequence[Run]) -> str:
    """Enough of the run's folder to tell it from the others."""
    if len({other.folder.name for other in among}) == len(among):
        return run.folder.name
    return run.folder.absolute().relative_to(commonpath([other.folder.absolute() for other in among])).as_posix()


def _seed_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs are seeds if their cards differ in the seed alone, or else if their labels end in `-seedN`."""
    weights_of = defaultdict(set)
    for run in runs:
        weights_of[run.info.family].add(run.info.fingerprints["weights"])
    groups: dict[Hashable, list[Run]] = defaultdict(list)
    seen = Counter[Hashable]()
    for index, run in enumerate(runs):
        info = run.info
        kin: Hashable = index
        member: Hashable = info.label
        if info.family and len(weights_of[info.family]) > 1:
            kin, member = ("cards", info.family), info.fingerprints["weights"]
        elif stem(run) != info.label:
            kin = ("labels", stem(run))
        key = (index if _age(run) else kin, info.score, run.source)
        # The same weights under other settings are no further seed, and start a row of their own.
        same_weights = ("weights", key, info.fingerprints["weights"])
        groups[key, max(seen[key, member], seen[same_weights])].append(run)
        seen.update([(key, member), same_weights])
    return list(groups.values())


def known_names(entry: Entry) -> list[str]:
    """What `--rename` may call a row."""
    return [entry.label, entry.name, stem(entry.run)]


def renamed(entry: Entry, names: Mapping[str, str]) -> Entry:
    """A seed that is not folded keeps its number."""
    old = next((name for name in known_names(entry) if name in names), None)
    if old is None:
        return entry
    seed = ANY_SEED.search(entry.label) if old not in (entry.label, entry.name) else None
    return replace(entry, label=names[old] + (seed[0] if seed else ""))
