"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LOG_LINES = 20


def progress_bar(title: str, total: int | None, quiet: bool, **options: Any) -> "tqdm[Any]":
    pace = 0.2 if sys.stderr.isatty() else SECONDS_BETWEEN_LOG_LINES
    return tqdm(desc=title, total=total, disable=quiet, mininterval=pace, maxinterval=2 * pace, miniters=1, **options)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
