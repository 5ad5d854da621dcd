"""Digests of the code that makes cached frames and features, for the cache's keys.

A digest follows the modules' imports, so a new module is covered without being listed here.
Comments, docstrings and layout do not count.
"""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path

from capera_jax.models.backbones import IMPORTERS
from capera_jax.storage import files

PACKAGE = Path(__file__).parents[1]
# Imports are followed into these packages, which hold all that computes a pixel or a feature.
FOLLOWED = ("media", "nn", "models", "weights")
# These modules are imported on the way, but do not change a pixel or a feature.
UNRELATED = ("media.blank", "media.finding", "media.key_frames", "weights.hub")


def decoding_version() -> str:
    """Returns a digest of the code that turns a file into a model's frames."""
    return _digest(PACKAGE, "media.sampling")


def backbone_version(name: str) -> str:
    """Returns a digest of the code that imports this backbone's weights and runs it."""
    own_modules = [f"models.{name}.model", f"models.{name}.weights"] if name in IMPORTERS else []
    return _digest(PACKAGE, "models.frozen", "weights.tensors", *own_modules)


@functools.cache
def _digest(package: Path, *roots: str) -> str:
    code: dict[str, str] = {}
    waiting = list(roots)
    while waiting:
        if (module := waiting.pop()) not in code:
            code[module], imported = _read(package, module)
            waiting += imported
    return files.digest(code)


@functools.cache
def _read(package: Path, module: str) -> tuple[str, list[str]]:
    """Returns a module's code without comments and docstrings, and the imports to follow."""
    tree = ast.parse(_path(package, module).read_bytes())
    imported = []
    for node in _statements(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node, clean=False) else node.body
        elif isinstance(node, ast.ImportFrom):  # Each name may be a module, or lie in one.
            imported += [f"{node.module}", *(f"{node.module}.{name.name}" for name in node.names)]
        elif isinstance(node, ast.Import):
            imported += [name.name for name in node.names]
    names = [name.removeprefix("capera_jax.") for name in imported]
    followed = [name for name in names if name.startswith(FOLLOWED) and name not in UNRELATED]
    return ast.unparse(tree), [name for name in followed if _path(package, name).is_file()]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields a node and the statements in it. `ast.walk` would also visit every expression."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child)


def _path(package: Path, module: str) -> Path:
    return package.joinpath(*module.split(".")).with_suffix(".py")
