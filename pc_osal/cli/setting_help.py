"""The descriptions in `run --help`, which are the attribute docstrings of the settings classes."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from itertools import pairwise
from typing import get_args


def format_setting_descriptions(schema: type) -> str:
    return "".join(
        textwrap.fill(f"{key}: {text}", 100, initial_indent="  ", subsequent_indent=" " * 6) + "\n"
        for key, text in iterate_setting_descriptions(schema)
    )


def iterate_setting_descriptions(schema: type, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the docstring, or "", of each leaf of the dataclass `schema`."""
    docstrings = {
        name: text
        for base in reversed(schema.__mro__[:-1])
        for name, text in _read_attribute_docstrings(base)
    }
    for field in fields(schema):
        match [kind for kind in (field.type, *get_args(field.type)) if is_dataclass(kind)]:
            case [type() as nested]:
                yield from iterate_setting_descriptions(nested, f"{prefix}{field.name}.")
            case _:
                yield prefix + field.name, " ".join(docstrings.get(field.name, "").split())


def _read_attribute_docstrings(class_: type) -> Iterator[tuple[str, str]]:
    (definition,) = ast.parse(inspect.getsource(class_)).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield name, text
