"""`--arch timm:NAME`."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from oodarena.base.errors import require
from oodarena.detectors.networks.names import Normalization
from oodarena.loading.hubs.hub import Hub, Preprocessing, imagenet_names


class Timm(Hub):
    @property
    def _address(self) -> str:
        if Path(self.name).is_dir():
            return f"local-dir:{self.name}"
        return f"hf-hub:{self.name}" if "/" in self.name and ":" not in self.name else self.name

    @cached_property
    def _config(self) -> dict[str, Any]:
        with self._using("timm") as timm, torch.device("meta"):
            return dict(timm.create_model(self._address).pretrained_cfg)

    @property
    def preprocessing(self) -> Preprocessing:
        config, (_, height, width) = self._config, self._config["input_size"]
        mode, share = config.get("crop_mode", "center"), config.get("crop_pct") or 0.875
        require(mode != "border", f"{self.name} pads images, which is not done here; load it in --model")
        sides = math.floor(height / share), math.floor(width / share)
        normalization = Normalization(tuple(config["mean"]), tuple(config["std"]))
        resize = sides if mode == "squash" else (max(sides),)
        return Preprocessing(tuple(config["input_size"]), resize, config["interpolation"], normalization)

    @property
    def class_names(self) -> list[str]:
        with self._using("timm") as timm:
            subset = timm.data.infer_imagenet_subset(self._config)
            return list(self._config.get("label_names") or (imagenet_names(timm, subset) if subset else []))

    def network(self, shape: tuple[int, ...], outputs: int | None, pretrained: bool) -> nn.Module:
        channels, *sides = self._config["input_size"]
        changes = {
            "num_classes": outputs,
            "in_chans": shape[0] if shape[0] != channels else None,
            "img_size": shape[1:] if self._config.get("fixed_input_size") and list(shape[1:]) != sides else None,
        }
        with self._using("timm") as timm:
            changes = {name: value for name, value in changes.items() if value is not None}
            network: nn.Module = timm.create_model(self._address, pretrained=pretrained, **changes)
        return network

    def outputs_of(self, network: Any) -> tuple[int, str | None]:
        head = network.pretrained_cfg.get("classifier")
        if not network.num_classes:
            return 0, "output"
        return network.num_classes, f"{head}:input" if head in dict(network.named_modules()) else None
