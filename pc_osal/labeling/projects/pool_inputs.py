"""The arguments with which a project's files were read, which reading them again requires."""

from pathlib import Path
from typing import NamedTuple, Self

from pc_osal.labeling.store.transaction import Transaction

_SETTING = "inputs"


class PoolInputs(NamedTuple):
    roots: list[Path]
    """The directories named in `init` and `add`. Their files may refer to any file under them."""
    layouts: list[str | int | None]
    """The values of `columns` in those commands."""

    @classmethod
    def load(cls, tables: Transaction) -> Self:
        stored = tables.get_setting(_SETTING) or {"roots": [], "layouts": [None]}
        return cls([*map(Path, stored["roots"])], stored["layouts"])

    def merge_into(self, tables: Transaction) -> None:
        stored = self.load(tables)
        roots = sorted(set(map(str, stored.roots + self.roots)))
        layouts = [None if layout is None else str(layout) for layout in self.layouts]
        tables.set_setting(
            _SETTING, {"roots": roots, "layouts": list(dict.fromkeys(stored.layouts + layouts))}
        )
