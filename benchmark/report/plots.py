"""Each kind of plot. A function draws on an empty figure, and returns the caption."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from oodarena.base.arrays import Array
from oodarena.base.radius import format_radius
from oodarena.report.captions import row_label, threat_name
from oodarena.report.curves import Curve
from oodarena.report.rows import Entry
from oodarena.report.table import printable
from oodarena.stats.figures import Cell
from oodarena.stats.metrics import auc
from oodarena.stats.names import parse_metric
from oodarena.stats.units import units_of
from oodarena.store.record import CERTIFIED, CLEAN, MIXED, WORST, winners, worst_of

ROC_POINTS = 400
Colours = Mapping[str, str]


def value(entry: Entry, attack: str, metric: str = "auc") -> float:
    found = entry.estimate(Cell(MIXED, attack, parse_metric(metric)))
    return found.value if found else math.nan


def _short(label: str) -> str:
    return printable(label if len(label) <= 36 else f"{label[:20]}…{label[-15:]}")


def _name(entry: Entry) -> str:
    return _short(row_label(entry))


def _attacks(entry: Entry) -> list[str]:
    return [attack for attack in next(iter(entry.run.ood.values())).columns if attack != CLEAN]


def _states(entry: Entry) -> dict[str, Array]:
    """The OOD images' scores: clean, and in the worst case and certified where the run has those."""
    states = [CLEAN, *[WORST] * bool(_attacks(entry)), *[CERTIFIED] * (CERTIFIED in entry.members[0].attacks)]
    pooled = entry.run.pooled(MIXED)
    return {state: pooled.column(state)["score"] for state in states}


def _legend(figure: Figure, lines: Sequence[Artist], labels: Sequence[str]) -> None:
    figure.legend(lines, labels, loc="outside right center", frameon=False, ncols=math.ceil(len(labels) / 18))


def roc_curves(figure: Figure, entries: Sequence[Entry], colours: Colours) -> str:
    states = [_states(entry) for entry in entries]
    titles = {CLEAN: "Clean", WORST: "Worst case", CERTIFIED: "Certified"}
    shown = [state for state in titles if any(state in scores for scores in states)]
    figure.set_figwidth(3 + 3 * len(shown))
    for state, axes in zip(shown, figure.subplots(1, len(shown), sharey=True, squeeze=False)[0], strict=True):
        for entry, scores in zip(entries, states, strict=True):
            if state in scores:
                axes.plot(*_roc(np.sort(entry.run.id_scores), np.sort(scores[state])), color=colours[entry.name])
        axes.plot([0, 100], [0, 100], ":", color="grey", linewidth=0.8)
        axes.set(title=titles[state], xlabel="ID images rejected, %")
    figure.axes[0].set_ylabel("OOD images rejected, %")
    labels = [
        f"{_name(entry)}: {' → '.join(f'{value(entry.first_seed, state):.1f}' for state in scores)}"
        for entry, scores in zip(entries, states, strict=True)
    ]
    _legend(figure, figure.axes[0].get_lines()[: len(entries)], labels)
    return (
        f"ROC curves on the mixture. The legend gives the AUC: {', '.join(titles[state].lower() for state in shown)}."
    )


def _roc(*sorted_scores: Array) -> list[Array]:
    picked = [scores[np.linspace(0, len(scores) - 1, ROC_POINTS).astype(int)] for scores in sorted_scores]
    cuts = np.unique(np.concatenate(picked))
    return [np.append(100, 100 - 100 * scores.searchsorted(cuts, "right") / len(scores)) for scores in sorted_scores]


def histograms(figure: Figure, entries: Sequence[Entry]) -> str:
    looks = {
        "ID": ("ID", "grey"),
        CLEAN: ("OOD, clean", "tab:blue"),
        WORST: ("OOD, worst case", "tab:red"),
        CERTIFIED: ("OOD, certified bound", "black"),
    }
    columns, drawn = min(len(entries), 4), dict[str, Artist]()
    rows = math.ceil(len(entries) / columns)
    figure.set_size_inches(9, 0.5 + 2 * rows)
    for index, entry in enumerate(entries, start=1):
        axes, info = figure.add_subplot(rows, columns, index), entry.run.info
        samples, units = {"ID": entry.run.id_scores, **_states(entry)}, units_of(info.score)
        # A loose bound would squeeze everything else into one bin, so bounds beyond the edge pile up there.
        edges = _edges([scores for state, scores in samples.items() if state != CERTIFIED])
        for state, scores in samples.items():
            shares = np.histogram(scores.astype(float).clip(edges[0], edges[-1]), edges)[0] / len(scores)
            label, colour = looks[state]
            drawn[label] = axes.stairs(shares, edges, fill=state != CERTIFIED, alpha=0.5, color=colour)
        if info.threshold is not None and math.isfinite(cut := units.stored(info.threshold)):
            drawn["deployed threshold"] = axes.axvline(cut, color="black", linestyle=":")
        axes.set(title=_name(entry), xlabel=units.stored_name, yticks=[])
    figure.legend(drawn.values(), drawn, loc="outside lower center", ncols=len(drawn), frameon=False)
    return "Score histograms. Further right means more likely OOD."


def _edges(samples: Sequence[Array]) -> Array:
    finite = [scores[np.isfinite(scores)] for scores in samples]
    ends = np.concatenate([np.quantile(scores, [0.002, 0.998]) for scores in finite if len(scores)] or [np.zeros(1)])
    margin = max(1e-6 * np.abs(ends).max(), 1e-12)
    return np.linspace(ends.min() - margin, ends.max() + margin, 41)


def cost(figure: Figure, entries: Sequence[Entry], colours: Colours) -> str:
    def cheapest_first(entry: Entry) -> list[str]:
        return sorted(_attacks(entry), key=lambda attack: value(entry.first_seed, attack, "gradients"))

    axes, lines = figure.subplots(), []
    for entry in entries:
        columns = entry.run.pooled(MIXED).columns
        in_order = [columns[attack] for attack in (CLEAN, *cheapest_first(entry))]
        so_far = [worst_of(in_order[: count + 1]) for count in range(len(in_order))]
        spent = [0, *(float(worst["gradients"].mean()) for worst in so_far[1:])]
        areas = [auc(entry.run.id_scores, worst["score"]) for worst in so_far]
        lines += axes.plot(spent, areas, "o-", color=colours[entry.name], markersize=3, drawstyle="steps-post")
        if not math.isnan(floor := value(entry.first_seed, CERTIFIED)):
            axes.axhline(floor, color=colours[entry.name], linestyle="--", linewidth=1)
    axes.set_xscale("symlog", linthresh=10, linscale=0.3)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="gradients spent on each image", ylabel="worst-case AUC so far, %", ylim=(-2, 102), xlim=(-1, None))
    _legend(figure, lines, [*map(_name, entries)])
    floors = " Dashed lines are certified floors." * (len(axes.get_lines()) > len(lines))
    order = ", ".join(cheapest_first(entries[0]))
    return f"AUC against gradients spent, adding the attacks from the cheapest on ({order}).{floors}"


def wins(figure: Figure, entries: Sequence[Entry]) -> str:
    figure.set_size_inches(9, 1 + 0.32 * len(entries))
    axes, names = figure.subplots(), [*dict.fromkeys(attack for entry in entries for attack in _attacks(entry)), CLEAN]
    shares = np.zeros((len(names), len(entries)))
    for index, entry in enumerate(entries):
        columns = entry.run.pooled(MIXED).columns
        counts = np.bincount(winners(columns.values()), minlength=len(columns))
        shares[[names.index(attack) for attack in columns], index] = 100 * counts / counts.sum()
    # Pale, so that they are not taken for the detectors' colours.
    pale = cycle(colormaps["Set3"](index) for index in range(12) if index != 8)
    bars = [
        axes.barh(range(len(entries)), share, left=left, color="lightgrey" if name == CLEAN else next(pale))[0]
        for name, share, left in zip(names, shares, shares.cumsum(0) - shares, strict=True)
    ]
    axes.set_yticks(range(len(entries)), [*map(_name, entries)])
    axes.set(xlabel="share of OOD images, %", xlim=(0, 100), ylim=(len(entries) - 0.5, -0.5))
    figure.legend(bars, [*map(_short, names[:-1]), "none"], loc="outside upper center", ncols=8, frameon=False)
    return "Which attack found each image's worst case. The earlier attack wins a tie."


def robustness_curve(figure: Figure, curve: Curve, colours: Colours) -> str:
    """Draws the detectors that `colours` names."""
    axes, drawn, labels = figure.subplots(), [], []
    dashes = dict(zip(curve.attacks, cycle(("-", "--", ":", "-.")), strict=False))
    for line in (line for line in curve.lines() if line.entry.name in colours):
        found = {index: entry.estimate(line.cell) for index, entry in line.points.items()}
        points = [(curve.radii[index], each.value, each.low, each.high) for index, each in found.items() if each]
        (radii, values, lows, highs), colour = zip(*points, strict=True), colours[line.entry.name]
        drawn += axes.plot(radii, values, marker="o", linestyle=dashes[line.cell.attack], color=colour, markersize=3)
        axes.fill_between(radii, lows, highs, color=colour, alpha=0.15, linewidth=0)
        labels.append(_short(curve.label(line)))
    axes.set_xticks(curve.radii, [*map(format_radius, curve.radii)])
    axes.set(xlabel=f"radius ε, {threat_name(curve.family[0].run.info)}", ylabel=printable(curve.quantity))
    if math.isfinite(top := curve.metric.kind.unit.high):
        axes.set_ylim(-0.02 * top, 1.02 * top)
    axes.set_title(_short(curve.ood_set))
    _legend(figure, drawn, labels)
    return f"{curve.quantity} against the radius, on {curve.ood_set}, with 95% intervals."
