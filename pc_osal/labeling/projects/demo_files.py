"""Generation of a directory of demo samples for a project."""

from collections.abc import Callable, Iterable
from pathlib import Path

from pc_osal.errors import InputError


def write_demo_directory[Sample](
    output_directory: str | Path,
    per_class: int,
    classes: Iterable[str],
    generate: Callable[[str, int], Iterable[Sample]],
    save: Callable[[Sample, Path], object],
) -> list[str]:
    """Write files named `<class>_<number>`, to which `save` adds a suffix; return the classes.

    In `output_directory`, `pool` receives `per_class` samples of each class, and `new` a fifth as
    many different ones. `test` has the samples of `new` in a subdirectory for each class.
    """
    output_directory, names = Path(output_directory), sorted(classes)
    if per_class < 1:
        raise InputError(f"`per_class` must be at least 1; got {per_class}.")
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise InputError(f"{output_directory} is in use; expected a new or empty directory.")
    for name in names:
        for number, sample in enumerate(generate(name, per_class + max(1, per_class // 5)), 1):
            for subdirectory in ["pool"] if number <= per_class else ["new", f"test/{name}"]:
                (output_directory / subdirectory).mkdir(parents=True, exist_ok=True)
                save(sample, output_directory / subdirectory / f"{name}_{number:03}")
    return names
