"""Files that survive a kill, folders that one command holds, and names for contents."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from oodarena.base.errors import InputError, require

PathLike = str | os.PathLike[str]


def private_cache() -> Path:
    """For what is worked out on this machine. $BENCH_DATA may be shared and read-only."""
    return user_cache_path("oodarena")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def write_output(path: Path, text: str) -> None:
    """Write to a file that the user named, which may be a link, a pipe or a device and must stay one."""
    content = text.encode(errors="replace")
    if path.exists() and not path.is_file():
        path.write_bytes(content)
    else:
        write_bytes(path.resolve(), content)


def write_json(path: Path, content: object) -> None:
    write_bytes(path, (json.dumps(content, indent=1) + "\n").encode())


@contextmanager
def holding(lock_file: Path, subject: Path, wait: bool = False) -> Iterator[None]:
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file).acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise InputError(f"another command is writing {subject}; wait for it, or choose another --out") from None
    with lock:
        yield


def digest(*parts: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derived_seed(*parts: object) -> int:
    return int(digest(*parts), 16) >> 1


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def file_name(label: str) -> str:
    """A label made safe as one part of a path."""
    return re.sub(r"[^\w.+=@-]+", "-", label).strip(".-")[:80] or "unnamed"


def require_known_format(found: int, newest: int, subject: Path) -> None:
    require(
        found <= newest, f"{subject} has format version {found} and this release reads up to {newest}; upgrade oodarena"
    )
