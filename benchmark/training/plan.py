"""From a method, a preset and the user's options to the recipe and settings of every stage."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

from torch import nn

from oodarena.base.errors import require, require_choice
from oodarena.base.radius import parse_fraction
from oodarena.data.suites import Suite
from oodarena.detectors.methods import load_method
from oodarena.detectors.methods.method import Method
from oodarena.detectors.networks.names import Normalization
from oodarena.loading.assembly import own_network
from oodarena.loading.hubs.names import find_hub
from oodarena.loading.methods import METHOD_CODE, NETWORK_CODE, REQUIRED, as_typed, default_settings, find_method
from oodarena.loading.networks import network_plug_in
from oodarena.loading.weights import Card
from oodarena.training.recipe import Recipe, preset_recipe
from oodarena.training.wrapping import Wrapped

RECIPE_FIELDS = {known.name: known.type for known in fields(Recipe)}
FOR_EVERY_STAGE = ("norm", "eps", "crop_padding", "flip", "precision", "seed")
OF_THE_NETWORK = ("arch", "normalize")
"""A stage takes these from its method, unless its own presets name them."""


@dataclass(frozen=True)
class Plan:
    name: str
    method: Method
    recipe: Recipe
    settings: dict[str, Any] = field(default_factory=dict)
    stages: dict[str, "Plan"] = field(default_factory=dict)
    arch: Any = None
    """A plug-in network, as the user gave it."""
    code: dict[str, str] = field(default_factory=dict)
    needs: dict[str, str] = field(default_factory=dict)
    wrapped: Wrapped | None = None
    label: str = ""
    """The name, with the settings that the user gave and the seed."""

    @property
    def uses_outliers(self) -> bool:
        return self.method.uses_outliers or any(stage.uses_outliers for stage in self.stages.values())

    @property
    def learns(self) -> bool:
        """Whether anything is left to train once the stages are done."""
        return not (self.wrapped and self.stages)

    def own_network(self, card: Card) -> nn.Module:
        return self.wrapped.network if self.wrapped else own_network(self.method, card, self.arch)

    def around(self, wrapped: Wrapped) -> "Plan":
        recipe = replace(self.recipe, arch=wrapped.arch, normalize=_as_option(wrapped.normalization), id_only_epochs=0)
        return replace(self, recipe=recipe, wrapped=wrapped, needs=self.needs | wrapped.needs)

    def id_only_stage(self) -> "Plan":
        """The method's code counts only where it takes part, so that other methods can share the result."""
        own_loss, builds = self.method.id_only_loss, self.recipe.arch in self.method.architectures
        plain = replace(load_method("plain"), architectures=self.method.architectures)
        return Plan(
            f"{self.name}.id-only" if own_loss else "plain",
            replace(plain, loss=own_loss or plain.loss),
            self.recipe.id_only_stage(attacks=bool(own_loss)),
            arch=self.arch,
            code={role: code for role, code in self.code.items() if builds or own_loss or role != METHOD_CODE},
            needs={option: code for option, code in self.needs.items() if builds or option != "--detector"},
        )


def plan_for(detector: Any, preset: str, suite: Suite, options: dict[str, Any], wraps: bool = False) -> Plan:
    """`options` are fields of the `Recipe`, or else the method's own settings."""
    found = find_method(detector)
    changes = {name: value for name, value in options.items() if name in RECIPE_FIELDS}
    settings = found.settings | {name: value for name, value in options.items() if name not in changes}
    planner = Planner(preset, suite)
    if found.code:
        planner = replace(planner, method_code=found.code, method_text=as_typed(detector, found.name))
    if wraps:
        require(
            found.method.can_wrap,
            f"{found.name} trains its own classifier, so drop --checkpoint and --model; prood wraps a trained one",
        )
        changes = {name: value for name, value in changes.items() if name not in OF_THE_NETWORK}
    elif hub := find_hub(arch := changes.get("arch", "")):
        planner = replace(planner, arch=arch, arch_name=arch, network_code=arch)
        changes.setdefault("normalize", _as_option(hub.preprocessing.normalization))
    elif network := network_plug_in(arch):
        name = ":".join([network.name, *(f"{key}={value}" for key, value in network.settings.items())])
        planner = replace(planner, arch=arch, arch_name=name, network_code=network.code)
        changes["arch"] = name
    plan = planner.plan(found.name, found.method, changes, settings, only_stages=wraps and bool(found.method.stages))
    said = [f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in settings.items()]
    label = "-".join([plan.name, *sorted(said), *[f"seed{plan.recipe.seed}"] * bool(plan.recipe.seed)])
    return replace(plan, label=label)


def _as_option(normalization: Normalization | None) -> str:
    return ":".join(",".join(map(str, values)) for values in normalization) if normalization else "none"


@dataclass(frozen=True)
class Planner:
    """What all stages of a job share."""

    preset: str
    suite: Suite
    method_code: str | None = None
    method_text: str = ""
    arch: Any = None
    arch_name: str | None = None
    network_code: str = ""

    def plan(
        self, name: str, method: Method, changes: dict[str, Any], given: dict[str, Any], only_stages: bool = False
    ) -> Plan:
        tuned = self._tuned(method)
        own = {key: value for key, value in given.items() if key.partition(".")[0] not in method.stages}
        settings = _settings(name, method, tuned, own)
        base = self._base(name, method)
        shared = {key: value for key, value in changes.items() if key in FOR_EVERY_STAGE}
        # Around a trained classifier only the stages learn, so the options are theirs.
        kept, passed_on = (shared, changes) if only_stages else (changes, shared)
        recipe = _recipe(base, method, kept)
        stages = {}
        for stage, inner in method.stages.items():
            inherited = {key: getattr(recipe, key) for key in OF_THE_NETWORK if key not in self._tuned(inner)}
            inherited["epochs"] = self._base(stage, inner).epochs * recipe.epochs / base.epochs
            asked = {
                key.removeprefix(f"{stage}."): value for key, value in given.items() if key.startswith(f"{stage}.")
            }
            of_recipe = {key: asked.pop(key) for key in asked.keys() & RECIPE_FIELDS - default_settings(inner).keys()}
            stages[stage] = self.plan(f"{name}.{stage}", inner, inherited | passed_on | of_recipe, asked)
        return self._with_code(Plan(name, method, recipe, settings, stages))

    def _tuned(self, method: Method) -> dict[str, Any]:
        return {**method.presets.get(self.preset, {}), **method.presets.get(f"{self.preset}/{self.suite.name}", {})}

    def _base(self, name: str, method: Method) -> Recipe:
        shared = preset_recipe(self.preset, self.suite.name, name, self.suite.norm, self.suite.eps)
        own = default_settings(method)
        base = shared.overridden(**{key: value for key, value in self._tuned(method).items() if key not in own})
        if method.needs_id_only_stage and not base.id_only_epochs:
            return replace(base, id_only_epochs=base.epochs)
        return base

    def _with_code(self, plan: Plan) -> Plan:
        code, needs, arch = {}, {}, None
        if self.method_code:
            code[METHOD_CODE] = self.method_code
            if plan.method.join or plan.recipe.arch in plan.method.architectures:
                needs["--detector"] = self.method_text
        if plan.recipe.arch == self.arch_name:
            code[NETWORK_CODE], needs["--arch"] = self.network_code, as_typed(self.arch, plan.recipe.arch)
            arch = self.arch
        return replace(plan, arch=arch, code=code, needs=needs)


def _recipe(base: Recipe, method: Method, changes: dict[str, Any]) -> Recipe:
    fractions = {key for key, value in changes.items() if isinstance(value, str) and RECIPE_FIELDS[key] is float}
    recipe = base.overridden(**changes | {key: parse_fraction(changes[key]) for key in fractions})
    require(not method.optimizer or "optimizer" not in changes, "this method has its own optimizer; drop --optimizer")
    if method.reject_classes_vary:
        return replace(recipe, reject_classes=recipe.reject_classes or method.reject_classes)
    asked = changes.get("reject_classes") or method.reject_classes
    require(asked == method.reject_classes, f"this method has {method.reject_classes} reject classes, not {asked}")
    return replace(recipe, reject_classes=method.reject_classes)


def _settings(name: str, method: Method, tuned: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Defaults are included, so that a later change of one does not alter what old weights mean."""
    defaults, settings = default_settings(method), {}
    for key in given:
        known = [*defaults, *(f"{stage}.SETTING" for stage in method.stages), *RECIPE_FIELDS.keys() - given.keys()]
        require_choice(f"setting of {name},", key, sorted(known, key=lambda part: (part in RECIPE_FIELDS, part)))
    for key, default in defaults.items():
        value = given.get(key, tuned.get(key, default))
        require(value is not REQUIRED, f"{name} needs the setting {key}; give it as {name}:{key}=VALUE")
        if type(default) in (int, float) and value is not default:
            is_number = isinstance(value, int | float) and math.isfinite(value)
            require(is_number, f"the setting {key} of {name} must be a finite number, not {value!r}")
            value = float(value) if isinstance(default, float) else value
        require(not isinstance(default, bool) or value in (0, 1), f"the setting {key} of {name} must be true or false")
        if isinstance(value, bool | int | float | str | None):
            settings[key] = value
        else:
            require(value is default, f"a setting is a number or a text; bind {key} by functools.partial")
    return settings
