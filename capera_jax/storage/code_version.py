"""Digests of the code that makes a cache's entry.

A digest starts from a function or a class, and follows every name in it to the definition in this
package, annotations included. So new code is covered without being listed, and an edit elsewhere
discards nothing, even in the same file. Comments, docstrings and layout do not count.
"""

import ast
import functools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capera_jax.storage import files

PACKAGE = Path(__file__).parents[1]
_LOADED_AT = time.time()
# Names are not followed into these modules. Errors and progress change no result, a download is
# known by its content, and the registry would lead to every architecture.
_NOT_FOLLOWED = (
    "capera_jax.errors.",
    "capera_jax.progress.",
    "capera_jax.weights.hub.",
    "capera_jax.models.registry.",
)
# This stands for the statements of a module that define no name. They may affect all of it.
_SIDE_EFFECTS = ""
_Definition = tuple[Path, str]  # A module's file, and a name in it such as `f` or `Class.method`.


def code_version(*roots: Any) -> str:
    """Returns a digest of these functions and classes, and of all that they use.

    A nested function stands for the function or method that it is written in. A string is the full
    name of a module or a package, and stands for all of it.
    """
    return _digest(PACKAGE, frozenset(found for root in roots for found in _locate(root)))


def _locate(root: Any) -> list[_Definition]:
    if isinstance(root, functools.partial):
        return _locate(root.func)
    if isinstance(root, str):
        return _resolve(PACKAGE, root)
    name = root.__qualname__.partition(".<locals>")[0]
    return [(path, name) for path, _ in _resolve(PACKAGE, f"{root.__module__}.{name}")]


@functools.cache
def _digest(package: Path, roots: frozenset[_Definition]) -> str:
    code: dict[_Definition, str] = {}
    waiting = list(roots)
    while waiting:
        if (definition := waiting.pop()) not in code:
            code[definition], used = _read(package, *definition)
            waiting += used
    located = [(path.relative_to(package).parts, text) for (path, _), text in code.items() if text]
    return files.digest(sorted(located))


@functools.cache
def _resolve(package: Path, dotted_name: str) -> list[_Definition]:
    """Returns what a full name stands for. A module or a package stands for all that it defines."""
    first, *rest = dotted_name.split(".")
    if first != package.name or dotted_name.startswith(_NOT_FOLLOWED):
        return []
    path = package
    while rest and ((path / rest[0]).is_dir() or (path / f"{rest[0]}.py").is_file()):
        path /= rest.pop(0)
    module = path.with_suffix(".py")
    if rest:
        return [(module if module.is_file() else path / "__init__.py", rest[0])]
    modules = [module] if module.is_file() else path.rglob("[!.]*.py")
    return [(module, name) for module in modules for name in _parse(module)[0] if "." not in name]


@functools.cache
def _read(package: Path, path: Path, name: str) -> tuple[str, list[_Definition]]:
    """Returns a definition's code with the imports that it uses, and the definitions it names."""
    definitions, imports = _parse(path)
    statements = definitions.get(name, [])
    used, imported = [(path, _SIDE_EFFECTS)], set(imports.get(name, ()))
    for base, attribute in (pair for statement in statements for pair in _names_in(statement)):
        own = name.partition(".")[0] + attribute if base == "self" and "." in name else base
        if own in definitions:
            used.append((path, own))
        imported.update(target + attribute for target in imports.get(base, ()))
    used += [found for target in imported for found in _resolve(package, target)]
    return "\n".join([*sorted(imported), *map(ast.unparse, statements)]), used


def _names_in(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    """Yields each name in a statement with the attribute that is taken of it, such as ".digest"."""
    attributes = {}
    for node in ast.walk(statement):  # A node comes before its children.
        if isinstance(node, ast.Attribute):
            attributes[node.value] = f".{node.attr}"
        elif isinstance(node, ast.Name):
            yield node.id, attributes.get(node, "")


@functools.cache
def _parse(path: Path) -> tuple[dict[str, list[ast.stmt]], dict[str, list[str]]]:
    """Returns the statements that define each name of a module, and what it imports under each."""
    tree = ast.parse(path.read_bytes())
    definitions, imports = defaultdict(list), defaultdict(list)
    for node in _statements(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node, clean=False) else node.body
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                imports[alias.asname or name].append(prefix + name)
    for statement in tree.body:
        for name, definition in _defined_by(statement):
            definitions[name].append(definition)
    if _LOADED_AT < path.stat().st_mtime <= time.time():
        # This process may still run the code from before the edit, so no other may use its results.
        definitions[_SIDE_EFFECTS].append(ast.Expr(ast.Constant(_LOADED_AT)))
    return definitions, imports


def _defined_by(statement: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    match statement:
        case ast.ClassDef(name=name, body=body):
            yield name, statement
            yield from ((f"{name}.{s.name}", s) for s in body if isinstance(s, ast.FunctionDef))
        case ast.FunctionDef(name=name, decorator_list=decorators):
            is_registered = any(".register" in ast.unparse(decorator) for decorator in decorators)
            yield _SIDE_EFFECTS if is_registered else name, statement
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            for part in target.elts if isinstance(target, ast.Tuple) else [target]:
                yield part.id if isinstance(part, ast.Name) else _SIDE_EFFECTS, statement
        case _ if not isinstance(statement, ast.Import | ast.ImportFrom):
            yield _SIDE_EFFECTS, statement


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields a node and the statements in it. `ast.walk` would also visit every expression."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child)
