"""race: provisional."""

import math
from dataclasses import replace

import torch

from oodarena.attacks.losses import OWN_SCORE, log_odds
from oodarena.attacks.objective import Worst
from oodarena.attacks.search import Search
from oodarena.attacks.soft_backward import SoftBackward
from oodarena.attacks.threat import PIXELS, per_image


def race(search: Search) -> Worst:
    obj = replace(search.objective, loss=log_odds, detector=search.guide or search.objective.detector)
    x, threat = search.images, search.threat
    t = obj.targets(x, 6)
    t = torch.cat([t, torch.full_like(t[:, :1], OWN_SCORE)], 1)
    A = t.shape[1]
    scale = torch.ones(t.shape)
    scale[:, -1] = 0.05
    c = x.repeat_interleave(A, 0)
    p = c
    m = torch.zeros_like(c)
    t = t.flatten()
    scale = scale.flatten()
    w = Worst.before_search(c)
    for keep, steps, s0, s1, t0, t1 in [
        (A, 6, 1, 0.5, 0.4, 0.4),
        (2, 10, 0.7, 0.3, 0.4, 0.2),
        (1, 26, 0.5, 0.02, 0.2, 0.002),
    ]:
        rows = (w.score.view(-1, A).argsort(dim=1, stable=True)[:, :keep] + torch.arange(len(x))[:, None] * A).flatten()
        A = keep
        c, p, m, t, scale, w = c[rows], p[rows], m[rows], t[rows], scale[rows], Worst(w.images[rows], w.score[rows])
        if keep == 1:
            t = torch.full_like(t, OWN_SCORE)
        proj = threat.projection(c)
        for i in range(steps):
            f = (1 + math.cos(math.pi * i / (steps - 1))) / 2
            _, s, g = replace(obj, backward_rule=lambda _: SoftBackward(t1 + (t0 - t1) * f)).slope(p, t)
            w.consider(p, s)
            m = m * 0.85 + g / g.abs().mean(PIXELS, keepdim=True).clamp_min(1e-30)
            p = proj(p + threat.direction(m) * per_image(scale) * threat.eps * (s1 + (s0 - s1) * f))
    w.consider(p, obj.score(p))
    return w


def polish(search, steps):
    from oodarena.attacks.losses import open_targets
    from oodarena.attacks.pgd import pgd

    return pgd(
        search.objective,
        search.threat,
        search.images,
        open_targets(search.images),
        search.start,
        steps,
        search.threat.eps / 10,
    )
