"""Loading of the classes that users name as `FILE.py:NAME` or `MODULE:NAME`, and their digests."""

import ast
import hashlib
import runpy
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from inspect import isclass, isfunction
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from pc_osal.errors import InputError, require_choice

_OWN_PACKAGES = ("pc_osal", "image_osal")
_DIGEST_LENGTH = 8
_IGNORED_CLASS_ATTRIBUTES = ("__module__", "__doc__", "__firstlineno__", "__qualname__")

_loaded_digests: dict[Path, str] = {}


def is_code_reference(name: object) -> bool:
    """Return whether `name` refers to a file or a module, as opposed to a built-in method."""
    return isinstance(name, str) and (":" in name or name.endswith(".py"))


def load_definition(setting: str, reference: str, base: type, allow_function: bool = False) -> Any:
    """Execute the module of `reference`, and return the subclass of `base` that it names.

    The name is optional if a file defines one subclass. A file can import the modules beside it.
    `setting` is for error messages.
    """
    module_name, name = _split_reference(reference)
    _unload_edited_modules(reference)
    try:
        namespace = _load_namespace(module_name)
    except (OSError, ImportError, SyntaxError, ValueError) as error:
        raise InputError(f"{setting}={reference} cannot be loaded: {error}") from error
    if allow_function and isfunction(namespace.get(name)):
        return namespace[name]
    subclasses = {
        key: value
        for key, value in namespace.items()
        if isclass(value) and issubclass(value, base)
        if key == name or value.__module__ == namespace["__name__"]
    }
    if not subclasses:
        raise InputError(
            f"{setting}={reference}: {module_name} defines no subclass of {base.__name__}; "
            "expected at least one."
        )
    if not name and len(subclasses) == 1:
        return subclasses.popitem()[1]
    require_choice(f"The class after '{module_name}:'", name, subclasses)
    return subclasses[name]


def compute_source_digest(reference: str) -> str | None:
    """Return a digest of the source of `reference` and of the local modules that it imports.

    The source is not executed. The result is None if it cannot be read.
    """
    sources = _read_sources(reference)
    return _compute_digest(repr(list(sources.values()))) if sources else None


def compute_object_digest(*values: object) -> str:
    """Return a digest of the data and the loaded code of `values`, except for libraries' code.

    Unlike that of a source file, it ignores the rest of the script that defines a class, and it is
    available in a notebook.
    """
    return _compute_digest(repr(_describe_value(values, {})))


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:_DIGEST_LENGTH]


def _split_reference(reference: str) -> tuple[str, str]:
    return (reference, "") if reference.endswith(".py") else reference.rpartition(":")[::2]


def _load_namespace(module_name: str) -> dict[str, Any]:
    if not module_name.endswith(".py"):
        return vars(import_module(module_name))
    path = Path(module_name).expanduser()
    sys.path.insert(0, directory := str(path.absolute().parent))
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    finally:
        sys.path.remove(directory)


def _unload_edited_modules(reference: str) -> None:
    """Remove from `sys.modules` what would shadow the current source of `reference`.

    That is its own modules if one was edited, and those of another reference with the same name.
    """
    digests = {path: _compute_digest(repr(text)) for path, text in _read_sources(reference).items()}
    file_names = {path.name for path in digests} - {"__init__.py"}
    outdated = {path for path in _loaded_digests.keys() - digests if path.name in file_names}
    if any(_loaded_digests.get(path, digest) != digest for path, digest in digests.items()):
        outdated.update(digests)
    for name, module in list(sys.modules.items()) if outdated else ():
        if Path(getattr(module, "__dict__", {}).get("__file__") or "") in outdated:
            del sys.modules[name]
    _loaded_digests.update(digests)


def _read_sources(reference: str) -> dict[Path, bytes]:
    module_name, sources = _split_reference(reference)[0], dict[Path, bytes]()
    with suppress(OSError, ImportError, SyntaxError, ValueError):
        if module_name.endswith(".py"):
            pending = [Path(module_name).expanduser().absolute()]
        else:
            spec = find_spec(module_name)
            pending = [Path(spec.origin)] if spec and spec.origin else []
        while pending:
            if (path := pending.pop(0)) not in sources:
                sources[path] = path.read_bytes().replace(b"\r\n", b"\n")
                pending += _find_local_imports(path, sources[path])
    return sources


def _find_local_imports(path: Path, source: bytes) -> Iterator[Path]:
    search_path = [Path(entry).absolute() for entry in sys.path if not _is_installed(entry)]
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        prefix, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        roots = [path.parents[level - 1]] if level else [path.parent, *search_path]
        for alias in node.names:
            parts = f"{prefix}.{alias.name}".strip(".").split(".")
            if parts[0] in _OWN_PACKAGES:
                continue
            stems = [
                root.joinpath(*parts[: end + 1]) for root in roots for end in range(len(parts))
            ]
            files = [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py"))]
            yield from filter(Path.is_file, files)


def _is_installed(path: str) -> bool:
    return Path(path).is_relative_to(sysconfig.get_path("stdlib")) or any(
        part in ("site-packages", "dist-packages") for part in Path(path).parts
    )


def _is_library_code(definition: Any) -> bool:
    module_name = definition.__module__ or ""
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    package = module_name.partition(".")[0]
    return package in _OWN_PACKAGES or package in sys.stdlib_module_names or _is_installed(file)


def _describe_value(value: Any, visited: dict[int, object]) -> Any:
    """Return nested lists and strings that change when `value` does, and contain no address."""
    if value is None or isinstance(value, str | bytes | int | float | Path):
        return repr(value)
    if isinstance(value, ModuleType):
        return value.__name__
    if hasattr(type(value), "tolist"):
        return _compute_digest(repr(value.tolist()))
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe_value(item, visited)) for item in value)
    if isinstance(value, tuple):
        return [_describe_value(item, visited) for item in value]
    if (isclass(value) or isfunction(value)) and _is_library_code(value):
        return value.__qualname__
    if id(value) in visited:
        return "repeated"
    visited[id(value)] = value  # The reference keeps the id unique.
    return _describe_value(_list_components(value), visited)


def _list_components(value: Any) -> tuple[Any, ...]:
    if isinstance(value, list | Mapping):
        return tuple(value.items() if isinstance(value, Mapping) else value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isfunction(value):
        names = _list_global_names(value.__code__)
        referenced = [value.__globals__[name] for name in names if name in value.__globals__]
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, referenced, enclosed
    if isclass(value):
        items = vars(value).items()
        return *value.__bases__, [
            item for item in items if item[0] not in _IGNORED_CLASS_ATTRIBUTES
        ]
    wrapped = [getattr(value, name, None) for name in ("__func__", "fget", "func", "keywords")]
    return type(value), getattr(value, "__dict__", None), *wrapped


def _list_global_names(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _list_global_names(inner))]
