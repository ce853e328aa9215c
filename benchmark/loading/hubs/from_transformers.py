"""`--arch hf:NAME`."""

import re
from functools import cached_property
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor, nn

from oodarena.base.errors import require
from oodarena.detectors.networks.names import Normalization
from oodarena.loading.hubs.hub import Hub, Preprocessing, imagenet_names


class FirstToken(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


class Transformers(Hub):
    @cached_property
    def _config(self) -> Any:
        with self._using("transformers") as library:
            config = library.AutoConfig.from_pretrained(self.name, trust_remote_code=False)
        require(config.model_type != "timm_wrapper", f"{self.name} is a timm model; give --arch timm:{self.name}")
        return config

    @property
    def _classifier(self) -> str | None:
        return next((name for name in self._config.architectures or () if "ForImageClassification" in name), None)

    @cached_property
    def _processor(self) -> Any:
        with self._using("transformers") as library:
            return library.AutoImageProcessor.from_pretrained(self.name, trust_remote_code=False)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        channels, given = getattr(self._config, "num_channels", 3), self._processor.to_dict()
        crop = _sides(given.get("crop_size")) if given.get("do_center_crop") else ()
        resize = _sides(given.get("size")) if given.get("do_resize") else ()
        if len(resize) == 1 and not crop and given.get("crop_pct"):  # ConvNeXt's rule, which the ResNets share.
            crop, resize = resize * 2, (int(resize[0] / given["crop_pct"]),) if resize[0] < 384 else resize * 2
        scale = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
        mean, std = (given["image_mean"], given["image_std"]) if given.get("do_normalize") else ([0], [1])
        normalization = Normalization(*(tuple((torch.tensor(part).view(-1) / scale).tolist()) for part in (mean, std)))
        found = Preprocessing(
            (channels, *(crop or resize * 2)[:2]),
            resize,
            Resampling(given.get("resample", Resampling.BILINEAR)).name.lower(),
            normalization,
            crop_rounds_down=True,
        )
        self._require_same_as_library(found)
        return found

    def _require_same_as_library(self, found: Preprocessing) -> None:
        """Some processors have steps that their configuration does not show, such as flipping the channels."""
        height, width = 300, 420
        ramps = torch.stack(
            [torch.linspace(0, 1, width).expand(height, -1), torch.linspace(0, 1, height)[:, None].expand(-1, width)]
        )
        image = (255 * torch.cat([ramps, torch.full((1, height, width), 0.8)])).round().byte()[: found.shape[0]]
        with self._using("transformers"):
            from torchvision.transforms.v2 import functional

            theirs = self._processor(image, return_tensors="pt")["pixel_values"]
            ours = functional.resize(image / 255, list(found.resize)) if found.resize else image / 255
            ours = functional.center_crop(ours, list(found.shape[1:]))
        assert found.normalization
        mean, std = (torch.tensor(part).view(-1, 1, 1) for part in found.normalization)
        require(
            theirs.shape[1:] == found.shape and (theirs[0] * std + mean - ours).abs().max() < 0.015,
            f"{self.name} prepares images in a way that is not done here ({type(self._processor).__name__}); "
            "load it in --model, with --resize, --size and --normalize",
        )

    @property
    def class_names(self) -> list[str]:
        labels = self._config.id2label if self._classifier else {}
        names = [str(labels[number]) for number in sorted(labels)]
        if len(names) == 1000:
            with self._using("timm") as timm:  # It has the WordNet ids, by which ImageNet's folders go.
                with_ids = imagenet_names(timm, "imagenet-1k")
            if sum(map(str.endswith, with_ids, names)) > 900:
                return with_ids
        return names

    def network(self, shape: tuple[int, ...], outputs: int | None, pretrained: bool) -> nn.Module:
        with self._using("transformers") as library:
            config = type(self._config).from_dict(self._config.to_dict())
            config.num_labels = outputs or config.num_labels
            has_head = self._classifier if outputs is None else outputs
            kind = library.AutoModelForImageClassification if has_head else library.AutoModel
            kind = getattr(library, self._classifier) if has_head and self._classifier and pretrained else kind
            if pretrained:
                options = {"ignore_mismatched_sizes": bool(outputs), "output_loading_info": True}
                network, info = kind.from_pretrained(self.name, config=config, trust_remote_code=False, **options)
                self._replace_untrained(network, [] if outputs else sorted(info["missing_keys"]))
            else:
                network = kind.from_config(config, trust_remote_code=False)
        tower: nn.Module = network if has_head else getattr(network, "vision_model", network)
        return tower

    def _replace_untrained(self, network: nn.Module, untrained: list[str]) -> None:
        """transformers fills missing weights at random. Self-supervised ViTs often come without their pooler."""
        needed = [name for name in untrained if not name.startswith("pooler.")]
        require(not needed, f"{self.name} has no weights for {', '.join(needed[:3])}; give them by --checkpoint")
        if untrained:
            network.pooler = FirstToken()

    def renamed_for(self, network: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        try:
            from transformers.core_model_loading import revert_weight_conversion
        except ImportError:  # Before version 5, the names were the same.
            return tensors
        state = network.state_dict()
        own = {tensor.data_ptr(): name for name, tensor in state.items()}
        saved = {
            name: own.get(tensor.data_ptr(), name) for name, tensor in revert_weight_conversion(network, state).items()
        }
        changed = "|".join(re.escape(name) for name in saved if saved[name] != name)
        if not changed:
            return tensors
        return {
            re.sub(rf"(?<![^./])({changed})$", lambda old: saved[old[0]], name): one for name, one in tensors.items()
        }

    def outputs_of(self, network: Any) -> tuple[int, str | None]:
        has_head = "ForImageClassification" in type(network).__name__
        return (network.config.num_labels, None) if has_head else (0, "output.pooler_output")


def _sides(size: Any) -> tuple[int, ...]:
    sides = dict(size or {})
    return tuple(sides[name] for name in ("shortest_edge", "height", "width") if sides.get(name))
