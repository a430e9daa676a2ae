"""The file extensions of side files, and of the shape formats that require an extra."""

from importlib.util import find_spec

from pc_osal.errors import InputError
from pc_osal.runtime.extras import format_install_command

FORMATS_EXTRA = "formats"
EXTRA_MODULES = {
    ".drc": "DracoPy",
    ".e57": "pye57",
    ".fbx": "assimp_py",
    ".step": "cascadio",
    ".stp": "cascadio",
}
"""The module of the `formats` extra that each extension requires."""
SIDE_FILE_SUFFIXES = frozenset(
    (".mtl", ".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tga", ".tif", ".tiff", ".dds", ".ktx2")
) | {".gif", ".exr", ".hdr", ".lax"}
"""Materials, textures and indexes. Other side files have the extensions of shape files; see
`pc_osal.clouds.formats.side_files.exclude_side_files`."""


def is_extra_missing(suffix: str) -> bool:
    """Return whether lowercase `suffix` requires the `formats` extra, and it is not installed."""
    return suffix in EXTRA_MODULES and find_spec(EXTRA_MODULES[suffix]) is None


def require_extra_module(module_name: str) -> None:
    """Raise `InputError`, without a file name, if `module_name` of the extra is not installed."""
    if find_spec(module_name) is None:
        raise InputError(
            f"requires the package {module_name}; run `{format_install_command(FORMATS_EXTRA)}`"
        )
