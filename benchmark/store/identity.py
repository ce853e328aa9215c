"""Which runs may be ranked together, and on which images."""

from collections.abc import Sequence
from dataclasses import replace

from oodarena.attacks.registry import battery_name
from oodarena.base.radius import format_radius
from oodarena.store.record import ID, ID_GROUPS, Run


def protocol(run: Run) -> dict[str, str]:
    info = run.info
    return {
        "ID images": info.sets[ID]["fingerprint"],
        "OOD sets": ", ".join(sorted(run.ood)),
        "OOD images": " ".join(info.sets[name]["fingerprint"] for name in sorted(run.ood)),
        "norm": info.norm,
        "eps": format_radius(info.eps),
        "attacks": battery_name(info.attacks),
        "budget": str(info.budget) if "race" in info.attacks else "",
        "protocol version": str(info.protocol_version),
    }


def differences(runs: Sequence[Run]) -> dict[str, str]:
    """Each field in which the runs' protocols differ, with a phrase that says how."""
    protocols, found = [protocol(run) for run in runs], {}
    for name in protocols[0]:
        values = list(dict.fromkeys(entry[name] for entry in protocols if entry[name]))
        if len(values) > 1 and not (name == "OOD images" and "OOD sets" in found):
            found[name] = f"data ({name})" if name.endswith("images") else f"{name} ({' against '.join(values)})"
    return found


def on_common_images(runs: Sequence[Run]) -> list[Run]:
    """Samples of one set nest, so the common images are the first of each."""
    sizes = {
        name: min(len(run.groups[name].hashes) for run in runs if name in run.groups)
        for run in runs
        for name in run.groups
    }
    order = [name for name in sizes if name not in ID_GROUPS] + list(ID_GROUPS)
    return [
        replace(run, groups={name: run.groups[name].take(slice(sizes[name])) for name in order if name in run.groups})
        for run in runs
    ]
