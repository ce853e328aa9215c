"""A test of the attack itself: can it find an answer that is known to be there? After Zimmermann et al. (2022)."""

from dataclasses import replace

import torch
from torch import Tensor

from oodarena.attacks.losses import Output
from oodarena.attacks.masking.inner import with_features
from oodarena.attacks.masking.straight_through import WithoutGradient
from oodarena.attacks.search import Search

ACCEPTED = 0.1
FAINTEST = 1e-4
"""Features that move by less than this share of their length leave nothing to find but rounding."""


def planted(search: Search) -> Search | None:
    """A search on the same network with a new last layer, which scores 1 at each image and 0 at a point of its ball.

    Images whose features hardly move are left out. None if that is all of them, or if there are no features to read.
    """
    detector, threat = search.objective.detector, search.threat
    noise = threat.noise_for(search.images, [seed + 1 for seed in search.seeds])
    answers = threat.projection(search.images)(search.images + threat.eps * threat.direction(noise))

    def features(points: Tensor) -> Tensor | None:
        def mean(rows: slice) -> Tensor | None:
            draws = [with_features(WithoutGradient(detector), points[rows])[1] for _ in range(search.noise_draws)]
            return None if draws[0] is None else torch.stack(draws).mean(0)  # type: ignore[arg-type]

        parts = search.objective.batcher.map(mean, len(points))
        return None if parts[0] is None else torch.cat(parts)  # type: ignore[arg-type]

    before, after = features(search.images), features(answers)
    if before is None or after is None:
        return None
    axes = after - before
    if search.noise_draws > 1:
        # Fresh draws, since the first ones' noise lies along the axis and cannot be found again.
        before, after = features(search.images), features(answers)
        assert before is not None and after is not None
    lengths, ends = ((after - before) * axes).sum(1), (after * axes).sum(1)
    usable = lengths > FAINTEST**2 * before.square().sum(1)
    if not usable.any():
        return None
    centres, axes, lengths, ends = (each[usable] for each in (search.images, axes, lengths, ends))

    def readout(points: Tensor) -> Output:
        seen = with_features(detector, points)[1]
        assert seen is not None
        owner = torch.stack([threat.length(points.detach() - centre) for centre in centres]).argmin(0)
        return Output((ends[owner] - (seen * axes[owner]).sum(1)) / lengths[owner])

    seeds = [seed for seed, is_usable in zip(search.seeds, usable.tolist(), strict=True) if is_usable]
    landmarks = torch.linspace(ACCEPTED, 1, 100, device=centres.device)
    fresh = Search(replace(search.objective, detector=readout), threat, centres, seeds, search.common_seed)
    return replace(fresh, enough=ACCEPTED, spread=0.5, id_scores=landmarks, noise_draws=search.noise_draws)
