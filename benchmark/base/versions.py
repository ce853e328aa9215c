"""The library versions that runs and weights record."""

import platform
from importlib.metadata import version


def library_versions() -> dict[str, str]:
    libraries = ("oodarena", "torch", "torchvision", "numpy", "pillow", "pyautoattack")
    return {"python": platform.python_version(), **{name: version(name) for name in libraries}}
