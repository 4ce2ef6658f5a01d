"""Finding commands and routers, so that adding one edits no shared file."""

import pkgutil
from importlib import import_module
from types import ModuleType


def modules_of(package: ModuleType) -> list[ModuleType]:
    """In order of name. One whose name starts with an underscore is a helper, and is left out."""
    names = sorted(each.name for each in pkgutil.iter_modules(package.__path__))
    return [import_module(f"{package.__name__}.{name}") for name in names if not name.startswith("_")]
