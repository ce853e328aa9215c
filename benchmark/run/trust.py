"""The verdict on a run: check, escalate where a check fires, and check again."""

import time
from collections.abc import Callable
from dataclasses import replace

from oodarena.base.files import derived_seed
from oodarena.base.hardware import seeded
from oodarena.run.measurement import Measurement
from oodarena.run.trust_checks import FINDINGS, Checks
from oodarena.store.record import Trust

AGAINST_HIDING = ("straight-through", "transfer", "square-short")
REMEDIES = {
    "random": ("averaged",),
    "no-gradient": AGAINST_HIDING,
    "cut-gradient": AGAINST_HIDING,
    "climbing": ("race-long",),
    "black-box": (*AGAINST_HIDING, "race-long"),
    "unbounded": (*AGAINST_HIDING, "race-long"),
}


def judge(measurement: Measurement, earlier: Trust, say: Callable[[str], None]) -> Trust:
    """A run that is being extended keeps its `earlier` escalations."""
    referee, info = measurement.referee, measurement.referee.info
    if "race" not in info.attacks:
        return Trust()
    if info.eps == 0:
        return Trust("trusted")
    trust = Trust("trusted", list(earlier.findings), list(earlier.escalations))
    measurement.complete(measurement.tasks(trust.escalations), "escalating")

    def check() -> list[str]:
        began, spent = time.perf_counter(), referee.meter.gradients
        with seeded(derived_seed(info.seed, "checks"), referee.device):
            found = Checks(measurement, trust.escalations).findings()
        trust.seconds += time.perf_counter() - began
        trust.gradients += referee.meter.gradients - spent
        return found

    while fired := measurement.workers.share(check):
        reasons = [FINDINGS[name] for name in fired]
        trust.findings += [reason for reason in reasons if reason not in trust.findings]
        tried = (*info.attacks, *trust.escalations)
        remedies = list(dict.fromkeys(attack for name in fired for attack in REMEDIES[name] if attack not in tried))
        if not remedies:
            return replace(trust, verdict="untrusted", unresolved=reasons)
        say(f"Trust check: {'; '.join(reasons)}. Escalating: {', '.join(remedies)}.")
        for attack in remedies:
            trust.escalations.append(attack)
            measurement.complete(measurement.tasks(trust.escalations), attack)
            if measurement.workers.share(lambda: Checks(measurement, trust.escalations).is_broken):
                break
    return trust
