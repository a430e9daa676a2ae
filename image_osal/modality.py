"""The image modality."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from image_osal.presets import PHOTO_SIZE, PRESETS, Features
from pc_osal.data import QueriedBatch
from pc_osal.errors import InputError
from pc_osal.labeling.projects.demo_files import write_demo_directory
from pc_osal.modality.base import Flags, Modality
from pc_osal.storage.files import get_cache_directory

if TYPE_CHECKING:
    from image_osal.model import ImageModel
    from pc_osal.datasets.discovery import FileFormats
    from pc_osal.modality.medium import Medium

MAX_DEMO_IMAGES = 125

_IMAGE_SIZE_FLAG = {
    "type": int,
    "metavar": "PIXELS",
    "help": f"the side at which models see images ({PHOTO_SIZE}; {Features.size} if small)",
}


class ImageModality(Modality):
    name = "images"
    package = "image_osal"
    schema_module = "image_osal.cli.schema"
    presets = PRESETS

    description = "Open-set active learning for images."
    preset_help = (
        "instant: pretrained features, seconds a round; views: an image-text model, which also"
        " learns from the class names; cpu, paper: a ResNet from scratch"
    )
    labeling_interface = "a browser"
    flags: ClassVar[Mapping[str, Flags]] = {
        "init": {"--image-size": _IMAGE_SIZE_FLAG},
    }
    demo_classes = "cross,ring,triangle"

    def write_demo_files(self, output_directory: Path, per_class: int) -> list[str]:
        from PIL import Image

        from image_osal.demo import generate_demo_dataset

        if per_class > MAX_DEMO_IMAGES:
            raise InputError(f"--per-class must be at most {MAX_DEMO_IMAGES}; got {per_class}.")
        demo = generate_demo_dataset()

        def generate_images(name: str, count: int) -> np.ndarray:
            return demo.train.samples[demo.train.labels == demo.classes.index(name)][:count]

        def save_image(pixels: np.ndarray, path: Path) -> None:
            Image.fromarray(pixels).save(path.with_suffix(".png"))

        return write_demo_directory(
            output_directory, per_class, demo.classes, generate_images, save_image
        )

    def get_file_formats(self) -> FileFormats:
        from image_osal.reading import IMAGE_FORMATS

        return IMAGE_FORMATS

    def load_model(self, path: Path, backbone: str | None = None) -> ImageModel:
        from image_osal.model import ImageModel

        return ImageModel.load(path, backbone=backbone)

    def view_batch(
        self, batch: QueriedBatch, save: Path | None, get_model: Callable[[], Any], progress: bool
    ) -> Path:
        from image_osal.previews import save_sheet
        from pc_osal.viewing.display import open_in_browser

        path = save or get_cache_directory().absolute() / "sheet.png"
        save_sheet(batch, path, progress)
        if save is None:
            open_in_browser(path.as_uri())
        return path

    @property
    def medium(self) -> Medium:
        from image_osal.previews import PICTURES

        return PICTURES


IMAGES = ImageModality()
