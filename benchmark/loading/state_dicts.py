"""Which of a checkpoint's tensors are a network's weights, whatever they are nested in or prefixed with."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from oodarena.base.errors import require
from oodarena.loading.readings import TwoReadings

NESTING, TOP, FLAT_AVERAGES = "/", ".", "ema_"
USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
SPELLINGS = (
    (r"(?<![^.])(module|_orig_mod)\.", ""),  # DataParallel, AveragedModel and torch.compile
    (r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2."),  # torchvision's first DenseNets
    (r"\.shortcut\.", ".downsample."),  # The usual ResNets for CIFAR
    (r"^linear\.", "fc."),
)
UNUSED = re.compile(
    r"^(sub_block1\.|n_averaged$|ema_|steps$)|total_(ops|params)$|^[^.]*(loss|criterion|metric|class_weight)"
)
"""TRADES's idle block, counters and averages, a profiler's counts, and what only training reads."""
OPTIONAL = re.compile(r"num_batches_tracked$|^(AuxLogits|aux[12])\.")
CHANGES_THE_OUTPUT = re.compile(r"(?<![a-z])(mean|std|mu|sigma|temperature|normali[sz])", re.IGNORECASE)


@dataclass
class Candidate:
    prefix: str
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """Under the network's names."""
    taken: set[str] = field(default_factory=set)
    """The file's names for them."""

    @property
    def key(self) -> str:
        return self.prefix.rstrip("./") or TOP

    def equals(self, other: "Candidate") -> bool:
        return self.tensors.keys() == other.tensors.keys() and all(
            torch.equal(tensor, other.tensors[name]) for name, tensor in self.tensors.items()
        )


def _spelt_plainly(name: str) -> str:
    for theirs, ours in SPELLINGS:
        name = re.sub(theirs, ours, name)
    return name


def _missing(wanted: dict[str, Tensor], found: dict[str, Tensor]) -> list[str]:
    return [name for name in wanted if name not in found and not OPTIONAL.search(name)]


def _misshapen(wanted: dict[str, Tensor], found: dict[str, Tensor]) -> list[str]:
    return [
        f"{name} {list(tensor.shape)} for {list(wanted[name].shape)}"
        for name, tensor in found.items()
        if tensor.shape != wanted[name].shape and not name.endswith("num_batches_tracked")
    ]


def candidates(wanted: dict[str, Tensor], tensors: dict[str, Tensor], key: str | None) -> list[Candidate]:
    """One for each prefix under which some of the wanted names occur, the best fit first."""
    ours = {_spelt_plainly(name): name for name in wanted}
    if key == FLAT_AVERAGES:
        flat = {key + name.replace(".", "_"): f"{key}.{name}" for name in wanted}
        renamed = ((name.rpartition(NESTING)[2].replace("ema_module_", key), value) for name, value in tensors.items())
        tensors = {flat[name]: tensor for name, tensor in renamed if name in flat} or tensors
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(tensors, key=len):
        for start in (0, *(match.end() for match in re.finditer(r"[./]", name))):
            if target := name[start:] if name[start:] in wanted else ours.get(_spelt_plainly(name[start:])):
                groups[name[:start]].setdefault(target, name)
    found = [
        Candidate(prefix, {target: tensors[name] for target, name in names.items()}, set(names.values()))
        for prefix, names in groups.items()
    ]

    def rank(one: Candidate) -> tuple[int, ...]:
        outermost = one.prefix.partition(NESTING)[0]
        usual = USUAL_KEYS.index(outermost) if outermost in USUAL_KEYS else len(USUAL_KEYS)
        return len(_missing(wanted, one.tensors)), len(_misshapen(wanted, one.tensors)), usual, -len(one.prefix)

    found.sort(key=rank)
    if key is None:
        return found or [Candidate("")]
    named = [one for one in found if one.key == key] or [one for one in found if _parts(key) in _parts(one.key)]
    keys = [one.key for one in found if not _missing(wanted, one.tensors)]
    require(named, f"the checkpoint has no weights under {key!r}; choose --checkpoint-key from {', '.join(keys)}")
    return named


def _parts(key: str) -> str:
    return f".{key.replace(NESTING, '.')}."


def chosen_weights(
    wanted: dict[str, Tensor], tensors: dict[str, Tensor], complaint: str, key: str | None
) -> tuple[dict[str, Tensor], str]:
    """The weights under the network's names, and an account of what was taken and left."""
    best, *others = candidates(wanted, tensors, key)
    rivals = [
        one
        for one in others
        if not _missing(wanted, one.tensors) and not _misshapen(wanted, one.tensors) and not one.equals(best)
    ]
    if rivals:
        keys = list(dict.fromkeys(re.sub(r"[./]module$", "", one.key) for one in (best, *rivals)))
        keys = keys if len(keys) > 1 else [one.key for one in (best, *rivals)]
        raise TwoReadings(
            f"the checkpoint holds several sets of weights for this network, under {' and '.join(keys)}; "
            "choose one by --checkpoint-key",
            checkpoint_key=best.key,
        )
    container = best.prefix[: best.prefix.rfind(NESTING) + 1]
    copies = {
        name for one in candidates(wanted, tensors, None) if not _missing(wanted, one.tensors) for name in one.taken
    }
    beside = [
        name
        for name in tensors
        if name.startswith(container) and NESTING not in name[len(container) :] and name not in best.taken
    ]
    unexpected = [
        name[len(container) :]
        for name in beside
        if name not in copies and _would_matter(name, best, container, key is not None)
    ]
    problems = {
        "missing": _missing(wanted, best.tensors),
        "unexpected": unexpected,
        "of another shape": _misshapen(wanted, best.tensors),
    }
    details = [f"{len(names)} tensor(s) {kind}: {', '.join(names[:3])}" for kind, names in problems.items() if names]
    if len(details) == 1 and unexpected and not any((container + name).startswith(best.prefix) for name in unexpected):
        details.append(f"to leave them out, give --checkpoint-key {best.key}, and any mean and std by --normalize")
    require(not details, f"{complaint}; {'; '.join(details)}")
    left = f", leaving out {len(beside)} tensor(s) such as {beside[0][len(container) :]}" if beside else ""
    return best.tensors, f"those under {best.key}{left}" if best.prefix else left.removeprefix(", ")


def _would_matter(name: str, best: Candidate, container: str, is_chosen: bool) -> bool:
    """Whether leaving this tensor out could change what the network computes."""
    if name.startswith(best.prefix):
        return not UNUSED.search(_spelt_plainly(name[len(best.prefix) :]))
    own = _spelt_plainly(name[len(container) :])
    return not is_chosen and not UNUSED.search(own) and bool(CHANGES_THE_OUTPUT.search(own))
