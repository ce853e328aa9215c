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
    referee, side = measurement.referee, measurement.ood_names
    if side not in measurement.sides:
        return Trust()
    if referee.threat.eps == 0:
        return Trust("trusted")
    trust = Trust("trusted", list(earlier.findings))

    def check() -> list[str]:
        began, spent = time.perf_counter(), referee.meter.gradients
        with seeded(derived_seed(referee.seed, "checks"), referee.scorer.device):
            found = Checks(measurement, measurement.escalations(side)).findings()
        trust.seconds += time.perf_counter() - began
        trust.gradients += referee.meter.gradients - spent
        return found

    while fired := measurement.workers.share(check):
        reasons = [FINDINGS[name] for name in fired]
        trust.findings += [reason for reason in reasons if reason not in trust.findings]
        tried = measurement.attacks_on(side[0])
        remedies = list(dict.fromkeys(attack for name in fired for attack in REMEDIES[name] if attack not in tried))
        if not remedies:
            return replace(trust, verdict="untrusted", unresolved=reasons)
        say(f"Trust check: {'; '.join(reasons)}. Escalating: {', '.join(remedies)}.")
        for attack in remedies:
            measurement.escalate(side, attack)
            if measurement.workers.share(lambda: Checks(measurement, measurement.escalations(side)).is_broken):
                break
    return trust
