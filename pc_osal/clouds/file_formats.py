"""Which files in a directory are shapes, and the remedy for those that cannot be read."""

from pc_osal.clouds.formats.catalog import (
    EXTRA_MODULES,
    FORMATS_EXTRA,
    SIDE_FILE_SUFFIXES,
    is_extra_missing,
)
from pc_osal.clouds.formats.side_files import exclude_side_files
from pc_osal.clouds.reading import READERS
from pc_osal.datasets.discovery import FileFormats
from pc_osal.runtime.extras import format_install_command

_SUFFIXES_BY_REMEDY = {
    "export as STEP or STL from the CAD program": (
        ".3dm .catpart .catproduct .dwg .dxf .f3d .fcstd .iam .ifc .iges .igs .ipt .jt .par .prt"
        " .rvt .sat .scad .sldasm .sldprt .x_b .x_t"
    ),
    "export as LAZ, E57 or PLY from the scanner's program": (
        ".bag .db3 .fls .mcap .pcap .ptg .rcp .rcs .rxp .zfs"
    ),
    "images are read by image-osal": ".bmp .gif .jpeg .jpg .png .tif .tiff .webp",
}


def get_shape_formats() -> FileFormats:
    remedies = {
        suffix: remedy
        for remedy, suffixes in _SUFFIXES_BY_REMEDY.items()
        for suffix in suffixes.split()
        if suffix not in READERS
    }
    for suffix in filter(is_extra_missing, EXTRA_MODULES):
        remedies[suffix] = f"run `{format_install_command(FORMATS_EXTRA)}`"
    return FileFormats(
        READERS,
        "convert shapes to PLY, OBJ, STL or GLB",
        remedies,
        SIDE_FILE_SUFFIXES,
        exclude_side_files,
    )
