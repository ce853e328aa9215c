"""Features of the ID training images, computed once for each network and kept on disk."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from oodarena.attacks.objective import Batcher
from oodarena.base.errors import InputError, require
from oodarena.base.files import digest, private_cache, write_bytes
from oodarena.base.hardware import fitting_batch_size
from oodarena.base.progress import progress_bar
from oodarena.data.image_set import ImageSet
from oodarena.detectors.classifier import Classifier, TrainingFeatures
from oodarena.loading.weights import load_weights
from oodarena.store.record import ID

MOST_TRAINING_IMAGES = 50_000
MOST_SHARED = 0.1


def apart_from(test_sets: dict[str, ImageSet], images: ImageSet) -> ImageSet:
    """The training images that a score may be fitted on."""
    for name, test_set in test_sets.items():
        shared = test_set.shared_with(images)
        require(
            shared <= MOST_SHARED * len(test_set),
            f"{shared:,} of the {len(test_set):,} test images in {name} are also in --id-train; "
            "a score is never fitted on test images, so give the training split",
        )
    images = images[~np.isin(images.hashes, test_sets[ID].hashes)][:MOST_TRAINING_IMAGES]
    require(len(images) > 1, "--id-train needs at least 2 images that are not test images")
    return images


@torch.no_grad()
def training_features(
    load: Callable[[], ImageSet], quiet: bool, classifier: Classifier, network: str, bytes_per_image: int
) -> tuple[TrainingFeatures, str]:
    _ = classifier.run(classifier.sample[:1]).features  # If there are none, that shows before any image is read.
    images = load()
    path = private_cache() / "features" / f"{digest(network, images.fingerprint)}.safetensors"
    device, batcher = classifier.sample.device, Batcher(fitting_batch_size(bytes_per_image, classifier.sample.device))

    def features_of(rows: slice) -> torch.Tensor:
        return classifier.run(torch.from_numpy(images[rows].pixels()).to(device)).features

    features = _cached(path, device)
    # The fingerprint cannot see a plain attribute of the model, so the first rows are always computed again.
    if features is None or not torch.allclose(
        features[:2], features_of(slice(2)), rtol=1e-3, atol=1e-4 * float(features[:2].abs().max())
    ):
        with progress_bar("fitting", len(images), quiet, unit="image", leave=False) as bar:

            def counted(rows: slice) -> torch.Tensor:
                batch = features_of(rows)
                bar.update(len(batch))
                return batch

            features = torch.cat(batcher.map(counted, len(images)))
        require(features.isfinite().all(), "the model gives NaN or infinite features for the ID training images")
        write_bytes(path, safetensors.torch.save({"features": features.cpu().contiguous()}))
    return TrainingFeatures(features, torch.from_numpy(images.labels).to(device)), images.labelled_fingerprint


def _cached(path: Path, device: torch.device) -> torch.Tensor | None:
    try:
        return load_weights(path)[0]["features"].to(device) if path.is_file() else None
    except InputError:
        return None
