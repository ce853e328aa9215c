"""`oodarena.check`."""

from pathlib import Path

import pandas as pd

from oodarena.api.compare import Runs, folders_of
from oodarena.audit.floors import Floors, parse_floors
from oodarena.audit.gate import against_baseline, against_floors, currency_outcomes, trust_outcome
from oodarena.audit.outcomes import as_junit, outcomes_frame
from oodarena.base.errors import require
from oodarena.base.files import PathLike
from oodarena.store.finding import runs_under
from oodarena.store.folder import write_report
from oodarena.store.record import Run


def check(
    run: Runs | None = None,
    against: Runs | None = None,
    floors: Floors | None = None,
    *,
    junit: PathLike | None = None,
    suite: str | None = None,
    detector: str | None = None,
    n: int | str | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Gate a run, or with no run measure the published results again. Each row says whether one cell `passed`."""
    if run is None:
        require(against is None and not floors, "--against and --floor need a RUN to judge")
        from oodarena.audit.regression import remeasured

        outcomes = list(remeasured(suite, detector, n, device))
    else:
        require(against is not None or floors, "give --against BASELINE, or a --floor, to judge the run by")
        require({suite, detector, n, device} == {None}, "--suite, --detector, -n and --device apply only with no RUN")
        limits, judged = parse_floors(floors or {}), _only_run(run)
        outcomes = [trust_outcome(judged, "run"), *currency_outcomes(judged), *against_floors(judged, limits)]
        if against is not None:
            outcomes += against_baseline(judged, _only_run(against))
    frame = outcomes_frame(outcomes)
    if junit is not None:
        write_report(Path(junit), as_junit(frame))
    return frame


def _only_run(runs: Runs) -> Run:
    found = [run for folder in folders_of(runs) for run in runs_under(folder)]
    require(len(found) == 1, f"name one run, not {len(found)}: {', '.join(str(run.folder) for run in found[:4])}")
    return found[0]
