"""The options that name a detector."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oodarena.base.errors import require, require_choice
from oodarena.detectors.methods import METHODS, canonical_name
from oodarena.loading.scores import parse_score
from oodarena.loading.user_code import absolute_reference, registered_detectors


@dataclass(frozen=True)
class DetectorChoice:
    detector: Any = None
    """A method's name, an entry point's name, FILE.py:FUNCTION, or a function from images to scores."""
    model: Any = None
    checkpoint: Path | None = None
    arch: str | None = None
    normalize: str | None = None
    classes: int | None = None
    scores: tuple[Any, ...] = ()
    features: str | None = None
    checkpoint_key: str | None = None

    def __post_init__(self) -> None:
        require(
            any(part is not None for part in (self.detector, self.model, self.checkpoint)),
            f"name what to evaluate: --detector {'|'.join(METHODS)}|FILE.py:FUNCTION, --checkpoint FILE or --model",
        )
        if isinstance(self.detector, str) and ":" not in self.detector and not self.method:
            require_choice("detector", self.detector, [*METHODS, *registered_detectors(), "FILE.py:FUNCTION"])
        require(self.classes is None or self.classes >= 1, "--classes must be 1 or more")
        require(
            not self.arch or (self.checkpoint and self.model is None),
            "--arch goes with --checkpoint, and not with --model",
        )
        for score in self.scores:
            parse_score(score)
        if self.plug_in is not None:
            extras = {
                "model": self.model is not None,
                "checkpoint": self.checkpoint,
                "score": self.scores,
                "features": self.features,
            }
            clashing = [f"--{name}" for name, value in extras.items() if value]
            require(not clashing, f"a plug-in detector brings its own model and score; drop {', '.join(clashing)}")

    @property
    def method(self) -> str | None:
        name = canonical_name(self.detector) if isinstance(self.detector, str) else None
        return name if name in METHODS else None

    @property
    def plug_in(self) -> Any:
        if isinstance(self.detector, str) and ":" not in self.detector:
            return None if self.method else registered_detectors()[self.detector]
        return self.detector

    @property
    def name(self) -> str:
        given = next(part for part in (self.detector, self.checkpoint, self.model) if part is not None)
        if isinstance(given, Path):
            return given.name.removesuffix(".tar").rpartition(".")[0] or given.name
        if isinstance(given, str):
            return self.method or given.rpartition(":")[2]
        return str(getattr(given, "__name__", type(given).__name__)).strip("<>")

    @property
    def code(self) -> list[Any]:
        """Every option that may name code of the user's."""
        return [self.detector, self.model]

    def recorded(self) -> dict[str, Any]:
        """These options as a run stores them. Objects that only this process has are listed as `in_memory`."""
        options = {name: value for name, value in vars(self).items() if value is not None and name != "scores"}
        for name in options.keys() & {"detector", "model"}:
            if isinstance(options[name], str):
                options[name] = absolute_reference(options[name])
            else:
                del options[name]
                options["in_memory"] = [*options.get("in_memory", []), name]
        return options | ({"checkpoint": os.fspath(self.checkpoint.absolute())} if self.checkpoint else {})
