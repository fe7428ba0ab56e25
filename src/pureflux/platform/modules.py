"""Loads a site's own Python code."""

import importlib
import importlib.util
import sys
from types import ModuleType


def load(source: str) -> ModuleType:
    """`source` is the name of a module, or the path of a file that ends in .py."""
    if (
        source.endswith(".py")
        and (spec := importlib.util.spec_from_file_location(f"<{source}>", source))
        and spec.loader
    ):
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    return importlib.import_module(source)
