"""Names for users' code that change whenever the code does."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from oodarena.base.files import digest, file_digest
from oodarena.loading.user_code import is_users_file


def modules_fingerprint(modules: Iterable[ModuleType]) -> str:
    """Of these modules' files, and of every module of the user's that they import, however indirectly."""
    waiting = [(module.__name__, module.__file__) for module in modules if getattr(module, "__file__", None)]
    packages, seen = {name.partition(".")[0] for name, _ in waiting} - {"oodarena"}, set[Path]()
    while waiting:
        name, file = waiting.pop()
        if file and (path := Path(file)) not in seen and path.is_file():
            seen.add(path)
            waiting += [found for imported in _imports(name, path) if (found := _located(imported, packages))]
    return digest(sorted(map(file_digest, seen)))


def _imports(module: str, path: Path) -> Iterator[str]:
    """Read from the source, which also shows `from limits import INK` and imports inside functions."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                home = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{home}.{alias.name}" for alias in node.names]
            else:
                continue
            for parts in (name.split(".") for name in names):
                yield from (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _located(name: str, packages: set[str]) -> tuple[str, str] | None:
    """Where a module of the user's, or of one of `packages`, is. Nothing is imported to find it."""
    parent, top = name.rpartition(".")[0], name.partition(".")[0]
    file = getattr(sys.modules.get(name), "__file__", None)
    if name not in sys.modules and (not parent or hasattr(sys.modules.get(parent), "__path__")):
        file = getattr(find_spec(name), "origin", None)
    return (name, file) if file and top != "oodarena" and (top in packages or is_users_file(file)) else None


def code_fingerprint(code: CodeType) -> str:
    constants = [
        code_fingerprint(value) if isinstance(value, CodeType) else _described(value, set()) for value in code.co_consts
    ]
    return digest(code.co_code.hex(), code.co_names, constants)


def object_fingerprint(found: object) -> str:
    """For an object given in Python: its code, and the values and modules that this code refers to."""
    return digest(_described(found, set()))


def _described(value: Any, within: set[int]) -> object:
    if value is None or isinstance(value, int | float | complex | str | bytes | Path | range):
        return repr(value)
    if id(value) in within:
        return "seen"
    within = within | {id(value)}
    if isinstance(value, ModuleType):
        return modules_fingerprint([value]) if is_users_file(getattr(value, "__file__", None) or "<frozen") else None
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = value.detach().cpu().double().numpy() if hasattr(value, "detach") else value.__array__()
        return hashlib.sha256(array.tobytes()).hexdigest()
    if isinstance(value, set | frozenset):
        return sorted(digest(_described(part, within)) for part in value)
    return [getattr(value, "__name__", type(value).__name__), *(_described(part, within) for part in _parts(value))]


def _parts(value: Any) -> Iterable[object]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, FunctionType):
        if not is_users_file(value.__code__.co_filename):
            return [getattr(value, "__wrapped__", None)]
        referred = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return code_fingerprint(value.__code__), value.__defaults__, value.__kwdefaults__, referred, enclosed
    if isinstance(value, type):
        return [part for base in value.__mro__ if _is_users_class(base) for part in _own_attributes(base)]
    return (type(value), getattr(value, "__dict__", None)) if _holds_settings(value) else ()


def _names_in(code: CodeType) -> list[str]:
    inner = (name for value in code.co_consts if isinstance(value, CodeType) for name in _names_in(value))
    return [*code.co_names, *inner]


def _is_users_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return is_users_file(file) if file else kind.__module__ == "__main__"


def _own_attributes(kind: type) -> Iterator[object]:
    return (part for name, part in vars(kind).items() if isinstance(part, FunctionType) or not name.startswith("_"))


def _holds_settings(value: object) -> bool:
    """A library's other objects, such as loggers, hold state that decides nothing."""
    return _is_users_class(type(value)) or hasattr(value, "__dataclass_fields__") or hasattr(value, "state_dict")
