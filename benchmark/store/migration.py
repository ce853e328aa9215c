"""Format 1, which releases 0.1.0 to 0.3.0 wrote, as format 2. The files on disk stay as they are."""

from typing import Any

from oodarena.base.files import digest
from oodarena.store.record import ATTACKED_ID, AUTOATTACK, ID_ATTACK, ROBUST_ID

DETECTOR_PARTS = ("weights", "model code", "classes", "score", "training images")
RENAMED_ESCALATIONS = {"square": "square-short"}


def _identity_fields(old: dict[str, Any]) -> dict[str, Any]:
    """Its one protocol version rose only for changes to race."""
    parts, sets = old["identity"], old["sets"]
    work = [*old["attacks"], *[ID_ATTACK] * (ATTACKED_ID in sets), *[AUTOATTACK] * (ROBUST_ID in sets)]
    return {
        **{name: parts[name] for name in ("norm", "eps", "seed")},
        "reduced": work if parts["precision"] == "reduced" else [],
        "fingerprints": {name: parts[name] for name in DETECTOR_PARTS if name in parts},
        "attack_versions": {name: str(parts["protocol version"] if name == "race" else 1) for name in work},
        "attacks": old["attacks"],
        "sets": sets,
        "budget": old["budget"] if "race" in work else None,
        "smaller_radii": parts["smaller radii"],
        "id_labels": parts["ID images or labels"],
    }


def info_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    for name in ("norm", "eps", "seed", "precision"):
        if old[name] != old["identity"][name]:
            raise ValueError(f"it gives two values for {name}")
    kept = {
        name: value for name, value in old.items() if name not in ("identity", "probe", "precision", "protocol_version")
    }
    trust = old["trust"] | {"escalations": [column_name(name, old["attacks"]) for name in old["trust"]["escalations"]]}
    seconds = {column_name(name, old["attacks"]): spent for name, spent in old["seconds"].items()}
    return kept | _identity_fields(old) | {"trust": trust, "seconds": seconds, "lineage": digest(old["files"])}


def piece_from_format_1(old: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A piece's header, and the fields of the record of its run."""
    header, stamp = old["piece"], old["stamp"]
    unknown = {"detector": "", "label": "", "score": "", "suite": "", "shape": [], "classes": 0, "trust": {}}
    return header | {"attack": column_name(header["attack"], stamp["attacks"])}, unknown | _identity_fields(stamp)


def column_name(name: str, battery: list[str]) -> str:
    """In format 1 an escalation could have the name of an attack."""
    return name if name in battery else RENAMED_ESCALATIONS.get(name, name)
