"""Settles which output is the logits and where the features are, or asks."""

import re
from dataclasses import dataclass

from oodarena.base.errors import InputError, require
from oodarena.loading.outputs import OUTPUT, TOKEN_POOLS, Tap
from oodarena.loading.readings import TwoReadings
from oodarena.loading.survey import Survey

NAMED_AS_FEATURES = re.compile(r"feat|emb|pool|hidden|repr|latent|penult", re.IGNORECASE)
NAMED_AS_AUXILIARY = re.compile(r"aux|distill", re.IGNORECASE)


@dataclass(frozen=True)
class Clues:
    logits: str | None = None
    features: str | None = None
    classes: int | None = None
    """K, as far as anything tells."""
    rejects: bool = False
    is_classifier: bool = False
    """Whether a card or a hub says so."""


def find_logits(survey: Survey, clues: Clues) -> str | None:
    """None for a backbone."""
    require(survey.outputs, f"the model returned a {type(survey.returned).__name__}, where logits are needed")
    if clues.logits is not None:
        return _named_logits(survey, clues.logits)
    features = _tap(survey, clues.features) if clues.features else None
    names = [name for name in survey.rows if not (features and features.layer is None and name == features.name)]
    if f"{OUTPUT}.logits" in names:
        return f"{OUTPUT}.logits"

    def named_so(name: str) -> bool:
        return "logit" in name.lower()

    def has_k_outputs(name: str) -> bool:
        return survey.width(name) == clues.classes or (survey.width(name), clues.classes) == (1, 2)

    names = [
        name
        for name in names
        if clues.is_classifier
        or named_so(name)
        or has_k_outputs(name)
        or (not NAMED_AS_FEATURES.search(name) and survey.may_be_logits(name))
    ]
    signs = (
        lambda name: not NAMED_AS_AUXILIARY.search(name),
        named_so,
        lambda name: not survey.is_derived(name),
        lambda name: has_k_outputs(name) and not clues.rejects,
        lambda name: survey.width(name) >= (clues.classes or 2),
        lambda name: not survey.feeds_a_layer(name),
    )
    for sign in signs:
        names = (list(filter(sign, names)) if len(names) > 1 else []) or names
    if len(names) > 1:
        raise TwoReadings(
            f"the model's logits may be {' or '.join(_described(survey, name) for name in names)}; "
            "choose one by --logits",
            logits=next(iter(survey.rows)),
        )
    return names[0] if names else None


def _described(survey: Survey, output: str) -> str:
    return f"{output} ({'×'.join(map(str, survey.outputs[output].shape[1:])) or 1} wide)"


def _named_logits(survey: Survey, given: object) -> str:
    by_position = {str(position): name for position, name in enumerate(survey.outputs)}
    names = [name for name in (given, f"{OUTPUT}.{given}", by_position.get(str(given))) if name in survey.rows]
    require(names, f"the model has no logits named {given!r}; choose --logits from {', '.join(survey.rows) or 'none'}")
    return str(names[0])


def find_features(survey: Survey, clues: Clues, logits: str | None) -> Tap | InputError:
    """The error is for a score that asks for features, since most do not."""
    if clues.features:
        return _tap(survey, clues.features)
    head = logits and survey.head_of(logits)
    if head:
        return Tap(head, survey.layers[head], at_input=True)
    others = [name for name, tensor in survey.outputs.items() if name != logits and tensor.ndim > 1]
    plain = [name for name in others if name in survey.rows] or [n for n in others if survey.outputs[n].ndim == 4]
    named = [name for name in plain if NAMED_AS_FEATURES.search(name)]
    if len(found := named or plain * (logits is None)) == 1:
        return Tap(found[0])
    choices = [
        *(f"{name}:{pool}" for name in others if survey.outputs[name].ndim == 3 for pool in TOKEN_POOLS),
        *(name for name in survey.outputs if survey.outputs[name].ndim in (2, 4)),
        *(f"{name}:input" for name in list(survey.linear)[-4:]),
    ]
    cause = (
        "TorchScript hides the model's layers" if survey.is_opaque else "no one linear layer gives the model's output"
    )
    layers = "".join(f", or a layer such as {name}" for name in list(survey.layers)[1:][-1:])
    return TwoReadings(
        f"{cause}, so it is not clear where its features are; choose --features from {', '.join(choices)}{layers}",
        **({"features": f"{[*survey.linear][-1]}:input"} if survey.linear else {}),
    )


def _tap(survey: Survey, text: str) -> Tap:
    """Read `LAYER`, `LAYER:input` or `output.NAME`, and after any of them `:first` or `:mean` for tokens."""
    name, *ways = text.split(":")
    pools = [way for way in ways if way != "input"]
    require(
        len(pools) <= 1 and set(pools) <= TOKEN_POOLS.keys(),
        f"cannot read --features {text}; a layer's name may be followed by :input, and by :first or :mean",
    )
    tokens = next(iter(pools), None)
    if name and name in survey.layers:
        return Tap(name, survey.layers[name], "input" in ways, tokens)
    for output in {name, f"{OUTPUT}.{name}"} & survey.outputs.keys():
        return Tap(output, tokens=tokens)
    choices = [*survey.outputs, *[layer for layer in survey.layers if layer][-12:]]
    raise InputError(f"the model has no layer or output {name!r}; choose --features from {', '.join(choices)}")
