"""An on-disk cache for Numba kernels that is invalidated by the modules they inline.

Numba checks only the file that defines a kernel, although the machine code also contains the
functions, intrinsics and constants that this file imports.
"""

import ast
import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from typing import Any

from numba.core.caching import FunctionCache


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _hash_imported_sources(function.__module__)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The cached machine code, or None, which makes Numba compile the kernel."""
        try:
            return super().load_overload(sig, target_context)
        except (EOFError, pickle.UnpicklingError):  # A truncated file.
            self.flush()
            return None


@cache
def _hash_imported_sources(module_name: str) -> str:
    """A hash of the module and of all modules of its package that it imports, transitively."""
    package = module_name.partition(".")[0]
    names = [module_name]
    checksum = hashlib.sha256()
    for name in names:  # The list grows during this breadth-first search.
        source, imports = _parse_module(name)
        checksum.update(source.encode())
        names += sorted(
            imported
            for imported in imports - set(names)
            if imported.partition(".")[0] == package and imported in sys.modules
        )
    return checksum.hexdigest()


@cache
def _parse_module(name: str) -> tuple[str, set[str]]:
    """The module's source, and the qualified names that its top-level statements import."""
    module = sys.modules[name]
    imports: set[str] = set()
    source = module.__loader__.get_source(name)  # type: ignore[union-attr]
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
            imports |= {parent, *(f"{parent}.{alias.name}" for alias in node.names)}
    return source, imports
