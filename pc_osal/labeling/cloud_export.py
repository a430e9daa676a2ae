"""The rendering and file encoding of shapes for exports and pages."""

import numpy as np
from PIL import Image

from pc_osal.data import QueriedBatch
from pc_osal.modality.medium import Medium, Rendition
from pc_osal.rendering.geometry import Geometry
from pc_osal.viewing.preview import load_display_geometry, render_image, render_preview
from pc_osal.viewing.validation import require_clouds
from pc_osal.viewing.viewer_data import VIEWER_SETTINGS, encode_viewer_data


def _load_shape(batch: QueriedBatch, index: int) -> tuple[Geometry, np.ndarray]:
    return load_display_geometry(batch, index), batch.samples[index]


def _render_shape(shape: tuple[Geometry, np.ndarray]) -> Rendition:
    geometry, cloud = shape
    return Rendition(render_preview(geometry), _encode_ply(cloud))


def _render_thumbnail(batch: QueriedBatch, index: int, size: int) -> Image.Image:
    return render_image(load_display_geometry(batch, index), size)


def _encode_viewer_data(batch: QueriedBatch, index: int) -> bytes:
    return encode_viewer_data(*_load_shape(batch, index), len(batch.items))


def _encode_ply(cloud: np.ndarray) -> bytes:
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(cloud)}\n"
        "property float x\nproperty float y\nproperty float z\nend_header\n"
    )
    return header.encode() + cloud.astype("<f4").tobytes()


CLOUDS = Medium(
    noun="shape",
    render=_render_shape,
    check=require_clouds,
    file_suffix=".ply",
    viewer_script="shape_viewer/viewer.js",
    viewer_settings=VIEWER_SETTINGS,
    load_input=_load_shape,
    encode_viewer_data=_encode_viewer_data,
    thumbnail_renderer=_render_thumbnail,
)
