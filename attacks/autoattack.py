"""AutoAttack itself (Croce and Hein 2020), against the classifier's label."""

import torch
from pyautoattack import AutoAttack
from torch import Tensor

from oodarena.attacks.entry import MOST_TARGETS
from oodarena.attacks.search import Search
from oodarena.attacks.square import LIBRARY_NORMS

CLASSES_FOR_TARGETED_LOSS = 4


def misclassified(search: Search) -> Tensor:
    """For each image, one within the radius whose top real class is wrong, or else the image itself."""
    objective, device, labels = search.objective, search.images.device, search.labels
    assert labels is not None
    with torch.no_grad():
        classes = objective.detector(search.images[:1]).classes

    def real_logits(images: Tensor) -> Tensor:
        images = images.view_as(images)
        if images.requires_grad:
            images.register_hook(lambda gradient: objective.meter.count(len(gradient)))
        logits = objective.detector(images).logits
        assert logits is not None
        # Adding the images with no weight keeps the library running on a model that cuts its graph.
        return logits[:, :classes] + 0 * images.flatten(1)[:, :1]

    common = {"norm": LIBRARY_NORMS[search.threat.norm], "eps": search.threat.eps, "device": device}
    if classes < CLASSES_FOR_TARGETED_LOSS:
        common |= {"version": "custom", "attacks": ["apgd-ce", "fab-t", "square"]}
    attack = AutoAttack(real_logits, seed=search.common_seed % 2**32, **common)
    attack.fab.n_target_classes = attack.apgd_targeted.n_target_classes = min(MOST_TARGETS, classes - 1)

    def attacked(rows: slice) -> Tensor:
        found: Tensor = attack.run_standard_evaluation(search.images[rows], labels[rows], batch_size=len(labels))[0]
        return found.detach()

    return search.threat.projection(search.images)(torch.cat(objective.batcher.map(attacked, len(labels))))
