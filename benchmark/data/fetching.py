"""One file from the web, through pooch: checked, tried again after a fault, and resumed where it broke off."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import pooch

from oodarena.base.progress import progress_bar

SECONDS_OF_SILENCE = 30.0
RETRIES = 4
PASSING_FAULTS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class _NothingLeft(Exception):
    pass


def fetch(url: str, md5: str, target: Path, quiet: bool) -> None:
    """Raises OSError if the file cannot be had, and ValueError if it has another checksum."""
    so_far = target.with_name(f"{target.name}.part")

    def resume(url: str, finished: str, _: object) -> None:
        with so_far.open("ab") as file:

            def on_response(response: Any, **_: object) -> None:
                status = response.status_code
                if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise _NothingLeft
                if 400 <= status < 500 and status not in PASSING_FAULTS:
                    raise OSError(f"the server answers {status} {response.reason}")
                if status == HTTPStatus.OK:  # The server starts again from the beginning.
                    file.truncate(0)

            headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={file.tell()}-"} if file.tell() else {})
            with progress_bar(target.name, 1, quiet, unit="B", unit_scale=True, leave=False) as bar:
                options = {"timeout": SECONDS_OF_SILENCE, "headers": headers, "hooks": {"response": on_response}}
                with suppress(_NothingLeft):
                    pooch.HTTPDownloader(bar, chunk_size=1 << 14, **options)(url, file, None)
        so_far.replace(finished)

    name = target.name
    source = pooch.Pooch(target.parent, "", {name: f"md5:{md5}"}, {name: url}, retry_if_failed=RETRIES)
    source.fetch(name, downloader=resume)
