"""The options that name a detector."""

import os
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from oodarena.base.errors import require, require_choice
from oodarena.base.options import split_settings
from oodarena.detectors.methods import METHODS, canonical_name
from oodarena.loading.checkpoints import read_card
from oodarena.loading.hubs.names import hub_reference
from oodarena.loading.references import is_plug_in, registered
from oodarena.loading.scores import is_built_in
from oodarena.loading.user_code import recorded_reference
from oodarena.loading.weights import Card

MAY_BE_CODE = ("detector", "model", "arch")


@dataclass(frozen=True)
class DetectorChoice:
    detector: Any = None
    """A method's name, an entry point's name, FILE.py:FUNCTION, or a function from images to scores."""
    model: Any = None
    checkpoint: Path | None = None
    arch: Any = None
    normalize: str | None = None
    classes: int | None = None
    scores: tuple[Any, ...] = ()
    features: str | None = None
    checkpoint_key: str | None = None
    logits: str | None = None

    def __post_init__(self) -> None:
        require(
            self.hub or any(part is not None for part in (self.detector, self.model, self.checkpoint)),
            f"name what to evaluate: --detector {'|'.join(METHODS)}|FILE.py:FUNCTION, --checkpoint FILE, --model, "
            "or --arch timm:NAME|hf:NAME",
        )
        if self.detector is not None and not (self.method or self.card or is_plug_in(self.detector, "detector")):
            require_choice("detector", self.detector, [*METHODS, *registered("detector"), "FILE.py:FUNCTION"])
        require(self.classes is None or self.classes >= 1, "--classes must be 1 or more")
        require(
            self.arch is None or ((self.checkpoint or self.hub) and self.model is None),
            "--arch goes with --checkpoint, and not with --model",
        )
        require(self.checkpoint or self.checkpoint_key is None, "--checkpoint-key goes with --checkpoint")
        require(
            self.checkpoint or not (self.hub and self.method),
            f"{self.arch} was not trained by {self.method}; drop --detector, or give such weights by --checkpoint",
        )
        for score in self.scores:
            is_built_in(score)
        if self.plug_in is not None:
            extras = {name: getattr(self, name) for name in ("model", "checkpoint", "arch", "features", "logits")}
            clashing = [
                f"--{name}" for name, value in (extras | {"score": self.scores or None}).items() if value is not None
            ]
            require(not clashing, f"a plug-in detector brings its own model and score; drop {', '.join(clashing)}")

    @cached_property
    def card(self) -> Card | None:
        return read_card(self.checkpoint)

    @property
    def hub(self) -> str | None:
        return hub_reference(self.arch)

    @property
    def method(self) -> str | None:
        name = canonical_name(self.detector) if isinstance(self.detector, str) else None
        return name if name in METHODS else None

    @property
    def plug_in(self) -> Any:
        """The user's function of images. Beside weights from `bench train`, `detector` names their method instead."""
        return None if self.detector is None or self.method or self.card else self.detector

    @property
    def name(self) -> str:
        given = next(part for part in (self.detector, self.checkpoint, self.model, self.hub) if part is not None)
        if isinstance(given, Path):
            return given.name.removesuffix(".tar").rpartition(".")[0] or given.name
        if isinstance(given, str):
            name, settings = split_settings(given)
            own = [Path(name.rpartition(":")[2]).name, *(f"{key}={value}" for key, value in settings.items())]
            return self.method or "-".join(own)
        named = getattr(given, "func", given)
        return str(getattr(named, "__name__", type(named).__name__)).strip("<>")

    @property
    def code(self) -> list[Any]:
        """Every option that may name code of the user's."""
        return [self.detector, self.model, self.arch, *self.scores]

    def recorded(self) -> dict[str, Any]:
        """These options as a run stores them. Objects that only this process has are listed as `in_memory`."""
        options = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "scores"}
        in_memory = [name for name in MAY_BE_CODE if not isinstance(options[name], str | None)]
        options |= {name: recorded_reference(options[name]) for name in MAY_BE_CODE if isinstance(options[name], str)}
        options |= dict.fromkeys(in_memory) | {"in_memory": in_memory or None}
        options |= {"arch": self.hub} if self.hub else {}
        options["checkpoint"] = self.checkpoint and os.fspath(self.checkpoint.absolute())
        return {name: value for name, value in options.items() if value is not None}
