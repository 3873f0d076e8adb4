"""Overdispersed counts: the Pólya (Dirichlet-multinomial) distribution. Importing it registers `df.polya`."""

import importlib
import re

from polya import _accessor as _accessor

__version__ = "0.2.0"

# The stub lists the public names. Each is imported on first use, so that `import polya` costs next to nothing.
_IMPORTS = re.findall(r"from (\S+) import (.+)", __spec__.loader.get_data(__file__ + "i").decode())
_HOMES = {name: module for module, names in _IMPORTS for name in re.findall(r" as (\w+)", names)}
__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'polya' has no attribute {name!r}")
    if _HOMES[name] == "polya":
        return importlib.import_module(f"polya.{name}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]
