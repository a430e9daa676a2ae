"""The interface between the generic code and one kind of sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pc_osal.data import QueriedBatch
from pc_osal.errors import InputError

if TYPE_CHECKING:
    from pc_osal.datasets.discovery import FileFormats
    from pc_osal.modality.medium import Medium
    from pc_osal.modality.stored_model import StoredModel

COMMANDS = {"shapes": "pc-osal", "images": "image-osal"}
"""The command for each modality name, so that an error can refer to another modality's."""
DEFAULT_MODALITY_NAME = "shapes"
"""The modality of a stored project, run or model that does not record one."""

Flags = dict[str, Mapping[str, Any]]
"""For each flag, the keyword arguments of `ArgumentParser.add_argument`."""
RecordLabel = Callable[[str, str | None], None]
"""Takes a sample id and its label, or None to retract the label."""
Skip = Callable[[str], None]


class Modality(ABC):
    """One kind of sample: its command, presets, files, stored models and rendering.

    Generic code reaches the modality's other classes through it: `StoredModel` by `load_model`,
    `Medium` by `medium`, `ProjectMedium` by `project_type`, and `Experiment` by the `run` and
    `recognize` of `package`.

    Methods import their dependencies when called, so that `--help` and `status` load no torch.
    """

    name: ClassVar[str]
    """The plural noun for the samples. Projects, runs and models store it."""
    package: ClassVar[str]
    """Exports `run`, `recognize` and `Project`. Its `configs` subpackage has the Hydra files."""
    schema_module: ClassVar[str]
    """Defines the function that `register_schema` calls."""
    presets: ClassVar[Mapping[str, Any]]

    description: ClassVar[str]
    """The first line of `--help`."""
    preset_help: ClassVar[str]
    labeling_interface: ClassVar[str]
    """Completes the help of `label`, for example `a window`."""
    flags: ClassVar[Mapping[str, Flags]]
    """By subcommand. Each is passed to the subcommand's method as a keyword argument."""
    demo_classes: ClassVar[str]
    """The value of `--classes` to suggest for the generated samples."""

    @property
    def command(self) -> str:
        return COMMANDS[self.name]

    @property
    def config_package(self) -> str:
        return f"{self.package}.configs"

    @property
    def project_type(self) -> Any:
        """The package's `Project`. Its `settings_type` is this modality's `ProjectMedium`."""
        return import_module(self.package).Project

    def register_schema(self) -> None:
        """Store the schemas and presets of `run` and `recognize` for Hydra."""
        import_module(self.schema_module).register_schema()

    def require_name(self, directory: Path, stored_name: str | None) -> None:
        """Raise `InputError` if the project or run in `directory` has another modality."""
        if (name := stored_name or DEFAULT_MODALITY_NAME) != self.name:
            remedy = f"Use `{COMMANDS[name]}`." if name in COMMANDS else "Upgrade pc-osal."
            raise InputError(f"{directory} holds {name}, not {self.name}. {remedy}")

    @abstractmethod
    def get_file_formats(self) -> "FileFormats":
        """Return the formats that are read from a directory, and the remedies for the others."""

    def iterate_sample_files(
        self, path: Path, members: Sequence[str], root: Path
    ) -> Iterator[tuple[str, list[Path]]]:
        """Yield each of `members` with a file of that sample alone, followed by its side files.

        A member is the part of a source after `path#`, and empty for the whole file. Side files
        lie under `root`. A temporary file exists until the next item is requested.
        """
        yield "", [path]

    @abstractmethod
    def write_demo_files(self, output_directory: Path, per_class: int) -> list[str]:
        """Write generated samples and return their class names."""

    @abstractmethod
    def load_model(self, path: Path, backbone: str | None = None) -> "StoredModel": ...

    def attach_geometries(self, batch: QueriedBatch) -> QueriedBatch:
        """Return `batch` with any `geometries` that its unchanged source files provide."""
        return batch

    @abstractmethod
    def view_batch(
        self, batch: QueriedBatch, save: Path | None, get_model: Callable[[], Any], progress: bool
    ) -> Path | None:
        """Show `batch` or write it to `save`; return the path of any file written.

        A subclass may accept further keyword arguments, which come from `Project.view`.
        """

    def label_batch(
        self, batch: QueriedBatch, record: RecordLabel, skip: Skip, progress: bool
    ) -> None:
        """Label `batch` in a window, calling `record` or `skip` for each decision."""
        raise NotImplementedError(f"The modality {self.name!r} has no labeling window.")

    @property
    @abstractmethod
    def medium(self) -> "Medium":
        """The rendering of samples for exports, pages and thumbnails."""
