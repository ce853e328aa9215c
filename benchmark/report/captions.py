"""What a table's reader must be told: the protocol, the conventions and the marks."""

from collections.abc import Iterator, Sequence

from oodarena.attacks.registry import battery_name
from oodarena.base.radius import format_radius
from oodarena.report.board import Board, Entry
from oodarena.stats.names import Metric
from oodarena.store.record import ATTACKED_ID

NORM_NAMES = {"linf": "L∞", "l2": "L2"}
PUBLISHED_MARK = "[p]"


def heading(board: Board) -> str:
    run, info = board.run, board.run.info
    sizes = {len(group.hashes) for group in run.ood.values()}
    sets = ", ".join(name if len(sizes) == 1 else f"{name} ({len(group.hashes):,})" for name, group in run.ood.items())
    sample = f"{min(sizes):,} from each of {sets}" if len(sizes) == 1 and len(run.ood) > 1 else sets
    sample = f"{min(sizes):,} from {sets}" if len(run.ood) == 1 else sample
    return (
        f"{info.suite}: {NORM_NAMES[info.norm]}, ε = {format_radius(info.eps)}, attacks {battery_name(info.attacks)}; "
        f"{len(run.id_scores):,} ID images; OOD: {sample}"
    )


def row_label(entry: Entry) -> str:
    return " ".join(
        [
            entry.label,
            *[PUBLISHED_MARK] * (entry.run.source == "published"),
            *["UNTRUSTED"] * (entry.verdict == "untrusted"),
        ]
    )


def conventions(board: Board, metrics: Sequence[Metric]) -> Iterator[str]:
    shown = {metric.family: metric for metric in metrics}
    for metric in shown.values():
        is_one_of_many = sum(other.family == metric.family for other in metrics) > 1
        title, meaning = (text.format("N") for text in (metric.kind.title, metric.kind.meaning))
        yield f"{title}: {meaning}." if is_one_of_many else f"{metric.title}: {metric.meaning}."
    if len(board.attacks) > 2:
        yield "worst: each OOD image's worst case over all attacks, with the ID images clean."


def remarks(board: Board) -> Iterator[str]:
    runs = [member.run for entry in board.entries for member in entry.members]
    if any(run.source == "published" for run in runs):
        yield f"{PUBLISHED_MARK} published with oodarena, and not measured by you."
    if any(len(entry.members) > 1 for entry in board.entries):
        yield "Training seeds are folded into a mean ± their standard deviation."
    if board.was_cut:
        yield "The runs have different sample sizes, and are compared on their common images."
    if "race" not in board.run.info.attacks:
        yield "worst is unchecked: without race nothing looks for hidden gradients, so it may be too high."
    if any(ATTACKED_ID in run.groups for run in runs):
        yield "id-attacked moves a sample of ID images to raise false alarms; both-attacked moves the OOD images too."
    if any(ATTACKED_ID in run.groups and run.info.detector == "ours" for run in runs):
        yield "DiTing (ours) rejects attacked ID images by design."
    for run in runs:
        info, trust = run.info, run.info.trust
        if trust.verdict == "untrusted":
            yield f"{info.label} is UNTRUSTED: {'; '.join(trust.unresolved)}. Its true worst case may be far lower."
        elif trust.findings:
            yield f"{info.label}: {'; '.join(trust.findings)}, so the run added {', '.join(trust.escalations)}."
        yield from (f"{info.label}: {note}." for note in info.notes)
    for name in board.run.ood:
        if shared := board.run.info.sets[name].get("shared_with_id"):
            yield f"{name} shares {shared:,} image(s) with the ID set."
