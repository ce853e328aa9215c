"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LOG_LINES = 20


def progress_bar(title: str, total: int | None, quiet: bool, **options: Any) -> "tqdm[Any]":
    pace = 0.2 if sys.stderr.isatty() else SECONDS_BETWEEN_LOG_LINES
    return tqdm(desc=title, total=total, disable=quiet, mininterval=pace, maxinterval=2 * pace, miniters=1, **options)
