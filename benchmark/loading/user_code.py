"""Finding the user's code, and reporting its errors with its own frames."""

import importlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from oodarena.attacks.objective import is_out_of_memory
from oodarena.base.errors import InputError, require
from oodarena.base.files import digest
from oodarena.base.options import split_settings

LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<frozen")


class ModelError(InputError):
    """The user's own model or detector raised an error."""


def is_users_file(filename: str) -> bool:
    return not filename.startswith(LIBRARIES) and not any(
        getattr(module, "__file__", None) == filename
        for name, module in list(sys.modules.items())
        if name.startswith("oodarena.")
    )


@contextmanager
def running(subject: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        raise ModelError(f"{subject} raised an error:\n{''.join(lines).rstrip()}") from error


def absolute_reference(reference: str) -> str:
    source, _, name = reference.rpartition(":")
    return f"{Path(source).expanduser().absolute()}:{name}" if source.endswith(".py") else reference


def recorded_reference(text: str) -> str:
    """With an absolute path, and with its settings as they were typed."""
    name, _ = split_settings(text)
    return absolute_reference(name) + text.strip()[len(name) :]


def resolve(reference: str) -> tuple[Any, ModuleType]:
    """The object that FILE.py:NAME or module:NAME names, and the module that it is in."""
    source, _, name = absolute_reference(reference).rpartition(":")
    require(source and name, f"{reference!r} must be FILE.py:FUNCTION or module:FUNCTION")
    with running(source), without_arguments():
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    try:
        return attrgetter(name)(module), module
    except AttributeError:
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{source} has no {name!r}; choose from {', '.join(own) or 'nothing'}") from None


@contextmanager
def without_arguments() -> Iterator[None]:
    """Research code often parses the command line when it is imported."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = arguments


def _import_file(path: Path) -> ModuleType:
    require(path.is_file(), f"{path} does not exist")
    _search_in(path.parent)
    loader = SourceFileLoader(f"user_{digest(str(path))}", str(path))
    specification = spec_from_loader(loader.name, loader)
    assert specification
    module = sys.modules[loader.name] = module_from_spec(specification)
    # From the source, since cached bytecode misses an edit made within the same second.
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    _search_in(Path.cwd())
    return importlib.import_module(name)


def _search_in(folder: Path) -> None:
    if os.fspath(folder) not in sys.path:
        sys.path.insert(0, os.fspath(folder))
    if os.fspath(Path.cwd()) not in sys.path:
        sys.path.append(os.fspath(Path.cwd()))
