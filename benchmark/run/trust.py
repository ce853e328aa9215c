"""The verdict on a run: check, escalate where a check fires, and check again."""

import time
from collections.abc import Callable
from functools import partial

from oodarena.attacks.masking.checks import Report
from oodarena.attacks.masking.registry import FINDINGS
from oodarena.base.files import derived_seed
from oodarena.base.hardware import seeded
from oodarena.run.measurement import Measurement, Side
from oodarena.run.trust_checks import report_on
from oodarena.store.record import ATTACKED_ID, Trust


def judge(measurement: Measurement, earlier: Trust, say: Callable[[str], None]) -> Trust:
    """A run that is being extended keeps its `earlier` findings."""
    trust = Trust("trusted" if measurement.ood_names in measurement.sides else "unchecked", list(earlier.findings))
    for side in measurement.sides if measurement.referee.threat.eps else ():
        while (report := measurement.workers.share(partial(_checked, measurement, side, trust))).fired:
            reasons = [FINDINGS[name].text + " on ID images" * (ATTACKED_ID in side) for name in report.fired]
            trust.findings += [reason for reason in reasons if reason not in trust.findings]
            if report.remedy is None:
                trust.verdict, trust.unresolved = "untrusted", trust.unresolved + reasons
                break
            say(f"Trust check: {'; '.join(reasons)}. Escalating: {report.remedy}.")
            measurement.escalate(side, report.remedy)
    return trust


def _checked(measurement: Measurement, side: Side, trust: Trust) -> Report:
    """What fires. Its cost is added to `trust`."""
    referee = measurement.referee
    began, spent = time.perf_counter(), referee.meter.gradients
    with seeded(derived_seed(referee.seed, "checks"), referee.scorer.device):
        found = report_on(measurement, side)
    trust.seconds += time.perf_counter() - began
    trust.gradients += referee.meter.gradients - spent
    return found
