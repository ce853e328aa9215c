"""What a table's reader must be told: the protocol, the conventions and the marks."""

from collections.abc import Iterator, Sequence

from oodarena.attacks.registry import ATTACKS, BALL, COMPANIONS, CORRUPTION, NORMS, THREATS, battery_name
from oodarena.base.radius import format_radius
from oodarena.report.board import Board
from oodarena.report.rows import Entry
from oodarena.stats.names import Metric
from oodarena.stats.units import units_of
from oodarena.store.claims import EARLIER
from oodarena.store.record import ATTACKED_ID, CERTIFIED, MSP_SEARCH, RunInfo

PUBLISHED_MARK = "[p]"
TIE_TEST = "by a paired test at the 5% level"
BOLD_LEGEND = f"Bold is the best in its column; ≈ marks a tie, {TIE_TEST}."
FLOOR_NOTE = (
    "certified: proven for every image within the radius, so the truth lies between it and worst. "
    "A floor near 0, as on networks that were not trained for it, proves nothing either way."
)


def threat_name(info: RunInfo) -> str:
    name = NORMS[info.norm].symbol if info.norm in NORMS else info.norm
    return (name if info.threat == BALL else f"{info.threat}, {name}") + ", 8-bit images" * info.quantize


def attacks_phrase(board: Board) -> str:
    info = board.run.info
    return f"attacks {battery_name(info.attacks)}" + (f", budget {info.budget:,}" if info.budget else "")


def challenge(board: Board) -> list[str]:
    """The threat, the radius and the attacks, or the threat alone where it has no radius."""
    info = board.run.info
    if not THREATS[info.threat].has_radius:
        return [THREATS[info.threat].summary + ", 8-bit images" * info.quantize]
    return [threat_name(info), f"ε = {format_radius(info.eps)}", attacks_phrase(board)]


def heading(board: Board) -> str:
    run, info = board.run, board.run.info
    sizes = {len(group.hashes) for group in run.ood.values()}
    sets = ", ".join(name if len(sizes) == 1 else f"{name} ({len(group.hashes):,})" for name, group in run.ood.items())
    sample = f"{min(sizes):,} from each of {sets}" if len(sizes) == 1 and len(run.ood) > 1 else sets
    sample = f"{min(sizes):,} from {sets}" if len(run.ood) == 1 else sample
    return f"{info.suite}: {', '.join(challenge(board))}; {len(run.id_scores):,} ID images; OOD: {sample}"


def row_label(entry: Entry) -> str:
    marks = [PUBLISHED_MARK] * (entry.run.source == "published") + ["UNTRUSTED"] * (entry.verdict == "untrusted")
    return " ".join([entry.label, *marks])


def conventions(board: Board, metrics: Sequence[Metric]) -> Iterator[str]:
    shown = {metric.family: metric for metric in metrics}
    for metric in shown.values():
        is_one_of_many = sum(other.family == metric.family for other in metrics) > 1
        title, meaning = (text.format("N") for text in (metric.kind.title, metric.kind.meaning))
        yield f"{title}: {meaning}." if is_one_of_many else f"{metric.title}: {metric.meaning}."
    if board.is_attacked:
        yield "worst: each OOD image's worst case over all attacks, with the ID images clean."
    if board.run.info.threat != BALL and THREATS[board.run.info.threat].has_radius:
        yield f"{board.run.info.threat}: {THREATS[board.run.info.threat].summary}."
    if MSP_SEARCH in board.attacks:
        yield f"{MSP_SEARCH} aims at the MSP where the score is another. The worst MMSP takes each image's highest MSP."
    if CERTIFIED in board.attacks:
        yield FLOOR_NOTE


def remarks(board: Board) -> Iterator[str]:
    runs = board.runs
    if any(run.source == "published" for run in runs):
        yield f"{PUBLISHED_MARK} published with oodarena, and not measured by you."
    if counts := sorted({len(entry.members) for entry in board.entries} - {1}):
        seeds = " or ".join(map(str, counts))
        yield f"Cells with ± are the mean ± the standard deviation over {seeds} training seeds."
    if any(EARLIER.search(run.folder.name) for run in runs):
        yield "earlier: another detector has been measured under that label since."
    if board.was_cut:
        yield "The runs have different sample sizes, and are compared on their common images."
    if board.is_attacked and any(entry.verdict == "unchecked" for entry in board.entries):
        thorough = " or ".join(name for name, attack in ATTACKS.items() if attack.thorough)
        yield f"worst is unchecked: without {thorough} nothing looks for hidden gradients, so it may be too high."
    if any(ATTACKED_ID in run.groups for run in runs):
        yield "id-attacked moves a sample of ID images to raise false alarms; both-attacked moves the OOD images too."
    if any(ATTACKED_ID in run.groups and run.info.detector == "ours" for run in runs):
        yield "DiTing (ours) rejects attacked ID images by design."
    for entry in board.entries:
        yield from _about_row(entry)
    for name in board.run.ood:
        if shared := board.run.info.sets[name].get("shared_with_id"):
            yield f"{name} shares {shared:,} image(s) with the ID set."


def _about_row(entry: Entry) -> Iterator[str]:
    name = entry.label
    if len({run.info.family for run in entry.runs}) > 1:
        yield f"{name} is folded by its labels, but the weights' cards differ in more than the seed; see --no-fold."
    for run in entry.runs:
        info, trust = run.info, run.info.trust
        ours = (*ATTACKS, *COMPANIONS, CORRUPTION, *trust.escalations)
        columns = next(iter(run.ood.values())).columns
        if imported := [extra for extra in info.extras if extra in columns and extra.partition("+")[0] not in ours]:
            yield f"{name}: worst also covers images that were attacked elsewhere: {', '.join(imported)}."
        if trust.verdict == "untrusted":
            yield f"{name} is UNTRUSTED: {'; '.join(trust.unresolved)}. Its true worst case may be far lower."
        elif trust.findings:
            yield f"{name}: {'; '.join(trust.findings)}, so the run added {', '.join(trust.escalations)}."
        if info.threshold is not None:
            yield f"{name}, as deployed, rejects an image if its {units_of(info.score).rule} {info.threshold}."
        yield from (f"{name}: {note}." for note in info.notes)
